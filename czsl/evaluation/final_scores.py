"""The last step of training and the whole of evaluation: calibrate on validation, then score test once."""

from collections.abc import Sequence

import numpy as np

from czsl.data.dataset import UNSPLIT
from czsl.data.vocabulary import World
from czsl.evaluation.calibration import Calibration
from czsl.evaluation.evaluator import Evaluator, Outcome
from czsl.evaluation.metrics import per_image
from czsl.evaluation.results import Metrics, Results
from czsl.labels.base import PRIMITIVES


class FinalScores:
    def __init__(self, evaluator: Evaluator, epoch: int) -> None:
        self.evaluator, self.epoch = evaluator, epoch
        self.calibration: dict[World, Calibration] = {}
        self.results: Results = {"val": {}, "test": {}}
        dataset = evaluator.dataset
        train_images = np.zeros(dataset.vocabulary.shape, dtype=np.int64)
        np.add.at(train_images, tuple(dataset.splits["train"].pairs.T), 1)
        if (translation := evaluator.translation) is not None:
            train_images = translation.grid(translation.train_images)
        self.test_predictions: dict[str, np.ndarray] = {
            "images": np.array(dataset.splits["test"].names),
            "attributes": np.array(dataset.vocabulary.attributes),
            "objects": np.array(dataset.vocabulary.objects),
            "train_images": train_images,
            "true": dataset.splits["test"].pairs,
        }
        for kind, names in zip(PRIMITIVES, (dataset.vocabulary.attributes, dataset.vocabulary.objects), strict=True):
            spellings = dataset.spellings.get(kind, {})
            self.test_predictions[f"{kind}_spellings"] = np.array([spellings.get(name, name) for name in names])
            if translation is not None:
                self.test_predictions[f"{kind}_is_new"] = np.isin(names, translation.new_names[kind])

    def add(self, worlds: Sequence[World]) -> None:
        """Cosines of both worlds come from one pass. A model's own scoring may keep its world's state on the model."""
        for together in [[world] for world in worlds] if self.evaluator.model.has_own_scoring else [worlds]:
            self._add(together)

    def _add(self, worlds: Sequence[World]) -> None:
        validated = self.evaluator.validate(worlds)
        chosen = {world: outcome.calibration for world, outcome in validated.items()}
        for world, tested in self.evaluator.test(chosen).items():
            self.calibration[world] = chosen[world]
            self.results["val"][world] = self._metrics(validated[world], "val")
            self.results["test"][world] = self._metrics(tested, "test")
            self.test_predictions[world] = tested.summary.predictions(chosen[world].bias)
            if tested.probabilities is not None:
                self.test_predictions[f"{world}_probability"] = tested.probabilities
            self.test_predictions |= {f"{world}_{name}": values for name, values in per_image(tested.summary).items()}

    def _metrics(self, outcome: Outcome, split: str) -> Metrics:
        skipped = self.evaluator.dataset.skipped_images
        metrics: Metrics = {
            **outcome.metrics,
            "epoch": self.epoch,
            "skipped_images": skipped.get(split, 0),
            "skipped_before_splitting": skipped.get(UNSPLIT, 0),
        }
        if left_out := self.evaluator.dataset.training_images_left_out.get(split):
            metrics["training_images_left_out"] = left_out
        if (translation := self.evaluator.translation) is not None:
            metrics["new_names"] = {kind: list(names) for kind, names in translation.new_names.items()}
        return metrics
