import numpy as np
import pytest

from czsl.data.dataset import Samples
from czsl.data.sampler import sample_evenly, sample_partners, training_share, without_dominant_pairs


def random_pairs(seed):
    rng = np.random.default_rng(seed)
    return rng.geometric(0.35, size=(200, 2)) - 1, rng  # long-tailed, with primitives that have one pair


def test_a_dominant_pair_is_cut_as_in_the_authors_database():
    wool, satin, nylon, alone = (11, 127), (295, 12), (15, 150, 19, 20), (200,)
    counts = enumerate((wool, satin, nylon, alone))
    pairs = np.array([(a, o) for a, own in counts for o, count in enumerate(own) for _ in range(count)])
    rows = without_dominant_pairs(pairs, sample_evenly(pairs, 0, 128, np.random.default_rng(0)))
    assert np.bincount(pairs[rows, 0]).tolist() == [28, 30, 84, 128]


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


def samples_of(pairs):
    names = list(map(str, range(len(pairs))))
    return Samples(names, names, np.array(pairs))


def test_a_training_share_is_rounded_for_each_pair_and_keeps_one_image():
    samples = samples_of([(0, obj) for obj, count in enumerate((20, 10, 5, 1)) for _ in range(count)])
    assert np.bincount(training_share(samples, 0.25, seed=0).pairs[:, 1]).tolist() == [5, 3, 1, 1]


@pytest.mark.parametrize("seed", range(5))
def test_smaller_training_shares_lie_in_larger_ones(seed):
    samples = samples_of(random_pairs(seed)[0])
    shares = [training_share(samples, fraction, seed) for fraction in (0.001, 0.3, 0.7, 1.0)]
    smallest, small, large, whole = (set(share.names) for share in shares)
    assert smallest < small < large < whole == set(samples.names)
    assert sorted(shares[0].pairs.tolist()) == np.unique(samples.pairs, axis=0).tolist()
    assert (shares[1].pairs == samples.pairs[list(map(int, shares[1].names))]).all()
    assert small == set(training_share(samples, 0.3, seed).names) != set(training_share(samples, 0.3, 99).names)
