"""What is chosen on validation for one world."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from czsl.evaluation.confidence import Confidence
from czsl.evaluation.metrics import TurningPoints
from czsl.evaluation.scorer import Best, Scorer
from czsl.models.fusion import Fusion


@dataclass(frozen=True)
class Calibration:
    """How one world's scores are fused, filtered, biased and turned into probabilities."""

    fusion: Fusion
    threshold: float | None  # of feasibility
    bias: float  # added to unseen pairs: that of the best HM
    confidence: Confidence | None = None  # fitted only once training has ended
    kinds: Mapping[str, "Calibration"] = field(default_factory=dict)  # each kind of attribute has its own

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Calibration":
        """The inverse of `dataclasses.asdict`."""
        confidence = Confidence(**content["confidence"]) if content.get("confidence") else None
        kinds = {kind: cls.from_dict(own) for kind, own in content.get("kinds", {}).items()}
        return cls(**{**content, "fusion": Fusion(**content["fusion"]), "confidence": confidence, "kinds": kinds})

    def of(self, kind: str | None) -> "Calibration":
        """That of one kind of attribute."""
        return self.kinds.get(str(kind), self)

    def with_bias(self, bias: float) -> "Calibration":
        """With the user's own bias, for every kind."""
        return replace(self, bias=bias, kinds={kind: own.with_bias(bias) for kind, own in self.kinds.items()})

    @property
    def thresholds(self) -> list[float]:
        return [] if self.threshold is None else [self.threshold]


def best_setting(scorer: Scorer, best: Best, true_pairs: np.ndarray) -> tuple[int, int]:
    """The indices of the fusion and threshold with the best AUC. On a tie: the first fusion, the mildest filter."""

    def merit(setting: tuple[int, int]) -> float:
        points = TurningPoints.of(scorer.summary(best, true_pairs, *setting))
        return points.curve().auc if points.has_curve else points.accuracy()

    thresholds = range(len(scorer.candidates.thresholds))[::-1]
    if scorer.candidates.seen[tuple(true_pairs.T)].all():  # no image speaks for an unseen pair, so all would be removed
        thresholds = thresholds[:1]
    return max(((fusion, threshold) for fusion in range(len(scorer.fusions)) for threshold in thresholds), key=merit)


def narrowed(scorer: Scorer, chosen: Calibration) -> Scorer:
    """To one of its fusions and thresholds. The two share the pairs' table, which can take minutes to compute."""
    candidates = scorer.candidates
    narrow = copy(scorer)
    ends = [candidates.ends[0], candidates.ends[1 + candidates.thresholds.index(chosen.threshold)]]
    narrow.fusions = [chosen.fusion]
    narrow.candidates = replace(candidates, thresholds=[chosen.threshold], ends=ends)
    return narrow
