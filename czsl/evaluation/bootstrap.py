"""Resamples of a split's images, as counts, so that one sort of its scores serves them all.

Shapes: R resamples, N images, X values asked about in each resample.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np

BLOCK_COUNTS = 2**18  # R x N at a time, which stays in the processor's cache
MOST_KEPT_COUNTS = 2**26

Block = tuple[np.ndarray, np.ndarray]  # uint8 [R, N] each: how often each seen and each unseen image is drawn


def resamples_of(seen: int, unseen: int, resamples: int) -> Iterable[Block]:
    """The same for any split with these numbers of seen and unseen images, which are drawn apart."""
    return (_kept if (seen + unseen) * resamples <= MOST_KEPT_COUNTS else _drawn)(seen, unseen, resamples)


def labels_per_image(images: Sequence[str]) -> float:
    """The mean over the labels, from the image of each: the most by which their dependence can raise a variance."""
    counts = np.unique(images, return_counts=True)[1]
    return float(counts @ counts / len(images))


def _drawn(seen: int, unseen: int, resamples: int) -> Iterator[Block]:
    rng = np.random.default_rng(0)
    size = max(BLOCK_COUNTS // (seen + unseen), 1)
    for start in range(0, resamples, size):
        block = [np.empty((min(size, resamples - start), images), np.uint8) for images in (unseen, seen)]
        for rows in zip(*block, strict=True):
            for row in rows:
                row[:] = np.bincount(rng.integers(len(row), size=len(row)), minlength=len(row))
        yield block[1], block[0]


@lru_cache(maxsize=1)  # a report resamples the same images for every run
def _kept(seen: int, unseen: int, resamples: int) -> list[Block]:
    return list(_drawn(seen, unseen, resamples))


class SortedValues:
    """One value for each image [N], in rising order. A value of +inf is left out."""

    def __init__(self, values: np.ndarray) -> None:
        self.order = np.argsort(values)[: np.count_nonzero(values < np.inf)]
        self.values = values[self.order]

    def count_below(self, counts: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """[R, X]: how many of each resample's values are below its `limits` [R, X]."""
        totals, starts = self._running_totals(counts)
        return totals[starts + np.searchsorted(self.values, limits)] - totals[starts]

    def evenly_spaced(self, counts: np.ndarray, points: int, padding: float) -> np.ndarray:
        """[R, 2 * points]: every `max(n // points, 1)`-th of each resample's n values, and then `padding`."""
        totals, starts = self._running_totals(counts)
        sizes = totals[starts + len(self.values)] - totals[starts]
        ranks = np.arange(2 * points, dtype=np.int32) * np.maximum(sizes // points, 1)
        places = np.searchsorted(totals, totals[starts] + ranks, side="right") - 1 - starts
        return np.append(self.values, padding)[np.where(ranks < sizes, places, -1)]

    def _running_totals(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The counts before each place, through one resample after another, and the place [R, 1] where each starts."""
        totals = np.zeros(1 + len(counts) * len(self.order), np.int32)
        totals[1:] = counts.take(self.order, axis=1).ravel()
        return totals.cumsum(out=totals), np.arange(len(counts))[:, None] * len(self.order)
