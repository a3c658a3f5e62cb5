"""A run's epochs, each with its validation and checkpoints, and the test of the best."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from czsl import distributed
from czsl.data.dataset import Dataset
from czsl.data.sampling import training_share
from czsl.data.vocabulary import World
from czsl.errors import CzslError
from czsl.evaluation.calibration import Calibration
from czsl.evaluation.final_scores import FinalScores
from czsl.evaluation.results import Results
from czsl.files import write_json
from czsl.models.base import Model
from czsl.restoring.loading import Trained
from czsl.runs.checkpoint import Checkpoint
from czsl.runs.folder import RunFolder
from czsl.runs.identity import Identity
from czsl.runs.training_record import TrainingRecord
from czsl.training.selection import best_epoch, has_run_out_of_patience, selection_value
from czsl.training.trainer import Trainer

log = logging.getLogger(__name__)

LOGGED_METRICS = ("auc", "hm", "seen", "unseen", "attr_acc", "obj_acc", "accuracy", "exact_auc", "loss")

Record = dict[str, Any]  # a line of metrics.jsonl


class Epochs:
    """Every process runs all of this; only the first touches the run folder."""

    def __init__(self, trained: Trained, dataset: Dataset, identity: Identity, trained_on: TrainingRecord) -> None:
        settings, feasibility = trained.settings, trained.feasibility
        samples = training_share(dataset.splits["train"], settings.dataset.train_fraction, settings.seed)
        self.settings, self.model = settings, trained.model
        self.evaluator = trained.evaluator(replace(dataset, splits={**dataset.splits, "train": samples}))
        self.trainer = Trainer(self.model, samples, self.evaluator.feeder, settings.trainer, settings.seed)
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
