"""What the methods that build on CSP's prompts share. Shapes: B images, N labels, E embedding width."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.backbones.base import Backbone
from czsl.labels.base import Labels
from czsl.labels.soft_prompts import SoftPrompts
from czsl.models.csp import Csp
from czsl.models.parts import Negatives, full_precision
from czsl.utils.errors import CzslError


class Prompted(Csp):
    """The base of the methods on CSP's prompt, "a photo of [attribute] [object]". The labels must be soft prompts.

    Args:
        negatives: the pairs among which the pair loss chooses.
    """

    paths: ClassVar[tuple[str, ...]] = ("pair",)  # type: ignore[assignment]  # a subclass may have all three
    labels: SoftPrompts

    def __init__(self, backbone: Backbone, labels: Labels, *, negatives: Negatives = "seen") -> None:
        if not isinstance(labels, SoftPrompts):
            raise CzslError(f"{type(self).__name__} trains the tokens of its prompts. Use the model's own labels.")
        super().__init__(backbone, labels, negatives=negatives)


def unit(x: Tensor) -> Tensor:
    """`x` with its last axis normalised, in at least float32."""
    return F.normalize(full_precision(x), dim=-1)


def own_cosines(embeddings: Tensor, tables: Tensor) -> Tensor:
    """[B, E], [B, N, E] -> [B, N]: each image against a table of its own. Outside mixed precision, as `cosines` is."""
    embeddings = unit(embeddings)
    tables = tables.to(embeddings.dtype)
    with torch.autocast(embeddings.device.type, enabled=False):
        return (tables @ embeddings[:, :, None])[:, :, 0] / tables.norm(dim=-1).clamp_min(1e-12)
