"""The difference between two methods on the same test images. Shapes: S seeds, R resamples. See docs/evaluation.md."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from czsl.evaluation.metrics import BOOTSTRAP_RESAMPLES, TurningPoints

PAIRED_METRICS = ("auc", "hm")


class Difference(NamedTuple):
    """In percentage points, with its 95% interval and two-sided p-value where there are enough test images."""

    value: float
    low: float | None
    high: float | None
    p: float | None


def resampled_metrics(
    points: TurningPoints, resamples: int = BOOTSTRAP_RESAMPLES, labels_per_image: float = 1
) -> np.ndarray:
    """[2, 1 + R]: AUC and HM on the test images, then on resamples of them that are the same for every run.

    R is 0 where the images are too few for an interval.
    """
    curve = points.curve()
    whole = 100 * np.array([[curve.auc], [curve.harmonic_means.max()]])
    return np.hstack([whole, points.bootstrap(resamples, labels_per_image)]) if points.has_interval else whole


def paired_differences(method: Mapping[int, np.ndarray], baseline: Mapping[int, np.ndarray]) -> dict[str, Difference]:
    """Each has the `resampled_metrics` of its runs, by seed."""
    return {
        name: _difference(*({seed: run[row] for seed, run in runs.items()} for runs in (method, baseline)))
        for row, name in enumerate(PAIRED_METRICS)
    }


def _difference(method: Mapping[int, np.ndarray], baseline: Mapping[int, np.ndarray]) -> Difference:
    """Resampling two or three seeds would understate their spread, so they enter as in a t-test."""
    differences = np.mean([*method.values()], axis=0) - np.mean([*baseline.values()], axis=0)
    value = float(differences[0])
    if len(differences) == 1:
        return Difference(value, None, None, None)
    from_images = differences[1:].var(ddof=1)
    from_seeds = 0.0
    uncertainty = 0.0
    for draws, count in _seed_terms(method, baseline):
        of_term = count * draws[:, 0].var(ddof=1)
        uncertainty += of_term**2 / (len(draws) - 1)
        # Seeds also differ by which images each gets right. That is in both variances, and must count once.
        in_both = count * (draws - draws.mean(axis=0))[:, 1:].var(axis=1, ddof=1).sum() / (len(draws) - 1)
        from_images -= in_both
        from_seeds += max(of_term, in_both)  # a few seeds may agree by chance, but that part is there regardless
    variance = max(from_images, 0.0) + from_seeds
    freedom = variance**2 / uncertainty if uncertainty else np.inf  # Satterthwaite
    half_width = float(stdtrit(freedom, 0.975) * np.sqrt(variance))
    p = 2 * stdtr(freedom, -abs(value) / np.sqrt(variance)) if variance else value == 0
    return Difference(value, value - half_width, value + half_width, float(p))


def _seed_terms(
    method: Mapping[int, np.ndarray], baseline: Mapping[int, np.ndarray]
) -> Iterator[tuple[np.ndarray, int]]:
    """The difference of two means is a sum of independent terms: one for each seed of both rows, or of only one.

    Yields each kind's draws [S, 1 + R] and its number of terms. With all seeds shared this makes the paired t-test,
    and with none Welch's.
    """
    shared = sorted(method.keys() & baseline.keys())
    if len(shared) > 1:
        yield np.stack([method[seed] / len(method) - baseline[seed] / len(baseline) for seed in shared]), len(shared)
    else:
        shared = []  # one difference has no spread
    for runs in method, baseline:
        if len(runs) > max(len(shared), 1):
            yield np.stack([*runs.values()]) / len(runs), len(runs) - len(shared)
