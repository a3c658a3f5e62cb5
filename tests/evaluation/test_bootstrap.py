import numpy as np
import pytest

from czsl.evaluation import bootstrap
from czsl.evaluation.metrics import TurningPoints


def one_at_a_time(points, resamples):
    rng, found = np.random.default_rng(0), []
    for _ in range(resamples):
        rows = rng.integers(len(points.unseen), size=len(points.unseen))
        seen = rng.choice(points.seen, len(points.seen))
        curve = TurningPoints(seen, points.unseen[rows], points.gaps[rows], points.unit).curve()
        found.append([curve.auc, curve.harmonic_means.max()])
    return 100 * np.array(found).T


@pytest.mark.parametrize("seed", range(12))
def test_all_resamples_at_once_equal_one_curve_for_each(seed, monkeypatch):
    monkeypatch.setattr(bootstrap, "BLOCK_COUNTS", 700)
    monkeypatch.setattr(bootstrap, "MOST_KEPT_COUNTS", seed % 2 * 10**6)
    rng = np.random.default_rng(seed)
    seen, unseen = (rng.normal(size=size).round(seed % 3) for size in rng.integers(1, 130, size=2))  # with ties
    seen[rng.random(len(seen)) < 0.2] = rng.choice([-np.inf, np.inf])
    unseen[rng.random(len(unseen)) < (1 if seed == 0 else 0.3)] = np.inf  # never right
    gaps = np.where(rng.random(len(unseen)) < 0.05, -np.inf, unseen + (seed > 8) * rng.random(len(unseen)))
    points = TurningPoints(seen, unseen, gaps, 10.0 ** (seed % 2))
    np.testing.assert_allclose(points.bootstrap(15), one_at_a_time(points, 15), atol=1e-9)
