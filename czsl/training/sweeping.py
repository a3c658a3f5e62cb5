"""A sweep that is started again, by hand or by SLURM, skips its finished jobs and resumes the others."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from czsl.config.composition import with_changes
from czsl.config.roles import Role, keys_with
from czsl.config.schema import RunSettings
from czsl.data.opening import open_dataset
from czsl.errors import CzslError, first_few
from czsl.runs.folder import RunFolder
from czsl.runs.inputs import changed_inputs
from czsl.runs.source_digests import changed_classes
from czsl.training.fitting import fit
from czsl.training.resuming import invalidating_changes

log = logging.getLogger(__name__)


def run_job(settings: RunSettings, folder: RunFolder, sweep_name: str, given: Iterable[str] = ()) -> RunFolder:
    changes = {"output_dir": folder.path, "wandb.group": settings.wandb.group or sweep_name}
    settings = RunSettings.of(with_changes(settings.to_dict(), changes))
    if not folder.is_taken:
        return fit(settings, given=given)
    stored = folder.config()
    if differences := list(_differences(stored, settings, folder)):
        raise CzslError(
            f"{folder.path} holds a job of another sweep: this one changes {first_few(differences, 3)}. "
            "Choose another output_dir."
        )
    _refuse_stale(folder, settings)
    if folder.is_finished and all(stored["trainer"][k] == getattr(settings.trainer, k) for k in ("epochs", "patience")):
        log.info("Skipping %s, which has finished.", folder.path)
        return folder
    return fit(settings, resume=True, given=given)


def _differences(stored: dict[str, Any], settings: RunSettings, folder: RunFolder) -> Iterator[str]:
    # A job that is skipped loads no backbone, so its name must stand in for its weights.
    unchecked = keys_with(Role.BY_CONTENT, RunSettings) if folder.is_finished else ()
    yield from invalidating_changes(stored, settings, unchecked)
    for source in settings.word_sources & stored["word_vectors"].keys():
        before, after = stored["word_vectors"][source], getattr(settings.word_vectors, source)
        if Path(before).name != Path(after).name:  # the same name elsewhere is a moved file
            yield f"word_vectors.{source} from {before} to {after}"


def _refuse_stale(folder: RunFolder, settings: RunSettings) -> None:
    """The same settings can name other data, or other code, than they did."""
    provenance, fix = folder.provenance(), "Choose another output_dir, or delete that job to run it again."
    if changed := changed_classes(provenance.get("source_digests", {}), settings):
        raise CzslError(f"The source of {first_few(changed)} has changed since {folder.path} was trained. {fix}")
    dataset = open_dataset(settings.dataset, settings.cache_dir)
    if dataset.fingerprint() != provenance["split_fingerprint"]:
        raise CzslError(
            f"The dataset has changed: dataset.root {dataset.root} has other images, labels or splits than "
            f"{folder.path} was trained on, so it is another split. {fix}"
        )
    if changed := changed_inputs(provenance, settings, dataset):
        raise CzslError(f"The files of {first_few(changed)} have changed since {folder.path} was trained. {fix}")
