"""Which images each process trains on in each step of an epoch."""

from typing import NamedTuple

import numpy as np

from czsl.data.sampling import sample_partners


class Share(NamedTuple):
    """One process's part of one batch."""

    rows: np.ndarray  # [V, B]: the images and, for V = 3, their same-attribute and same-object partners
    weight: float  # its fraction of the images that the optimiser step averages over
    ends_step: bool


def plan_epoch(
    pairs: np.ndarray, partners: bool, batch_size: int, accumulate: int, rng: np.random.Generator, rank: int, ranks: int
) -> list[Share]:
    """Every image counts once, and with the same weight however many processes there are."""
    views = [np.arange(len(pairs))]
    if partners:
        views += [sample_partners(pairs, column, rng) for column in (0, 1)]
    shuffled = np.stack(views)[:, rng.permutation(len(pairs))]
    shares = []
    for step in _cut(shuffled, batch_size * accumulate):
        batches = _cut(step, batch_size)
        for batch in batches:
            mine = batch[:, rank::ranks]
            # A process left without an image must still join the gradient exchange: it repeats one, at weight 0.
            shares.append(Share(mine if mine.size else batch[:, :1], mine.size / step.size, batch is batches[-1]))
    return shares


def torch_seed(seed: int, epoch: int, rank: int) -> int:
    """For an epoch's dropout."""
    return int(np.random.SeedSequence([seed, epoch, rank]).generate_state(1)[0])


def _cut(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(rows, range(size, rows.shape[1], size), axis=1)
