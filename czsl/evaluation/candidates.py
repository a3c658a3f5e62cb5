"""The pairs that may be predicted. Shapes: P pairs, A attributes, O objects."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

THRESHOLDS = 50


@dataclass(frozen=True, eq=False)
class Feasibility:
    scores: np.ndarray  # [A, O]
    threshold: float | None = None  # None: choose on validation

    def thresholds(self, seen: np.ndarray) -> list[float]:
        if self.threshold is not None:
            return [self.threshold]
        unseen = self.scores[~seen].astype(np.float64)
        return np.linspace(unseen.min(), unseen.max(), THRESHOLDS).tolist() if len(unseen) else []


@dataclass(frozen=True, eq=False)
class Candidates:
    """The pairs of a world: seen first, then unseen from most to least feasible, so each threshold keeps a prefix."""

    pairs: np.ndarray  # [P, 2]
    seen: np.ndarray  # bool [A, O]
    thresholds: Sequence[float | None]  # highest first; None is no filter
    ends: Sequence[int]  # the number of seen pairs, then the prefix that each threshold keeps

    @classmethod
    def of(
        cls,
        pairs: np.ndarray,
        seen: np.ndarray,
        feasibility: np.ndarray | None = None,
        thresholds: Sequence[float] = (),
    ) -> "Candidates":
        is_seen = seen[pairs[:, 0], pairs[:, 1]]
        if feasibility is None or not len(thresholds):
            return cls(pairs[np.argsort(~is_seen, kind="stable")], seen, [None], [int(is_seen.sum()), len(pairs)])
        priority = np.where(is_seen, np.inf, feasibility[pairs[:, 0], pairs[:, 1]].astype(np.float64))
        order = np.argsort(-priority, kind="stable")
        descending = sorted(map(float, thresholds), reverse=True)
        ends = np.searchsorted(-priority[order], -np.array([np.inf, *descending]), side="right")
        return cls(pairs[order], seen, descending, ends.tolist())
