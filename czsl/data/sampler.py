"""Which training images go where: an epoch's batches, partner images, few-shot subsets and RAPR's databases."""

import math
from typing import NamedTuple

import numpy as np

from czsl.data.dataset import Samples


class MicroBatch(NamedTuple):
    """One process's part of one batch."""

    rows: np.ndarray  # [V, B]: the images and, for V = 3, their same-attribute and same-object partners
    weight: float  # its fraction of the images that the optimiser step averages over
    ends_step: bool


def plan_epoch(
    pairs: np.ndarray, partners: bool, batch_size: int, accumulate: int, rng: np.random.Generator, rank: int, ranks: int
) -> list[MicroBatch]:
    """One process's micro-batches of an epoch. Every image counts once, with a weight that `ranks` does not change.

    Args:
        pairs: int [N, 2], the attribute and object of each training image.
        partners: whether each image comes with one of the same attribute and one of the same object.
        batch_size: over all processes.
        accumulate: batches per optimiser step.
        rng: in the same state in every process.
        rank: this process's number.
        ranks: the number of processes.
    """
    views = [np.arange(len(pairs))]
    if partners:
        views += [sample_partners(pairs, column, rng) for column in (0, 1)]
    shuffled = np.stack(views)[:, rng.permutation(len(pairs))]
    plan = []
    for step in _cut(shuffled, batch_size * accumulate):
        batches = _cut(step, batch_size)
        for batch in batches:
            mine = batch[:, rank::ranks]
            # A process left without an image must still join the gradient exchange: it repeats one, at weight 0.
            plan.append(MicroBatch(mine if mine.size else batch[:, :1], mine.size / step.size, batch is batches[-1]))
    return plan


def torch_seed(seed: int, epoch: int, rank: int) -> int:
    """The seed of PyTorch's generator, and so of dropout, for one epoch in one process."""
    return int(np.random.SeedSequence([seed, epoch, rank]).generate_state(1)[0])


def sample_partners(pairs: np.ndarray, column: int, rng: np.random.Generator) -> np.ndarray:
    """For each image, a random one with the same primitive in another pair; in its own, where there is no other."""
    groups = PairGroups(pairs, column, rng)
    skipped = np.where(groups.pair_size < groups.primitive_size, groups.pair_size, 0)
    place = groups.primitive_start + rng.integers(groups.primitive_size - skipped)
    return groups.order[np.where(place >= groups.pair_start, place + skipped, place)]


def training_share(samples: Samples, fraction: float, seed: int, has_kinds: bool = False) -> Samples:
    """That fraction of each pair's images, rounded, and at least one. For one seed, a smaller lies in a larger.

    With several kinds of attribute, images are drawn by their first label, and bring their others with them.
    """
    if fraction == 1:
        return samples
    if has_kinds:
        firsts = samples.select(np.unique(samples.names, return_index=True)[1])
        drawn = training_share(firsts, fraction, seed).names + training_share(samples, 0, seed).names
        return samples.select(np.flatnonzero(np.isin(samples.names, drawn)))
    groups = PairGroups(samples.pairs, 0, np.random.default_rng(seed))
    place_in_pair = np.argsort(groups.order) - groups.pair_start
    return samples.select(np.flatnonzero(place_in_pair < np.maximum(1, np.floor(fraction * groups.pair_size + 0.5))))


def sample_evenly(pairs: np.ndarray, column: int, per_primitive: int, rng: np.random.Generator) -> np.ndarray:
    """Rows of `per_primitive` images for each primitive, spread as evenly as possible over its pairs.

    RAPR's example: 16 from pairs with 15, 7, 5 and 3 images are 5, 4, 4 and 3.
    """
    groups = PairGroups(pairs, column, rng)
    place = np.argsort(groups.order)
    place_in_pair = place - groups.pair_start
    # Dealing one image per pair and round, largest pairs first, is the paper's greedy rule, for all primitives at once.
    dealt = np.lexsort((groups.pair_start, -groups.pair_size, place_in_pair, groups.primitive_start))
    turn = np.arange(len(pairs)) - groups.primitive_start[dealt]
    return np.sort(dealt[turn < per_primitive])


def without_dominant_pairs(pairs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`rows`, where no pair keeps more than 1.5 times the images of its attribute's next largest pair.

    This gives the counts of the UT-Zappos database that RAPR's authors released: 1,516 images, with 28 of Wool.
    """
    kept = []
    for attribute in np.unique(pairs[rows, 0]):
        own = rows[pairs[rows, 0] == attribute]
        *smaller, largest = sorted((own[pairs[own, 1] == obj] for obj in np.unique(pairs[own, 1])), key=len)
        kept += [*smaller, largest[: math.ceil(1.5 * len(smaller[-1]))] if smaller else largest]
    return np.sort(np.concatenate(kept))


class PairGroups:
    """Training images sorted by one primitive and then the other, so that a pair's images are a run in its
    primitive's run. `column` is 0 to group by attribute and 1 to group by object."""

    def __init__(self, pairs: np.ndarray, column: int, rng: np.random.Generator) -> None:
        own = pairs[:, column]
        other = pairs[:, 1 - column]
        self.order = np.lexsort((rng.random(len(pairs)), other, own))  # shuffled within a pair
        # Per image, in the dataset's order: where its primitive's run and its pair's run start, and their lengths.
        self.primitive_start, self.primitive_size = _runs(own, self.order)
        self.pair_start, self.pair_size = _runs(own * (other.max() + 1) + other, self.order)


def _cut(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(rows, range(size, rows.shape[1], size), axis=1)


def _runs(keys: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    start = np.searchsorted(keys[order], keys, side="left")
    return start, np.searchsorted(keys[order], keys, side="right") - start
