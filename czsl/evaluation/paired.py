"""The difference between two methods on the same test images. Shapes: S seeds, R resamples. See docs/reports.md."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from czsl.evaluation.metrics import BOOTSTRAP_RESAMPLES, TurningPoints

PAIRED_METRICS = ("auc", "hm")


class Difference(NamedTuple):
    """In percentage points, with its 95% interval."""

    value: float
    low: float
    high: float


def resampled_metrics(points: TurningPoints, resamples: int = BOOTSTRAP_RESAMPLES) -> np.ndarray:
    """[2, 1 + R]: AUC and HM on the test images, then on resamples of them that are the same for every run."""
    rng = np.random.default_rng(0)
    curves = [points.curve(), *(points.resampled(rng).curve() for _ in range(resamples))]
    return 100 * np.array([[curve.auc for curve in curves], [curve.harmonic_means.max() for curve in curves]])


def paired_differences(method: np.ndarray, baseline: np.ndarray) -> dict[str, Difference]:
    """Each is [S, 2, 1 + R]: the `resampled_metrics` of its seeds."""
    if np.array_equal(method, baseline):  # the same runs, whose seeds are not independent draws
        return dict.fromkeys(PAIRED_METRICS, Difference(0.0, 0.0, 0.0))
    return {name: _difference(method[:, row], baseline[:, row]) for row, name in enumerate(PAIRED_METRICS)}


def _difference(method: np.ndarray, baseline: np.ndarray) -> Difference:
    """Resampling two or three seeds would understate their spread, so they enter as in Welch's t-test."""
    differences = method.mean(axis=0) - baseline.mean(axis=0)
    from_images, from_seeds, uncertainty = differences[1:].var(ddof=1), 0.0, 0.0
    for runs in method, baseline:
        if (seeds := len(runs)) > 1:
            of_mean = runs[:, 0].var(ddof=1) / seeds
            from_seeds += of_mean
            uncertainty += of_mean**2 / (seeds - 1)
            # Seeds also differ by which images each gets right. That is in both variances, and must count once.
            from_images -= (runs - runs.mean(axis=0))[:, 1:].var(axis=1, ddof=1).sum() / (seeds * (seeds - 1))
    variance = max(from_images, 0.0) + from_seeds
    freedom = variance**2 / uncertainty if uncertainty else np.inf  # Satterthwaite
    value, half_width = float(differences[0]), float(stdtrit(freedom, 0.975) * np.sqrt(variance))
    return Difference(value, value - half_width, value + half_width)
