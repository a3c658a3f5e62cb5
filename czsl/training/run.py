"""A training run, from its settings to its results. `fit` is the place to start reading."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from czsl.config.composition import unique_output_dir
from czsl.config.migrations import local_choices
from czsl.config.schema import RunSettings
from czsl.config.unused_keys import refuse_unused_keys
from czsl.data.augmentation import build_transforms
from czsl.data.checks import open_dataset
from czsl.data.layout import refuse_inside_datasets
from czsl.evaluation.evaluator import FinalScores
from czsl.evaluation.familiarity import Familiarity, global_token, sample_rows
from czsl.models.base import Model
from czsl.models.builder import ModelBuilder
from czsl.runs.folder import RunFolder
from czsl.runs.stored_run import runtime_for
from czsl.training.checkpointer import Checkpointer
from czsl.training.encoding import cached_splits, training_images
from czsl.training.initialization import Initialization, Start, WarmStart
from czsl.training.resume import Resumption, last_checkpoint, refuse_changes, resumable, resume_command
from czsl.training.selection import best_epoch, has_run_out_of_patience, selection_value
from czsl.training.trainer import Trainer
from czsl.training.wandb_logger import WandbLogger
from czsl.utils import distributed
from czsl.utils.errors import CzslError, first_few

log = logging.getLogger(__name__)

LOGGED_METRICS = ("auc", "hm", "seen", "unseen", "attr_acc", "obj_acc", "accuracy", "exact_auc", "loss")


def fit(
    settings: RunSettings, resume: bool = False, given: Iterable[str] = (), initialization: Initialization | None = None
) -> RunFolder:
    """Trains a model, tests its best epoch, and returns the run's folder.

    Args:
        settings: the run's config.
        resume: continue the run in `settings.output_dir`.
        given: the keys that the user set. One that would do nothing is refused.
        initialization: where the first weights come from, if not from `settings`.
    """
    _check_settings(settings, given)
    with _start_run(settings, resume, initialization) as run:
        run.train()
        run.test()
    return run.folder


@contextmanager
def _start_run(settings: RunSettings, resume: bool, initialization: Initialization | None) -> Iterator["TrainingRun"]:
    """A new or resumed run, whose folder is locked for the block."""
    runtime = runtime_for(settings)
    with (
        distributed.process_group(runtime.device),
        _locked_folder(settings, resume) as folder,
        resumable(folder, local_choices(settings)),
    ):
        settings = settings.model_copy(update={"output_dir": folder.path})
        with distributed.main_first():
            dataset = open_dataset(settings.dataset, settings.cache_dir, features=settings.feature_file)
        initialization = initialization or _initialization(settings, folder, resume)
        with distributed.main_first():
            start = initialization.start(settings, dataset, runtime)  # builds the model and gives it its weights
        run = TrainingRun(start, folder)
        run_id = distributed.on_main(initialization.record)(start, folder)
        log.info("%s %s on %s in %s", "Resuming" if resume else "Training", settings.name, runtime.device, folder.path)
        with run.wandb.tracking(settings, folder.path, run_id):
            yield run


class TrainingRun:
    """A run's epochs, each with its validation and checkpoints, and the test of the best.

    Under torchrun every process runs all of this, and only the first writes to the run's folder.
    """

    def __init__(self, start: Start, folder: RunFolder) -> None:
        settings, dataset = start.loaded.settings, start.dataset
        samples = training_images(settings, dataset)
        self.settings = settings
        self.folder = folder
        self.model = start.loaded.model
        self.loader = start.loaded.loader(dataset)
        self.loader.expect(cached_splits(settings, dataset).values())
        self.trainer = Trainer(self.model, samples, self.loader, settings.trainer, settings.seed)
        used = replace(dataset, splits={**dataset.splits, "train": samples})
        self.evaluator = start.loaded.evaluator(used, loader=self.loader)
        self.checkpointer = Checkpointer(folder, start)
        self.wandb = WandbLogger()
        self.history: list[dict[str, Any]] = []  # the lines of metrics.jsonl
        self._last = start.last

    def train(self) -> None:
        """Runs the epochs that are left."""
        epochs = self._planned_epochs()
        if self._last is None:
            self.trainer.refresh()
            if epochs == 0:
                self.checkpointer.save(self.trainer, self.history, calibration={})
        else:
            self.history = self.checkpointer.resume(self._last, self.trainer)
        while self.trainer.epochs_done < epochs:
            if has_run_out_of_patience(self.history, self.settings.trainer):
                log.info("Stopping early: no epoch has been better than epoch %d.", self.best_epoch())
                break
            self.wandb.log_epoch(self.run_epoch())

    def run_epoch(self) -> dict[str, Any]:
        """Trains, validates and saves one epoch, and returns its line of metrics.jsonl."""
        plan = self.settings.trainer
        world = plan.select_world
        self.trainer.images.load()  # before the clock starts, as it may have to fill the token cache
        started = time.perf_counter()
        training = self.trainer.train_epoch()
        outcome = self.evaluator.validate_epoch(world)
        metrics: dict[str, Any] = {**outcome.metrics}
        if plan.select_metric == "loss":
            metrics["loss"] = self.evaluator.validation_loss(world)

        epoch = self.trainer.epochs_done
        record = {"epoch": epoch} | {f"train/{name}": value for name, value in training.items()}
        record |= {f"val/{world}/{name}": metrics[name] for name in LOGGED_METRICS if name in metrics}
        record["val/selection"] = selection_value(metrics, plan.select_metric)
        record["seconds"] = round(time.perf_counter() - started, 3)
        self.history.append(record)
        self.checkpointer.save(self.trainer, self.history, {world: outcome.calibration})

        names = ("auc", "hm") if metrics["auc"] is not None else ("accuracy",)
        shown = ", ".join(f"{name.upper()} {metrics[name]:.2f}" for name in names)
        best = ", best so far" if self.best_epoch() == epoch >= plan.select_from else ""
        log.info(f"Epoch {epoch}/{plan.epochs}: loss {training['loss']:.3f}, validation {shown} ({world} world){best}")
        return record

    def test(self) -> None:
        """Calibrates the best epoch on validation, scores the test split in both worlds, and writes the results."""
        best = self.checkpointer.read_best(self.best_epoch())
        self.model.load_trained_state(best.model)
        scores = FinalScores(self.evaluator, best.epoch, self._familiarity())
        # The open world can be thousands of times larger, so the closed world is safe on disk before it is tried.
        scores.calibrate_and_test(["closed"])
        self.checkpointer.save_results(best, scores)
        try:
            scores.calibrate_and_test(["open"])
        except Exception:
            kept = self.folder.best_checkpoint, self.folder.closed_results.name
            log.warning("Training has finished: %s and %s are kept.", *kept)
            raise
        self.checkpointer.save_results(best, scores)
        self.wandb.log_results(scores.results)

    def best_epoch(self) -> int:
        """Counted from 1, and 0 for a run without epochs."""
        return best_epoch(self.history, self.settings.trainer)

    @torch.no_grad()
    def _familiarity(self) -> Familiarity:
        """Fitted to some training images, with its threshold from validation."""
        images = self.trainer.images
        rows = sample_rows(images.samples, is_trained=self.settings.trainer.epochs > 0)
        self.model.eval()
        fitted = Familiarity.fit(images.encode_sample(rows, global_token).cpu(), images.samples.pairs[rows, 1])
        on_device = fitted.to(self.model.device)
        return fitted.calibrated(torch.cat(self.evaluator.each_batch("val", lambda _, x: on_device.parts(x).cpu())))

    def _planned_epochs(self) -> int:
        can_learn = self.trainer.parameters and type(self.model).losses is not Model.losses
        if self.settings.trainer.epochs and not can_learn:
            log.warning("model=%s has nothing to train, so no epoch is run.", self.settings.model_name)
        return self.settings.trainer.epochs if can_learn else 0


def _check_settings(settings: RunSettings, given: Iterable[str]) -> None:
    """Finds the mistakes that need neither weights nor data."""
    refuse_unused_keys(settings, ModelBuilder(settings).idle_model_options(), given)
    build_transforms(settings.trainer.augment)
    if settings.feature_file and settings.trainer.augment:
        raise CzslError("backbone=features has no pixels to augment. Add 'trainer.augment=[]'.")


def _initialization(settings: RunSettings, folder: RunFolder, resume: bool) -> Initialization:
    if resume and (last := last_checkpoint(folder, settings)):
        return Resumption(last, folder)
    return WarmStart(settings, folder) if settings.init_from else Initialization()


@contextmanager
def _locked_folder(settings: RunSettings, resume: bool) -> Iterator[RunFolder]:
    """The run's folder. If the run cannot start, the folders that were made for it are removed."""

    @distributed.on_main
    def lock(stack: ExitStack) -> RunFolder:
        folder = RunFolder(settings.output_dir or unique_output_dir(settings.name))
        refuse_inside_datasets(output_dir=folder.path)
        stack.callback(_remove_if_empty, [path for path in (folder.path, *folder.path.parents) if not path.exists()])
        _check_folder(folder, settings, resume)
        stack.enter_context(folder.locked())
        _check_folder(folder, settings, resume)  # another run may have started there while this one waited
        return folder

    with ExitStack() as stack:
        yield lock(stack)


def _check_folder(folder: RunFolder, settings: RunSettings, resume: bool) -> None:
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


def _remove_if_empty(folders: Iterable[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()
