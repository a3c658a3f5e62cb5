"""Makes a run folder of an authors' file."""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

from czsl.config.compose import with_changes
from czsl.config.schema import RunSettings
from czsl.conversion.ade import holds_ade, read_ade
from czsl.conversion.csp import holds_csp, read_csp
from czsl.conversion.weights import Converted
from czsl.data.layout import load_plain
from czsl.runs.folder import RunFolder
from czsl.training.run import adopt
from czsl.utils.errors import CzslError
from czsl.utils.files import file_sha256

log = logging.getLogger(__name__)

EXPECTED = "Give ADE's ckpt_best_auc.t7, or a soft_embeddings.pt of CSP or CoOp."


def convert(path: Path, settings: RunSettings, chosen: Collection[str] = ()) -> RunFolder:
    """The file sets the keys that it implies, apart from those in `chosen`."""
    converted = _read(path, settings.model_name, chosen)
    implied = {key: value for key, value in converted.implied.items() if key not in chosen}
    if "feasibility.vectors" not in chosen:
        implied |= _without_missing_filter(settings)
    settings = RunSettings.of(with_changes(settings.to_dict(), implied))
    origin = {"file": str(path), "sha256": file_sha256(path), **converted.origin}
    return adopt(settings, converted.label_width, converted.load, converted.epoch, origin)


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
    if not path.is_file():
        raise CzslError(f"There is no file at {path}. {EXPECTED}")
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
        raise CzslError(f"{path} is a czsl checkpoint already. Give it to czsl.evaluate or czsl.predict as it is.")
    raise CzslError(f"{path} is not a file that the code of ADE, CSP or CoOp saved. {EXPECTED}")
