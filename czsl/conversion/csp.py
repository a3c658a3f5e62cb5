"""The `soft_embeddings.pt` of CSP's authors: a token for each name, or for their CoOp the tokens of the prefix."""

import logging
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from czsl.conversion.weights import Converted, is_weight, put, wrong_dataset
from czsl.labels.soft_prompts import SoftPrompts
from czsl.models.base import Model
from czsl.utils.errors import CzslError

log = logging.getLogger(__name__)


def holds_csp(content: Any) -> bool:
    """Whether a loaded file is one that CSP's code saved."""
    table = content.get("soft_embeddings") if isinstance(content, Mapping) else None
    return table is not None and is_weight(table) and table.ndim == 2


def read_csp(path: Path, content: Mapping[str, Any]) -> Converted:
    """The tokens in a file's `content`. The epoch is read from the name of `path`."""
    table = content["soft_embeddings"].detach()
    epoch = re.search(r"epoch_(\d+)", path.name)
    return Converted(partial(_load, path, table), table.shape[1], int(epoch[1]) if epoch else None)


def _load(path: Path, table: Tensor, model: Model) -> None:
    if not isinstance(model.labels, SoftPrompts):
        raise CzslError(f"{path} holds trained prompts, which these labels lack. Remove the override of labels.")
    tokens = model.labels.pair_tokens
    names = sum(model.vocabulary.shape)
    if table.shape[1] != tokens.prefix.shape[1]:
        raise CzslError(
            f"{path} has tokens of width {table.shape[1]}, and this CLIP's have {tokens.prefix.shape[1]}. "
            "Set backbone.name to the CLIP that it was trained with: ViT-L-14-quickgelu has 768, and "
            "ViT-B-32-quickgelu and ViT-B-16-quickgelu have 512."
        )
    # Both methods write the same key, so only the number of rows tells their files apart.
    if tokens.attributes.requires_grad:
        if len(table) != names:
            is_prefix = len(table) == len(tokens.prefix)
            rows = f"{len(table)} tokens, as a prefix for model=coop does" if is_prefix else f"{len(table)} names"
            raise wrong_dataset(path, rows, model)
        attributes, objects = table.split(list(model.vocabulary.shape))
        put(path, {"labels.pair_tokens.attributes": attributes, "labels.pair_tokens.objects": objects}, model)
        return
    if len(table) != len(tokens.prefix):
        fix = "Use model=csp." if len(table) == names else "For a file of CoOp's, set labels.prefix to as many words."
        raise CzslError(f"{path} has {len(table)} tokens, and the prefix has {len(tokens.prefix)}. {fix}")
    if any("_" in name for name in (*model.vocabulary.attributes, *model.vocabulary.objects)):
        log.warning("czsl reads _ in a name as a space, and the authors' code does not. Such names score differently.")
    put(path, {"labels.pair_tokens.prefix": table}, model)
