"""Taking a folder for a new or a resumed run, and recording there what is about to be trained."""

import logging
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any
from uuid import uuid4

from czsl.config.schema import RunSettings
from czsl.config.stored import local_choices
from czsl.data.dataset import Dataset
from czsl.errors import CzslError, first_few
from czsl.restoring.loading import Trained
from czsl.runs.checkpoint import Checkpoint
from czsl.runs.folder import RunFolder
from czsl.runs.identity import Identity
from czsl.runs.provenance import describe_machine, describe_run
from czsl.training.interruption import resume_command
from czsl.training.resuming import refuse_changes, values_left_behind

log = logging.getLogger(__name__)


def check_folder(folder: RunFolder, settings: RunSettings, resume: bool) -> None:
    if resume:
        refuse_changes(folder.config(), settings, folder)
    elif folder.path.is_file():
        raise CzslError(f"output_dir={folder.path} is a file. Choose a folder.")
    elif folder.is_taken and folder.is_training_run:
        raise CzslError(
            f"{folder.path} already holds a run. Choose another output_dir, or continue that run with:\n"
            + resume_command(folder.path, local_choices(settings))
        )
    elif names := folder.files_in_the_way():
        raise CzslError(
            f"{folder.path} holds {first_few(names)}, which a run would replace. Choose another output_dir."
        )


def record_start(
    folder: RunFolder,
    trained: Trained,
    dataset: Dataset,
    identity: Identity,
    last: Checkpoint | None,
    origin: Mapping[str, Any],
) -> str:
    """Writes config.yaml and provenance.json, and returns the run's id."""
    if last is None:  # also a resume with no epoch to keep, whose dataset nothing has checked
        run_id = folder.provenance()["run_id"] if folder.is_taken else uuid4().hex[:12]
        provenance = {
            "run_id": run_id,
            **origin,
            **describe_run(trained.settings, trained.model, dataset, trained.runtime),
            **asdict(identity),
        }
        folder.write_history([])  # first, so that a folder that counts as taken can always be resumed
    else:
        provenance = folder.provenance()
        provenance.setdefault("resumed", []).append(describe_machine(trained.runtime))
        provenance["input_digests"] = identity.input_digests
        # Version 0.2 resumed after an edit, and then recorded a digest of both versions.
        provenance["source_digests"] = identity.source_digests | provenance.get("source_digests", {})
        if earlier := values_left_behind(last, trained.settings):
            provenance["comparability"].setdefault("started_with", []).extend(earlier)
            log.warning(
                "The run was started with %s, so it differs from one that had the new value throughout. "
                "Tables give it a row of its own.",
                " and ".join(earlier),
            )
        if last.epoch < trained.settings.trainer.epochs:
            folder.mark_unfinished()  # or the shorter run's results would pass for those of the new config
    folder.write_config(trained.settings.to_dict(), provenance)
    return provenance["run_id"]
