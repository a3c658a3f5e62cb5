"""Sets up a new or a resumed run: checks the config, loads data and weights, and claims the run folder."""

import logging
from contextlib import ExitStack
from typing import Any
from uuid import uuid4

import torch

from czsl import distributed
from czsl.building import Blueprint
from czsl.cli.tables import format_results
from czsl.config.composition import new_output_dir
from czsl.config.schema import RunSettings
from czsl.data.dataset import Dataset
from czsl.data.opening import open_dataset
from czsl.errors import CzslError
from czsl.files import refuse_inside
from czsl.runs.checkpoint import Checkpoint
from czsl.runs.folder import RunFolder
from czsl.runs.loading import Trained, restore
from czsl.runs.provenance import describe_machine, describe_run
from czsl.runtime import Runtime
from czsl.training.interruption import resumable, resume_command
from czsl.training.resuming import last_checkpoint, refuse_changes
from czsl.training.run import Run
from czsl.training.tracking import Tracker

log = logging.getLogger(__name__)


def train(settings: RunSettings, resume: bool = False) -> dict[str, Any]:
    """Returns the content of results.json. With `resume`, `settings.output_dir` is the run to continue."""
    blueprint = Blueprint(settings)
    runtime = Runtime.choose(settings.device, settings.precision, settings.workers)
    with distributed.process_group(runtime.device), ExitStack() as stack:
        if settings.output_dir is not None:
            distributed.from_main(lambda: _check_folder(settings, resume))
        with distributed.main_first():
            dataset = open_dataset(settings.dataset, settings.cache_dir)
        default_name = f"{settings.model_name}_{settings.dataset.name}"
        refuse_inside(dataset.root, output_dir=settings.output_dir or new_output_dir(default_name, create=False))

        last = None
        if resume:
            assert settings.output_dir is not None
            folder = RunFolder(settings.output_dir)
            stack.enter_context(resumable(folder.path))
            distributed.from_main(lambda: stack.enter_context(folder.locked()))
            last = distributed.from_main(lambda: last_checkpoint(folder, settings, dataset))
        with distributed.main_first():
            trained = _new_model(blueprint, dataset, runtime) if last is None else restore(last, settings, runtime)
        if not resume:  # only now, so that a run that could not start leaves nothing behind
            folder = RunFolder(settings.output_dir or distributed.from_main(lambda: new_output_dir(default_name)))
            settings = settings.model_copy(update={"output_dir": folder.path})
            trained = Trained(settings, trained.model, trained.feasibility, runtime)
            distributed.from_main(lambda: stack.enter_context(folder.locked()))
            distributed.from_main(lambda: _check_folder(settings, resume))  # again, with the lock held

        run_id = distributed.from_main(lambda: _record_start(folder, trained, dataset, resume, last))
        if not resume:
            stack.enter_context(resumable(folder.path))
        log.info("%s %s on %s in %s", "Resuming" if resume else "Training", default_name, runtime.device, folder.path)
        tracker = Tracker()
        stack.push(lambda error_type, *_: tracker.finish(failed=error_type is not None))
        if distributed.is_main():
            tracker.start(settings, folder.path, run_id)
        results = Run(trained, dataset, folder, tracker).train(last)
        if distributed.is_main():
            print(f"\n{default_name}, epoch {results['val']['closed']['epoch']}, in percent")
            print(f"{format_results(results)}\nSaved in {folder.path}\n", flush=True)
        return results


def _check_folder(settings: RunSettings, resume: bool) -> None:
    assert settings.output_dir is not None
    folder = RunFolder(settings.output_dir)
    if resume:
        refuse_changes(folder.config(), settings, folder)
    elif folder.path.is_file():
        raise CzslError(f"output_dir={folder.path} is a file. Choose a folder.")
    elif folder.is_taken:
        raise CzslError(
            f"{folder.path} already holds a run. Choose another output_dir, or continue that run with:\n"
            + resume_command(folder.path)
        )


def _new_model(blueprint: Blueprint, dataset: Dataset, runtime: Runtime) -> Trained:
    torch.manual_seed(blueprint.settings.seed)
    model, feasibility = blueprint.build_new(dataset.vocabulary)
    return Trained(blueprint.settings, model.to(runtime.device), feasibility, runtime)


def _record_start(folder: RunFolder, trained: Trained, dataset: Dataset, resume: bool, last: Checkpoint | None) -> str:
    """Writes config.yaml and provenance.json, and returns the run's id."""
    if last is None:  # also a resume with no epoch to keep, whose dataset nothing has checked
        run_id = folder.provenance()["run_id"] if resume else uuid4().hex[:12]
        provenance = {"run_id": run_id, **describe_run(trained.settings, dataset, trained.runtime)}
        folder.write_history([])  # first, so that a folder that counts as taken can always be resumed
    else:
        provenance = folder.provenance()
        provenance.setdefault("resumed", []).append(describe_machine(trained.runtime))
        if last.epoch < trained.settings.trainer.epochs:
            folder.mark_unfinished()  # or the shorter run's results would pass for those of the new config
    folder.write_config(trained.settings.to_dict(), provenance)
    return provenance["run_id"]
