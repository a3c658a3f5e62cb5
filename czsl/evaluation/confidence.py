"""From a model's scores to the probability that a pair is the true one. Shapes: B images, A attributes, O objects."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from czsl.evaluation.scoring import Images, Scorer
from czsl.evaluation.summary import Ranking, merge


class Marginals(NamedTuple):
    log_totals: np.ndarray  # [B]
    attributes: np.ndarray  # [B, A]: the sum of the probabilities of each one's pairs
    objects: np.ndarray  # [B, O]


@dataclass(frozen=True)
class Confidence:
    """A softmax over the candidates of `scale * link(score)`, plus `offset` for an unseen pair.

    The link is the identity, or with a `floor` it is `log(score + floor)`, for scores that are probabilities.
    """

    scale: float
    offset: float
    floor: float | None = None

    def logits(self, scores: Tensor, seen: bool) -> Tensor:
        linked = scores if self.floor is None else (scores.clamp(min=0) + self.floor).log()
        # The less likely side is lowered, so that a large offset costs the other side no precision.
        return self.scale * linked - max(self.offset if seen else -self.offset, 0)

    def log_totals(self, scorer: Scorer, images: Images) -> np.ndarray:
        """[B]: the log of the softmax's denominator."""
        totals = torch.full((images.size,), -torch.inf, device=scorer.runtime.device)
        for _, logits in self._tiles(scorer, images):  # a list of parts would fragment the heap
            totals = totals.logaddexp(logits.logsumexp(dim=0))
        return totals.cpu().numpy()

    def marginals(self, scorer: Scorer, images: Images) -> Marginals:
        device = scorer.runtime.device
        pairs = torch.from_numpy(scorer.candidates.pairs).to(device)
        totals = torch.full((images.size,), torch.finfo(torch.float32).min, device=device)
        masses = [torch.zeros(count, images.size, device=device) for count in scorer.candidates.seen.shape]
        for tile, logits in self._tiles(scorer, images):
            before, totals = totals, totals.logaddexp(logits.logsumexp(dim=0))
            shares = (logits - totals).exp_()
            for mass, rows in zip(masses, pairs[tile].T, strict=True):
                mass.mul_((before - totals).exp()).index_add_(0, rows, shares)
        return Marginals(totals.cpu().numpy(), *(mass.clamp(max=1).T.cpu().numpy() for mass in masses))

    def of_ranking(self, seen: Ranking, unseen: Ranking, bias: float, log_totals: np.ndarray) -> np.ndarray:
        """[B, K], for the pairs of `merge(seen, unseen, bias)`. None is given more than a pair above it."""
        sides = (
            Ranking(side.scores, self.logits(torch.from_numpy(side.scores), is_seen).numpy())
            for side, is_seen in ((seen, True), (unseen, False))
        )
        _, logits = merge(next(sides), next(sides), bias)  # the logits travel in the place of the pairs
        return np.minimum.accumulate(np.exp(np.minimum(logits - log_totals[:, None], 0)), axis=1)

    def _tiles(self, scorer: Scorer, images: Images) -> Iterator[tuple[slice, Tensor]]:
        for tile, scores in scorer.tiles(images):
            yield tile, self.logits(scores, seen=tile.start < scorer.candidates.ends[0])
