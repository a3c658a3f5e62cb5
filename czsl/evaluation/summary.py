"""All that the protocol needs from an image's scores. Shapes: N images, K = top-k + 1.

Pairs are held as ids, `attribute * objects + object`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Ranking(NamedTuple):
    scores: np.ndarray  # [N, K], best first; -inf where the candidates ran out
    pairs: np.ndarray  # [N, K]


def merge(seen: Ranking, unseen: Ranking, bias: float) -> Ranking:
    """The best K of both, once `bias` is added to the unseen ones."""
    scores = np.concatenate([seen.scores, unseen.scores.astype(np.float64) + bias], axis=1)
    # At equal sums the raw score decides: a large bias swallows small probabilities even in float64.
    raw = np.concatenate([seen.scores, unseen.scores], axis=1)
    order = np.lexsort((-raw, -scores), axis=1)[:, : seen.scores.shape[1]]
    pairs = np.concatenate([seen.pairs, unseen.pairs], axis=1)
    return Ranking(np.take_along_axis(scores, order, axis=1), np.take_along_axis(pairs, order, axis=1))


@dataclass(frozen=True, eq=False)
class Summary:
    """One candidate more than top-k is kept, so that k rivals remain beside the true pair and ties can be seen."""

    seen: Ranking
    unseen: Ranking
    true_scores: np.ndarray  # [N]; -inf where the true pair is not a candidate
    true_pairs: np.ndarray  # [N]
    is_seen: np.ndarray  # bool [N]: the true pair is a training pair
    objects: int

    @property
    def topk(self) -> int:
        return self.seen.scores.shape[1] - 1

    def predictions(self, bias: float) -> np.ndarray:
        """[N, 2]: each image's best (attribute, object)."""
        return np.stack(np.divmod(merge(self.seen, self.unseen, bias).pairs[:, 0], self.objects), axis=1)
