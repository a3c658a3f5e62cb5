import numpy as np
import pytest

from czsl.data.sampling import sample_evenly, sample_partners


def random_pairs(seed):
    rng = np.random.default_rng(seed)
    return rng.geometric(0.35, size=(200, 2)) - 1, rng  # long-tailed, with primitives that have one pair


def test_the_papers_example():
    pairs = np.array([(0, obj) for obj, count in enumerate((15, 7, 5, 3)) for _ in range(count)])
    rows = sample_evenly(pairs, 0, 16, np.random.default_rng(0))
    assert np.bincount(pairs[rows, 1]).tolist() == [5, 4, 4, 3]


@pytest.mark.parametrize("column", [0, 1])
@pytest.mark.parametrize("seed", range(5))
def test_each_primitive_gets_its_share_spread_evenly(seed, column):
    pairs, rng = random_pairs(seed)
    rows = sample_evenly(pairs, column, 10, rng)
    assert len(set(rows)) == len(rows)
    for primitive in np.unique(pairs[:, column]):
        had, taken = (np.bincount(p[p[:, column] == primitive, 1 - column], minlength=50) for p in (pairs, pairs[rows]))
        assert taken.sum() == min(10, had.sum())
        assert (taken[taken < had] >= taken.max() - 1).all()


@pytest.mark.parametrize("column", [0, 1])
@pytest.mark.parametrize("seed", range(5))
def test_a_partner_shares_one_primitive_and_not_the_other(seed, column):
    pairs, rng = random_pairs(seed)
    for pair, partner in zip(pairs, pairs[sample_partners(pairs, column, rng)], strict=True):
        has_other_pairs = len(set(pairs[pairs[:, column] == pair[column], 1 - column])) > 1
        assert partner[column] == pair[column]
        assert (partner[1 - column] != pair[1 - column]) == has_other_pairs


def test_every_eligible_partner_is_as_likely():
    pairs = np.array([(0, 1)] * 3000 + [(0, 0), (0, 2), (0, 2), (1, 0)])
    partners = sample_partners(pairs, 0, np.random.default_rng(0))[:3000]
    assert np.bincount(partners - 3000).tolist() == pytest.approx([1000] * 3, abs=100)
