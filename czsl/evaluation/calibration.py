"""What is chosen on validation for one world."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from czsl.evaluation.metrics import TurningPoints
from czsl.evaluation.scoring import Best, Scorer
from czsl.models.fusion import Fusion


@dataclass(frozen=True)
class Calibration:
    fusion: Fusion
    threshold: float | None  # of feasibility
    bias: float  # added to unseen pairs: that of the best HM

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Calibration":
        return cls(**{**content, "fusion": Fusion(**content["fusion"])})

    @property
    def thresholds(self) -> list[float]:
        return [] if self.threshold is None else [self.threshold]


def best_setting(scorer: Scorer, best: Best, true_pairs: np.ndarray) -> tuple[int, int]:
    """The indices of the fusion and threshold with the best AUC. On a tie: the first fusion, the mildest filter."""

    def merit(setting: tuple[int, int]) -> float:
        points = TurningPoints.of(scorer.summary(best, true_pairs, *setting))
        return points.curve().auc if points.has_curve else points.accuracy()

    thresholds = range(len(scorer.candidates.thresholds))[::-1]
    return max(((fusion, threshold) for fusion in range(len(scorer.fusions)) for threshold in thresholds), key=merit)
