"""A training run, from its settings to its results."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from typing import Any
from uuid import uuid4

import torch

from czsl.config.compose import new_output_dir, with_changes
from czsl.config.migrations import local_choices
from czsl.config.schema import RunSettings
from czsl.config.unused_keys import refuse_unused_keys
from czsl.data.augmentation import build_transforms
from czsl.data.checks import open_dataset
from czsl.data.dataset import Dataset
from czsl.data.layout import read_manifest, refuse_inside_datasets
from czsl.data.sampler import training_share
from czsl.data.vocabulary import Vocabulary, World
from czsl.evaluation.calibration import Calibration
from czsl.evaluation.evaluator import FinalScores
from czsl.evaluation.metrics import Results
from czsl.models.base import Model
from czsl.models.build import ModelBuilder
from czsl.runs.checkpoint import Checkpoint
from czsl.runs.folder import RunFolder
from czsl.runs.identity import Identity, digest_of, image_digests, unread_on_restoring
from czsl.runs.load import LoadedModel, restore, runtime_for
from czsl.runs.provenance import describe_machine, describe_run
from czsl.runs.training_record import UNKNOWN_IMAGES, TrainingRecord
from czsl.training.initialization import WarmStart, copy_in
from czsl.training.precompute import cached_splits
from czsl.training.resume import (
    last_checkpoint,
    refuse_changes,
    refuse_other_content,
    refuse_other_split,
    resumable,
    resume_command,
    values_left_behind,
)
from czsl.training.selection import best_epoch, has_run_out_of_patience, selection_value
from czsl.training.trainer import Trainer
from czsl.training.wandb_logger import WandbLogger
from czsl.utils import distributed
from czsl.utils.device import Runtime
from czsl.utils.errors import CzslError, first_few
from czsl.utils.files import write_json

log = logging.getLogger(__name__)

LOGGED_METRICS = ("auc", "hm", "seen", "unseen", "attr_acc", "obj_acc", "accuracy", "exact_auc", "loss")

Record = dict[str, Any]  # a line of metrics.jsonl


@dataclass(frozen=True)
class Start:
    """Weights from elsewhere, in place of a model's own start."""

    label_width: int
    load: Callable[[Model], None]
    origin: Mapping[str, Any]  # for provenance.json


def fit(
    settings: RunSettings, resume: bool = False, given: Iterable[str] = (), start: Start | None = None
) -> RunFolder:
    """With `resume`, `settings.output_dir` is the run to continue. `given` are the keys that the user set."""
    if start and settings.init_from:
        raise CzslError("init_from would replace the weights that this run is to be made of. Remove it.")
    builder, runtime = ModelBuilder(settings), runtime_for(settings)
    refuse_unused_keys(settings, builder.idle_model_options(), given)
    build_transforms(settings.trainer.augment)  # so that a wrong one is refused before anything is loaded
    name = f"{settings.model_name}_{settings.dataset.name}"
    with distributed.process_group(runtime.device), ExitStack() as stack:

        def lock(folder: RunFolder) -> None:
            stack.enter_context(folder.locked())
            check_folder(folder, settings, resume)

        folder = RunFolder(settings.output_dir or new_output_dir(name, create=False))
        if settings.output_dir is not None:
            distributed.from_main(lambda: check_folder(folder, settings, resume))
        with distributed.main_first():
            dataset = open_dataset(settings.dataset, settings.cache_dir)
        refuse_inside_datasets(output_dir=folder.path)

        last = None
        if resume:
            stack.enter_context(resumable(folder.path, local_choices(settings)))
            distributed.from_main(lambda: lock(folder))
            last = distributed.from_main(lambda: last_checkpoint(folder, settings))
        with distributed.main_first():
            earlier = WarmStart(settings, folder, resume) if settings.init_from and not last else None
            before = last or (earlier.checkpoint if earlier else None)
            trained_on = TrainingRecord.of(dataset, before.trained_on if before else None)
            if earlier and not trained_on.is_complete and not _extends(dataset, earlier.checkpoint.split_fingerprint):
                log.warning(UNKNOWN_IMAGES, settings.init_from)
            dataset = trained_on.held_out(dataset, dataset.vocabulary)
            if last:
                refuse_other_split(dataset, last, folder)
                trained, origin = restore(last, settings, runtime), dict[str, Any]()
            else:
                trained, origin = _new(builder, dataset.vocabulary, runtime, start, earlier)
            unread = unread_on_restoring(settings, last.config) if last else ()
            identity = Identity.of(settings, image_digests(dataset), trained.model.backbone, unread)
            if last:
                refuse_other_content(identity, last, folder)
                identity = last.identity | identity
        origin["knows_training_images"] = trained_on.is_complete
        epochs = Epochs(trained, dataset, identity, trained_on)
        epochs.evaluator.loader.expect(cached_splits(settings, dataset).values())
        if not resume:  # only now, so that a run that could not start leaves nothing behind
            folder = RunFolder(settings.output_dir or distributed.from_main(lambda: new_output_dir(name)))
            trained = replace(trained, settings=settings.model_copy(update={"output_dir": folder.path}))
            distributed.from_main(lambda: lock(folder))

        run_id = distributed.from_main(lambda: record_start(folder, trained, dataset, identity, last, origin))
        if earlier is not None:
            distributed.from_main(lambda: earlier.keep_in(folder))
        if not resume:
            stack.enter_context(resumable(folder.path, local_choices(settings)))
        log.info("%s %s on %s in %s", "Resuming" if resume else "Training", name, runtime.device, folder.path)
        tracker = WandbLogger()
        stack.push(lambda error_type, *_: tracker.finish(failed=error_type is not None))
        if distributed.is_main():
            tracker.start(trained.settings, folder.path, run_id)
        epochs.run(folder, last, tracker.log_epoch)
        if settings.init_from:
            distributed.from_main(lambda: copy_in(folder).unlink(missing_ok=True))
        tracker.log_results(epochs.test_best(folder))
    return folder


def _new(
    builder: ModelBuilder, vocabulary: Vocabulary, runtime: Runtime, start: Start | None, earlier: WarmStart | None
) -> tuple[LoadedModel, dict[str, Any]]:
    """With what provenance.json records of where its weights come from."""
    seed = builder.settings.seed
    if earlier:
        # With the earlier run's seed, a new name would draw the very vector that the name in its row drew then.
        seed = int(digest_of([seed, vocabulary.attributes, vocabulary.objects]), 16)
    torch.manual_seed(seed)
    if start is None:
        model, feasibility = builder.build_new(vocabulary)
        origin = earlier.initialise(model, builder) if earlier else {}
    else:
        model, origin = builder.build_blank(vocabulary, start.label_width), dict(start.origin)
        feasibility = builder.feasibility(vocabulary, model.backbone)
        start.load(model)
    return LoadedModel(builder.settings, model.to(runtime.device), feasibility, runtime), origin


def _extends(dataset: Dataset, fingerprint: str) -> bool:
    """Whether it has that split, or has kept it."""
    return fingerprint in (dataset.fingerprint(), read_manifest(dataset.root).kept_fingerprint)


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
    trained: LoadedModel,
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


class Epochs:
    """Every process runs all of this; only the first touches the run folder."""

    def __init__(self, trained: LoadedModel, dataset: Dataset, identity: Identity, trained_on: TrainingRecord) -> None:
        settings, feasibility = trained.settings, trained.feasibility
        samples = training_share(dataset.splits["train"], settings.dataset.train_fraction, settings.seed)
        self.settings, self.model = settings, trained.model
        self.evaluator = trained.evaluator(replace(dataset, splits={**dataset.splits, "train": samples}))
        self.trainer = Trainer(self.model, samples, self.evaluator.loader, settings.trainer, settings.seed)
        self.history: list[Record] = []
        self._blank = Checkpoint(
            config={},
            vocabulary=self.model.vocabulary,
            split_fingerprint=dataset.fingerprint(),
            backbone_signature=self.model.backbone.signature(),
            label_width=self.model.labels.width,
            feasibility=None if feasibility is None else torch.from_numpy(feasibility.scores),
            epoch=0,
            model={},
            calibration={},
            spellings={kind: dict(names) for kind, names in dataset.spellings.items()},
            source_digests=identity.source_digests,
            input_digests=identity.input_digests,
            trained_on=trained_on,
        )

    def run(self, folder: RunFolder, last: Checkpoint | None, on_epoch: Callable[[Record], None]) -> None:
        """Goes on from `last`, which the model already holds."""
        if last is None:
            self.trainer.refresh()
        else:
            assert last.trainer is not None
            self.trainer.load_state_dict(last.trainer["state"])
            self.history = last.trainer["history"]
            distributed.from_main(lambda: self._write_derived_files(folder, last))

        planned = self.settings.trainer
        epochs = planned.epochs
        if epochs and not (self.trainer.parameters and type(self.model).losses is not Model.losses):
            log.warning("model=%s has nothing to train, so no epoch is run.", self.settings.model_name)
            epochs = 0
        if epochs == 0 and last is None:
            self._save(folder, {})
        while self.trainer.epochs_done < epochs:
            if has_run_out_of_patience(self.history, planned):
                log.info("Stopping early: no epoch has been better than epoch %d.", self._best_epoch())
                break
            on_epoch(self.run_epoch(folder))

    def run_epoch(self, folder: RunFolder) -> Record:
        planned, world = self.settings.trainer, self.settings.trainer.select_world
        _ = self.trainer.images.source  # it may first fill the token cache, which is no part of an epoch's time
        started = time.perf_counter()
        training = self.trainer.train_epoch()
        outcome = self.evaluator.validate_epoch(world)
        metrics: dict[str, Any] = {**outcome.metrics}
        if planned.select_metric == "loss":
            metrics["loss"] = self.evaluator.validation_loss(world)

        epoch = self.trainer.epochs_done
        record = {"epoch": epoch} | {f"train/{name}": value for name, value in training.items()}
        record |= {f"val/{world}/{name}": metrics[name] for name in LOGGED_METRICS if name in metrics}
        record["val/selection"] = selection_value(metrics, planned.select_metric)
        record["seconds"] = round(time.perf_counter() - started, 3)
        self.history.append(record)
        self._save(folder, {world: outcome.calibration})
        shown = ("auc", "hm") if metrics["auc"] is not None else ("accuracy",)
        log.info(
            "Epoch %d/%d: loss %.3f, validation %s (%s world)%s",
            *(epoch, planned.epochs, training["loss"]),
            ", ".join(f"{name.upper()} {metrics[name]:.2f}" for name in shown),
            *(world, ", best so far" if self._best_epoch() == epoch >= planned.select_from else ""),
        )
        return record

    def test_best(self, folder: RunFolder) -> Results:
        path = folder.best_checkpoint
        best = distributed.from_main(lambda: Checkpoint.read(path))
        if best.epoch != self._best_epoch():
            raise CzslError(f"{path} is of epoch {best.epoch}, not of the best, {self._best_epoch()}. Restore it.")
        self.model.load_trained_state(best.model)
        scores = FinalScores(self.evaluator, best.epoch)

        def write_checkpoint() -> None:
            calibration = best.calibration | scores.calibration
            config = self._config(folder)
            replace(self._blank, config=config, epoch=best.epoch, model=best.model, calibration=calibration).write(path)

        # The open world can be thousands of times larger, so the closed world is safe on disk before it is tried.
        scores.add(["closed"])
        distributed.from_main(write_checkpoint)
        distributed.from_main(lambda: write_json(folder.closed_results, scores.results))
        try:
            scores.add(["open"])
        except Exception:
            log.warning("Training has finished: %s and %s are kept.", path, folder.closed_results.name)
            raise
        distributed.from_main(write_checkpoint)
        distributed.from_main(lambda: folder.write_results(scores.results, scores.test_predictions))
        return scores.results

    def _best_epoch(self) -> int:
        return best_epoch(self.history, self.settings.trainer)

    def _config(self, folder: RunFolder) -> dict[str, Any]:
        return self.settings.to_dict() | {"output_dir": str(folder.path)}

    def _save(self, folder: RunFolder, calibration: dict[World, Calibration]) -> None:
        def write() -> None:
            checkpoint = replace(
                self._blank,
                config=self._config(folder),
                epoch=self.trainer.epochs_done,
                model=self.model.trained_state(),
                calibration=calibration,
                trainer={"state": self.trainer.state_dict(), "history": self.history},
            )
            checkpoint.write(folder.last_checkpoint)
            self._write_derived_files(folder, checkpoint)

        distributed.from_main(write)

    def _write_derived_files(self, folder: RunFolder, last: Checkpoint) -> None:
        """last.pt is written first and these follow from it, so a resume mends a kill between the writes."""
        if self._best_epoch() == last.epoch and not folder.is_finished:  # else best.pt is calibrated
            replace(last, trainer=None).write(folder.best_checkpoint)
        folder.write_history(self.history)


def adopt(
    settings: RunSettings, label_width: int, load: Callable[[Model], None], epoch: int | None, origin: Mapping[str, Any]
) -> RunFolder:
    """`load` puts the weights into a blank model. The run has no epoch of its own: it calibrates, then tests."""
    untrained = RunSettings.of(with_changes(settings.to_dict(), {"trainer.epochs": 0}))
    return fit(untrained, start=Start(label_width, load, {**origin, "source_epoch": epoch}))
