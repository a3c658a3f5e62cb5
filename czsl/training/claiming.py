"""Taking a folder for a new or a resumed run, and recording there what is about to be trained."""

import hashlib
import logging
from collections.abc import Mapping
from typing import Any
from uuid import uuid4

from czsl.config.schema import RunSettings
from czsl.config.stored import local_choices
from czsl.data.dataset import Dataset
from czsl.errors import CzslError
from czsl.restoring.loading import Trained
from czsl.runs.checkpoint import Checkpoint
from czsl.runs.folder import RunFolder
from czsl.runs.inputs import changed_inputs, input_digests
from czsl.runs.provenance import describe_machine, describe_run
from czsl.runs.source_digests import changed_classes, source_digests
from czsl.training.interruption import resume_command
from czsl.training.resuming import refuse_changes

log = logging.getLogger(__name__)


def check_folder(folder: RunFolder, settings: RunSettings, resume: bool) -> None:
    if resume:
        refuse_changes(folder.config(), settings, folder)
    elif folder.path.is_file():
        raise CzslError(f"output_dir={folder.path} is a file. Choose a folder.")
    elif folder.is_taken:
        raise CzslError(
            f"{folder.path} already holds a run. Choose another output_dir, or continue that run with:\n"
            + resume_command(folder.path, local_choices(settings))
        )


def record_start(
    folder: RunFolder, trained: Trained, dataset: Dataset, last: Checkpoint | None, origin: Mapping[str, Any]
) -> str:
    """Writes config.yaml and provenance.json, and returns the run's id."""
    if last is None:  # also a resume with no epoch to keep, whose dataset nothing has checked
        run_id = folder.provenance()["run_id"] if folder.is_taken else uuid4().hex[:12]
        provenance = {
            "run_id": run_id,
            **origin,
            **describe_run(trained.settings, trained.model, dataset, trained.runtime),
        }
        provenance["input_digests"] = input_digests(trained.settings, dataset)
        folder.write_history([])  # first, so that a folder that counts as taken can always be resumed
    else:
        provenance = folder.provenance()
        provenance.setdefault("resumed", []).append(describe_machine(trained.runtime))
        recorded = provenance.get("source_digests", {})
        for target in changed_classes(recorded, trained.settings):  # the run is then of neither version alone
            both = recorded[target] + source_digests(trained.settings)[target]
            recorded[target] = hashlib.sha256(both.encode()).hexdigest()[:16]
        changed = changed_inputs(provenance, trained.settings, dataset)
        if read := [key for key in changed if key == "dataset.root" or key.startswith("model.")]:
            log.warning("The files of %s have changed since this run was started.", " and ".join(read))
        if last.epoch < trained.settings.trainer.epochs:
            folder.mark_unfinished()  # or the shorter run's results would pass for those of the new config
    folder.write_config(trained.settings.to_dict(), provenance)
    return provenance["run_id"]
