"""A sweep that is started again, by hand or by SLURM, skips its finished jobs and resumes the others."""

import logging
from pathlib import Path
from typing import Any

from czsl.config.composition import with_changes
from czsl.config.schema import RunSettings
from czsl.data.opening import open_dataset
from czsl.errors import CzslError, first_few
from czsl.runs.folder import RunFolder
from czsl.training.job import train
from czsl.training.resuming import BACKBONE_KEYS, FREE_KEYS, invalidating_changes

log = logging.getLogger(__name__)


def run_job(settings: RunSettings, folder: RunFolder, sweep_name: str) -> dict[str, Any]:
    """Returns the content of results.json."""
    changes = {"output_dir": folder.path, "wandb.group": settings.wandb.group or sweep_name}
    settings = RunSettings.of(with_changes(settings.to_dict(), changes))
    if not folder.is_taken:
        return train(settings)
    stored = folder.config()
    if differences := _differences(stored, settings, folder):
        raise CzslError(
            f"{folder.path} holds a job of another sweep: this one changes {first_few(differences, 3)}. "
            "Choose another output_dir."
        )
    if folder.is_finished and stored["trainer"]["epochs"] == settings.trainer.epochs:
        log.info("Skipping %s, which has finished.", folder.path)
        return folder.results()
    return train(settings, resume=True)


def _differences(stored: dict[str, Any], settings: RunSettings, folder: RunFolder) -> list[str]:
    # A job that is skipped loads no backbone, so its name must stand in for its weights.
    free = tuple(key for key in FREE_KEYS if key not in BACKBONE_KEYS or not folder.is_finished)
    differences = invalidating_changes(stored, settings, free)
    for source in {settings.labels.get("vectors"), settings.feasibility.vectors} & stored["word_vectors"].keys():
        before, after = stored["word_vectors"][source], getattr(settings.word_vectors, str(source))
        if Path(before).name != Path(after).name:  # the same name elsewhere is a moved file
            differences.append(f"word_vectors.{source} from {before} to {after}")
    if not differences and stored["dataset"]["root"] != str(settings.dataset.root):
        fingerprint = open_dataset(settings.dataset, settings.cache_dir).fingerprint()
        if fingerprint != folder.provenance()["split_fingerprint"]:
            return [f"dataset.root from {stored['dataset']['root']} to {settings.dataset.root}, another split"]
    return differences
