"""The last step of training and the whole of evaluation: calibrate on validation, score test once, store both."""

from typing import Any

import numpy as np

from czsl.data.dataset import UNSPLIT, Dataset
from czsl.data.vocabulary import WORLDS, World
from czsl.evaluation.evaluator import Calibration, Evaluator


class FinalScores:
    def __init__(self, evaluator: Evaluator, dataset: Dataset, epoch: int) -> None:
        test = dataset.splits["test"]
        outcomes = evaluator.validate_and_test(dataset.splits["val"], test)
        self.calibration: dict[World, Calibration] = {world: outcomes["val"][world].calibration for world in WORLDS}
        self.results: dict[str, Any] = {
            split: {
                world: outcome.metrics | {"epoch": epoch} | _skipped(dataset, split)
                for world, outcome in worlds.items()
            }
            for split, worlds in outcomes.items()
        }
        self.test_predictions: dict[str, np.ndarray] = {
            "images": np.array(test.names),
            "attributes": np.array(dataset.vocabulary.attributes),
            "objects": np.array(dataset.vocabulary.objects),
            "train_images": _images_per_pair(dataset),
            "true": test.pairs,
            **{world: outcomes["test"][world].predictions for world in WORLDS},
        }


def _skipped(dataset: Dataset, split: str) -> dict[str, int]:
    counts = dataset.skipped_images
    return {"skipped_images": counts.get(split, 0), "skipped_before_splitting": counts.get(UNSPLIT, 0)}


def _images_per_pair(dataset: Dataset) -> np.ndarray:
    counts = np.zeros(dataset.vocabulary.shape, dtype=np.int64)
    np.add.at(counts, tuple(dataset.splits["train"].pairs.T), 1)
    return counts
