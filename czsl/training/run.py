"""A run from start to results: epochs, validation, checkpoints, and the test at the end."""

import logging
from dataclasses import replace
from typing import Any

import torch

from czsl import distributed
from czsl.data.dataset import Dataset
from czsl.data.vocabulary import World
from czsl.errors import CzslError
from czsl.evaluation.evaluator import Calibration, Evaluator
from czsl.models.base import Model
from czsl.runs.checkpoint import Checkpoint
from czsl.runs.final_scores import FinalScores
from czsl.runs.folder import RunFolder
from czsl.runs.loading import Trained
from czsl.training.tracking import Tracker
from czsl.training.trainer import Trainer

log = logging.getLogger(__name__)

LOGGED_METRICS = ("auc", "hm", "seen", "unseen", "attr_acc", "obj_acc", "accuracy", "exact_auc")


class Run:
    """Every process runs all of this; only the first touches the run folder."""

    def __init__(self, trained: Trained, dataset: Dataset, folder: RunFolder, tracker: Tracker) -> None:
        self.settings, self.model, self.feasibility = trained.settings, trained.model, trained.feasibility
        self.dataset, self.folder, self.tracker = dataset, folder, tracker
        feeder = trained.feeder()
        self.trainer = Trainer(self.model, dataset.splits["train"], feeder, self.settings.trainer, self.settings.seed)
        self.evaluator = Evaluator(self.model, feeder, self.feasibility, self.settings.topk)
        self.history: list[dict[str, Any]] = []
        self._identity = dataset.fingerprint(), self.model.backbone.signature()

    def train(self, last: Checkpoint | None) -> dict[str, Any]:
        """Goes on from `last`, which the model already holds. Returns the content of results.json."""
        if last is None:
            self.trainer.refresh()
        else:
            assert last.trainer is not None
            self.trainer.load_state_dict(last.trainer["state"])
            self.history = last.trainer["history"]
            distributed.from_main(lambda: self._write_derived_files(last))

        epochs = self.settings.trainer.epochs
        if epochs and not (self.trainer.parameters and type(self.model).losses is not Model.losses):
            log.warning("model=%s has nothing to train, so no epoch is run.", self.settings.model_name)
            epochs = 0
        if epochs == 0 and last is None:
            self._save({})
        while self.trainer.epochs_done < epochs:
            self._run_epoch()
        return self._test_best()

    def _run_epoch(self) -> None:
        training = self.trainer.train_epoch()
        epoch, world = self.trainer.epochs_done, self.settings.trainer.select_world
        outcome = self.evaluator.validate_epoch(self.dataset.splits["val"], world)
        merit = selection_value(outcome.metrics, self.settings.trainer.select_metric)
        record = {"epoch": epoch} | {f"train/{name}": value for name, value in training.items()}
        record |= {f"val/{world}/{name}": outcome.metrics[name] for name in LOGGED_METRICS} | {"val/selection": merit}
        self.history.append(record)
        self._save({world: outcome.calibration})
        self.tracker.log_epoch(record)
        shown = ("auc", "hm") if outcome.metrics["auc"] is not None else ("accuracy",)
        log.info(
            "Epoch %d/%d: loss %.3f, validation %s (%s world)%s",
            *(epoch, self.settings.trainer.epochs, training["loss"]),
            ", ".join(f"{name.upper()} {outcome.metrics[name]:.2f}" for name in shown),
            *(world, ", best so far" if self._best_epoch() == epoch else ""),
        )

    def _best_epoch(self) -> int:
        return max(self.history, key=lambda record: record["val/selection"])["epoch"] if self.history else 0

    def _save(self, calibration: dict[World, Calibration]) -> None:
        def write() -> None:
            checkpoint = Checkpoint(
                self.settings.to_dict(),
                self.model.vocabulary,
                *self._identity,
                label_width=self.model.labels.width,
                feasibility=None if self.feasibility is None else torch.from_numpy(self.feasibility.scores),
                epoch=self.trainer.epochs_done,
                model=self.model.trained_state(),
                calibration=calibration,
                trainer={"state": self.trainer.state_dict(), "history": self.history},
            )
            checkpoint.write(self.folder.last_checkpoint)
            self._write_derived_files(checkpoint)

        distributed.from_main(write)

    def _write_derived_files(self, last: Checkpoint) -> None:
        """last.pt is written first and these follow from it, so a resume mends a kill between the writes."""
        if self._best_epoch() == last.epoch and not self.folder.is_finished:  # else best.pt is calibrated
            replace(last, trainer=None).write(self.folder.best_checkpoint)
        self.folder.write_history(self.history)

    def _test_best(self) -> dict[str, Any]:
        path = self.folder.best_checkpoint
        best = distributed.from_main(lambda: Checkpoint.read(path))
        if best.epoch != self._best_epoch():
            raise CzslError(f"{path} is of epoch {best.epoch}, not of the best, {self._best_epoch()}. Restore it.")
        self.model.load_trained_state(best.model)
        scores = FinalScores(self.evaluator, self.dataset, best.epoch)

        def write() -> None:
            replace(best, config=self.settings.to_dict(), calibration=scores.calibration).write(path)
            self.folder.write_results(scores.results, scores.test_predictions)

        distributed.from_main(write)
        self.tracker.log_results(scores.results)
        return scores.results


def selection_value(metrics: dict[str, Any], name: str) -> float:
    """Plain accuracy stands in where the split has no curve; the evaluator has warned of that."""
    return metrics["accuracy"] if metrics[name] is None else metrics[name]
