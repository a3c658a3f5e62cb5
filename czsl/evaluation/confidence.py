"""From a model's scores to the probability that a pair is the true one, fitted on validation.

Shapes: B images, A attributes, O objects, N validation images, S scores kept per image.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from czsl.evaluation.metrics import Ranking, Summary, merge
from czsl.evaluation.scorer import Images, Scorer

KEPT = 64  # of the seen pairs and of the unseen: the best so many, and as many that stand for the rest
MOST_IMAGES = 4096  # far more than three numbers need
TRUE_PAIR_WEIGHT = 0.1  # of the true pair's likelihood, beside that of the best pair's being right
LEAST_PROBABILITY = 1e-6  # so that no one image, such as a mislabelled one, decides the fit


class Marginals(NamedTuple):
    """The probability of each attribute and each object, for a batch."""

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
        """Turns the scores of seen pairs, or of unseen ones, into the softmax's logits."""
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
        """Sums the pairs' probabilities by attribute and by object, a tile at a time."""
        device = scorer.runtime.device
        pairs = torch.from_numpy(scorer.candidates.pairs).to(device)
        totals = torch.full((images.size,), torch.finfo(torch.float32).min, device=device)
        masses = [torch.zeros(count, images.size, device=device) for count in scorer.candidates.seen.shape]
        for tile, logits in self._tiles(scorer, images):
            before = totals
            totals = totals.logaddexp(logits.logsumexp(dim=0))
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


class Sketch(NamedTuple):
    """The scores of the seen pairs, or of the unseen, each with the number of pairs that it stands for."""

    scores: np.ndarray  # [N, S]
    counts: np.ndarray  # [N, S]


def sketches(scorer: Scorer, images: Images) -> list[Sketch]:
    """Of the seen and of the unseen candidates."""
    device = scorer.runtime.device
    (seen, kept) = scorer.candidates.ends
    sizes = (seen, kept - seen)
    rng = np.random.default_rng(0)
    drawn = [
        start + rng.choice(size, KEPT * (size > KEPT), replace=False)
        for start, size in zip((0, seen), sizes, strict=True)
    ]
    best = [torch.empty(images.size, 0, device=device)] * 2
    samples = best.copy()
    for tile, scores in scorer.tiles(images):
        side = int(tile.start >= seen)
        joined = torch.cat([best[side], scores.T], dim=1)
        best[side] = joined.topk(min(KEPT, joined.shape[1]), dim=1).values
        if len(rows := drawn[side][(drawn[side] >= tile.start) & (drawn[side] < tile.stop)] - tile.start):
            samples[side] = torch.cat([samples[side], scores[torch.from_numpy(rows).to(device)].T], dim=1)
    return [_sketch(b.cpu().numpy(), s.cpu().numpy(), size) for b, s, size in zip(best, samples, sizes, strict=True)]


def _sketch(best: np.ndarray, sample: np.ndarray, size: int) -> Sketch:
    is_other = sample <= best.min(axis=1, keepdims=True, initial=np.inf)
    counts = is_other * (size - best.shape[1]) / np.maximum(is_other.sum(axis=1, keepdims=True), 1)
    return Sketch(np.hstack([best, sample]), np.hstack([np.ones_like(best), counts], dtype=np.float32))


def fit_confidence(batches: Sequence[Sequence[Sketch]], summary: Summary, bias: float) -> Confidence:
    """`batches` are the `sketches` of the images of `summary`. Scores that are never negative get both links tried."""
    rows = slice(None, None, math.ceil(len(summary.is_seen) / MOST_IMAGES))
    sides = [
        Sketch(*(np.concatenate(part)[rows] for part in zip(*side, strict=True))) for side in zip(*batches, strict=True)
    ]
    loss = _Loss(sides, summary, bias, rows)

    ranked = merge(summary.seen, summary.unseen, 0.0).scores
    with np.errstate(invalid="ignore"):
        leads = ranked[:, 0] - ranked[:, 1]
    leads = leads[np.isfinite(leads) & (leads > 0)]
    unit = float(np.median(leads)) if len(leads) else 1.0

    def linear(log_scale: float) -> Confidence:
        scale = math.exp(log_scale) / unit
        return Confidence(scale, scale * bias)  # so it orders the pairs as the ranking does

    def logarithmic(log_scale: float, offset: float, log_floor: float) -> Confidence:
        return Confidence(math.exp(log_scale), offset, math.exp(log_floor))

    fits = [_minimised(loss, linear, [[start] for start in range(-8, 5, 2)], [(-12, 4)])]
    if not any((side.scores[np.isfinite(side.scores)] < 0).any() for side in sides):
        starts = [[log_scale, 0, -12] for log_scale in (-2, 0, 2)]
        fits.append(_minimised(loss, logarithmic, starts, [(-8, 6), (-30, 30), (-60, 0)]))
    return min(fits, key=loss)


def _minimised(
    loss: "_Loss",
    form: Callable[..., Confidence],
    starts: Sequence[Sequence[float]],
    bounds: Sequence[tuple[float, float]],
) -> Confidence:
    def loss_at(point: Sequence[float]) -> float:
        return loss(form(*map(float, point)))

    found = minimize(loss_at, min(starts, key=loss_at), method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-6})
    return form(*found.x.tolist())


class _Loss:
    """Mostly the log loss of the best pair's probability, since that is what a user accepts or reviews by."""

    def __init__(self, sides: Sequence[Sketch], summary: Summary, bias: float, rows: slice) -> None:
        def tensor(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values[rows].astype(np.float64))

        self.sides = [(torch.from_numpy(scores).double(), torch.from_numpy(counts).log()) for scores, counts in sides]
        best = merge(summary.seen, summary.unseen, bias).pairs[:, 0]
        best_is_seen = best == summary.seen.pairs[:, 0]
        best_scores = np.where(best_is_seen, summary.seen.scores[:, 0], summary.unseen.scores[:, 0])
        self.best = tensor(best_scores), tensor(best_is_seen).bool()
        self.true = tensor(summary.true_scores), tensor(summary.is_seen).bool()
        # Platt's targets: ten right answers in ten are no proof of certainty.
        right = tensor(best == summary.true_pairs)
        self.targets = right * (right.sum() + 1) / (right.sum() + 2) + (1 - right) / ((1 - right).sum() + 2)

    def __call__(self, confidence: Confidence) -> float:
        weighted = [
            confidence.logits(scores, seen) + log_counts
            for (scores, log_counts), seen in zip(self.sides, (True, False), strict=True)
        ]
        log_totals = torch.cat(weighted, dim=1).logsumexp(dim=1)

        def probabilities(scores: Tensor, seen: Tensor) -> Tensor:
            logits = torch.where(seen, confidence.logits(scores, True), confidence.logits(scores, False))
            return (logits - log_totals).exp().nan_to_num().clamp(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)

        top = torch.nn.functional.binary_cross_entropy(probabilities(*self.best), self.targets)
        return float(top - TRUE_PAIR_WEIGHT * probabilities(*self.true).log().mean())
