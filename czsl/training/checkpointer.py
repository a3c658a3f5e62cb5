"""Writing and reading a training run's checkpoints, last.pt and best.pt, and the files that follow from them."""

from dataclasses import replace
from typing import Any

import torch

from czsl.data.vocabulary import World
from czsl.evaluation.calibration import Calibration
from czsl.evaluation.evaluator import FinalScores
from czsl.runs.checkpoint import Checkpoint
from czsl.runs.folder import RunFolder
from czsl.training.initialization import Start
from czsl.training.selection import History, best_epoch
from czsl.training.trainer import Trainer
from czsl.utils import distributed
from czsl.utils.errors import CzslError
from czsl.utils.files import write_json


class Checkpointer:
    """Every process calls its methods, and the first does the work."""

    def __init__(self, folder: RunFolder, start: Start) -> None:
        model, feasibility = start.loaded.model, start.loaded.feasibility
        self.folder = folder
        self.settings = start.loaded.settings
        self._unchanging = Checkpoint(
            config=self.settings.to_dict(),
            vocabulary=model.vocabulary,
            split_fingerprint=start.dataset.fingerprint(),
            backbone_signature=model.backbone.signature(),
            label_width=model.labels.width,
            feasibility=None if feasibility is None else torch.from_numpy(feasibility.scores),
            epoch=0,
            model={},
            calibration={},
            spellings={kind: dict(names) for kind, names in start.dataset.spellings.items()},
            source_digests=start.identity.source_digests,
            input_digests=start.identity.input_digests,
            trained_on=start.trained_on,
        )

    @distributed.on_main
    def save(self, trainer: Trainer, history: History, calibration: dict[World, Calibration]) -> None:
        """After an epoch: last.pt, then best.pt if the epoch is the best so far, then metrics.jsonl."""
        last = replace(
            self._unchanging,
            epoch=trainer.epochs_done,
            model=trainer.model.trained_state(),
            calibration=calibration,
            trainer={"state": trainer.state_dict(), "history": history},
        )
        last.write(self.folder.last_checkpoint)
        self._save_best_and_history(last, history)

    def resume(self, last: Checkpoint, trainer: Trainer) -> list[dict[str, Any]]:
        """Puts the trainer where `last` left it, and returns the history."""
        assert last.trainer is not None
        trainer.load_state_dict(last.trainer["state"])
        # The run may have been killed between last.pt and the files that follow from it.
        distributed.on_main(self._save_best_and_history)(last, last.trainer["history"])
        return last.trainer["history"]

    @distributed.on_main
    def read_best(self, epoch: int) -> Checkpoint:
        """best.pt, which must be of that epoch."""
        path = self.folder.best_checkpoint
        best = Checkpoint.read(path)
        if best.epoch != epoch:
            raise CzslError(f"{path} is of epoch {best.epoch}, not of the best, {epoch}. Restore it.")
        return best

    @distributed.on_main
    def save_results(self, best: Checkpoint, scores: FinalScores) -> None:
        """Adds the calibration of the worlds that are scored so far to best.pt, and writes their results."""
        calibration = best.calibration | scores.calibration
        calibrated = replace(
            best, config=self._unchanging.config, calibration=calibration, familiarity=scores.familiarity
        )
        calibrated.write(self.folder.best_checkpoint)
        self.folder.initial_checkpoint.unlink(missing_ok=True)
        if "open" in scores.calibration:
            self.folder.add_provenance(images_per_second=scores.images_per_second)
            self.folder.write_results(scores.results, scores.test_predictions)
        else:
            write_json(self.folder.closed_results, scores.results)

    def _save_best_and_history(self, last: Checkpoint, history: History) -> None:
        is_best = best_epoch(history, self.settings.trainer) == last.epoch
        if is_best and not self.folder.is_finished:  # a finished run's best.pt is calibrated already
            replace(last, trainer=None).write(self.folder.best_checkpoint)
        self.folder.write_history(history)
