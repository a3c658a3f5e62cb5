import random
from collections import Counter
from itertools import combinations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from czsl.preparation.config import SplitSettings
from czsl.preparation.splits import cut_from_training, make_split
from czsl.utils.errors import CzslError
from tests.data.builders import logged

grids = st.dictionaries(st.tuples(st.sampled_from("abcd"), st.sampled_from("wxyz")), st.integers(1, 4), min_size=4)
shares = st.floats(0.01, 0.99)


def images_of(counts, copies=1):
    return [(pair, f"{pair}{number}".encode()) for pair, count in counts.items() for number in range(count)] * copies


def split(images, seed=0, **shares):
    pairs, contents = zip(*images, strict=True)
    return make_split(pairs, contents, SplitSettings(**shares), seed)


def primitives(pairs):
    return {name for pair in pairs for name in pair}


def a_split_exists(counts):
    """By trying every two unseen pairs: holding out more never helps."""
    remainders = (counts.keys() - set(unseen) for unseen in combinations(counts, 2))
    return any(primitives(seen) == primitives(counts) and sum(counts[p] - 1 for p in seen) >= 2 for seen in remainders)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(grids, st.integers(1, 2), st.integers(0, 99), shares, shares)
def test_a_valid_split_is_made_whenever_one_exists(counts, copies, seed, unseen_pairs, seen_images):
    images = images_of(counts, copies)
    if not a_split_exists(counts):
        with pytest.raises(CzslError, match="No compositional split exists"):
            split(images, seed)
        return
    splits = split(images, seed, unseen_pairs=unseen_pairs, seen_images=seen_images)
    placed = set(zip(images, splits, strict=True))
    seen, val, test = ({pair for (pair, _), s in placed if s == name} for name in ("train", "val", "test"))
    assert primitives(seen) == primitives(counts)
    assert all([val - seen, test - seen, val & seen, test & seen])
    assert (val - seen).isdisjoint(test)
    assert len(placed) == len(set(images))  # copies stay together

    random.Random(seed).shuffle(images)
    reordered = split(images, seed, unseen_pairs=unseen_pairs, seen_images=seen_images)
    assert set(zip(images, reordered, strict=True)) == placed


def test_a_first_choice_that_blocks_every_second_is_avoided():
    # A chain of five pairs: only the second and the fourth can go together, and the third blocks both.
    chain = [("a", "x"), ("b", "x"), ("b", "y"), ("c", "y"), ("c", "z")]
    images = images_of(dict.fromkeys(chain, 3))
    for seed in range(20):
        assert {pair for (pair, _), s in zip(images, split(images, seed), strict=True) if s == "train"} == {*chain[::2]}


def test_the_shares_are_met_and_the_seed_matters():
    images = images_of(dict.fromkeys(product("abcdefghij", "qrstuvwxyz"), 20))
    splits = split(images, unseen_pairs=0.4, seen_images=0.5)
    assert Counter(splits) == {"train": 60 * 10, "val": 20 * 20 + 60 * 5, "test": 20 * 20 + 60 * 5}
    assert splits != split(images, seed=1, unseen_pairs=0.4, seen_images=0.5)


def test_a_pair_with_most_of_the_images_stays_in_training():
    images = images_of(dict.fromkeys(product("abc", "xyz"), 2) | {("a", "x"): 302})
    assert all(split(images, seed).count("train") > 200 for seed in range(20))


def test_a_small_training_split_is_pointed_out():
    chain = {("a", "x"): 3, ("b", "x"): 50, ("b", "y"): 3, ("c", "y"): 50, ("c", "z"): 3}  # the large ones must go
    with logged() as messages:
        split(images_of(chain))
    assert "Training gets only 7 of 109 images" in messages[0]


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        (dict.fromkeys(product("a", "xyz"), 5), "at least two attributes and two objects"),
        (dict.fromkeys(product("abc", "xyz"), 1), "none to spare"),
        ({("a", "x"): 5, ("a", "y"): 5, ("b", "x"): 5}, "In one pair only: b, y. .* such as b y"),
    ],
)
def test_a_refusal_says_what_is_missing(counts, message):
    with pytest.raises(CzslError, match=message):
        split(images_of(counts))


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(grids.filter(lambda counts: sum(counts.values()) >= len(counts) + 2), st.integers(0, 99))
def test_without_unseen_pairs_every_pair_is_trained_on(counts, seed):
    images = images_of(counts)
    splits = split(images, seed, unseen_pairs=0)
    assert {pair for (pair, _), s in zip(images, splits, strict=True) if s == "train"} == counts.keys()
    assert set(splits) == {"train", "val", "test"}


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("in_test", [1, 4, 9])
def test_val_cut_from_training_has_both_kinds_of_pair_and_leaves_test_seen_ones(seed, in_test):
    grid = list(product("abc", "xyz"))
    images, tested = images_of(dict.fromkeys(grid, 5)), set(grid[:in_test])
    with logged() as messages:
        splits = cut_from_training(images, "val", tested, SplitSettings(), seed)
    seen, val = ({pair for (pair, _), s in zip(images, splits, strict=True) if s == n} for n in ("train", "val"))
    assert (splits.count("train"), splits.count("val")) == (36, 5 + 4)
    assert (len(val - seen), primitives(seen)) == (1, primitives(grid))
    assert len(tested - seen) == len(messages) == (in_test == 9)
