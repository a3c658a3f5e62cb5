"""Makes a run folder of an authors' file."""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch

from czsl.config.composition import with_changes
from czsl.config.schema import RunSettings
from czsl.conversion.ade import holds_ade, read_ade
from czsl.conversion.csp import holds_csp, read_csp
from czsl.conversion.weights import Converted
from czsl.data.layout import load_plain
from czsl.data.vocabulary import Vocabulary
from czsl.models.builder import ModelBuilder
from czsl.runs.folder import RunFolder
from czsl.runs.stored_run import LoadedModel
from czsl.training.initialization import Initialization
from czsl.training.run import fit
from czsl.utils.device import Runtime
from czsl.utils.errors import CzslError
from czsl.utils.files import file_sha256

log = logging.getLogger(__name__)

EXPECTED = "Give ADE's ckpt_best_auc.t7, or a soft_embeddings.pt of CSP or CoOp."


def convert(path: Path, settings: RunSettings, chosen: Collection[str] = ()) -> RunFolder:
    """Makes a run of weights that the authors' code saved: calibrates and tests them, and trains nothing.

    Args:
        path: ADE's `.t7` file, or a `soft_embeddings.pt` of CSP or CoOp.
        settings: the config of the method and the dataset that the file was trained on.
        chosen: the keys that the user set. Any other key that the file implies, such as a width, is taken from it.
    """
    converted = _read(path, settings.model_name, chosen)
    implied = {key: value for key, value in converted.implied.items() if key not in chosen}
    if "feasibility.vectors" not in chosen:
        implied |= _without_missing_filter(settings)
    settings = RunSettings.of(with_changes(settings.to_dict(), implied | {"trainer.epochs": 0}))
    return fit(settings, initialization=ConvertedWeights(path, converted))


class ConvertedWeights(Initialization):
    """The weights of an authors' file."""

    def __init__(self, path: Path, converted: Converted) -> None:
        super().__init__()
        self.converted = converted
        self.origin = {"file": str(path), "sha256": file_sha256(path), "source_epoch": converted.epoch}
        self.origin |= converted.origin

    def build(self, builder: ModelBuilder, vocabulary: Vocabulary, runtime: Runtime) -> LoadedModel:
        torch.manual_seed(builder.settings.seed)
        model = builder.build_blank(vocabulary, self.converted.label_width)
        feasibility = builder.feasibility(vocabulary, model.backbone)
        self.converted.load(model)
        return LoadedModel(builder.settings, model.to(runtime.device), feasibility, runtime)


def _without_missing_filter(settings: RunSettings) -> dict[str, Any]:
    """The file holds all of the model, so an experiment's filter is no reason to demand word vectors."""
    source = settings.feasibility.vectors
    file = settings.word_vectors.files.get(str(source))
    if file is None or file.exists():
        return {}
    log.warning(
        "There is no %s, so the open world is scored without the experiment's filter. "
        "To have it, evaluate the new run with feasibility.vectors=%s word_vectors.%s=FILE.",
        *(file, source, source),
    )
    return {"feasibility.vectors": None, "feasibility.threshold": None}


def _read(path: Path, model: str, chosen: Collection[str]) -> Converted:
    content = load_plain(path, EXPECTED)
    if holds_ade(content):
        if model != "ade":
            raise CzslError(f"{path} is a file of ADE's, and the model is {model}. Use +experiment=ade_DATASET.")
        return read_ade(path, content, wants_world="model.negatives" not in chosen)
    if holds_csp(content):
        if model not in ("csp", "coop"):
            raise CzslError(
                f"{path} is a file of CSP's or CoOp's, and the model is {model}. "
                "Use +experiment=csp_DATASET, or model=coop dataset=DATASET."
            )
        return read_csp(path, content)
    if isinstance(content, dict) and content.get("format") == "czsl-checkpoint":
        raise CzslError(f"{path} is a czsl checkpoint already. Give it to czsl evaluate or czsl predict as it is.")
    raise CzslError(f"{path} is not a file that the code of ADE, CSP or CoOp saved. {EXPECTED}")
