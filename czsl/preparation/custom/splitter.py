"""A seeded compositional split: whole pairs are held out, while every attribute and object stays in training.

Each function gives the split of each image, whatever their order. Images of equal content must share a pair, and stay
together.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import cycle

import numpy as np

from czsl.data.pair_files import Pair
from czsl.errors import CzslError, first_few
from czsl.preparation.custom.unseen_pairs import choose_unseen, what_is_missing
from czsl.preparation.settings import SplitSettings

log = logging.getLogger(__name__)

HELD_OUT = ("val", "test")


class Deal:
    """Images on their way from training to the splits `targets`. With one target, the shares are halved."""

    def __init__(self, images: Iterable[tuple[Pair, bytes]], targets: Sequence[str], seed: int) -> None:
        self.targets, self.random = targets, np.random.default_rng(seed)
        self.scale = len(targets) / len(HELD_OUT)
        self.moved: dict[bytes, str] = {}
        grouped = defaultdict(set)
        for pair, content in images:
            grouped[pair].add(content)
        ordered = sorted(grouped)
        self.images = {ordered[at]: sorted(grouped[ordered[at]]) for at in self.random.permutation(len(ordered))}

    @property
    def spare(self) -> dict[Pair, int]:
        """One image of a seen pair must stay in training; the others are spare."""
        return {pair: len(own) - 1 for pair, own in self.images.items()}

    def hold_out_pairs(self, pairs: Iterable[Pair]) -> None:
        for pair, split in zip(pairs, cycle(self.targets)):
            self.moved.update(dict.fromkeys(self.images.pop(pair), split))

    def hold_out_images(self, share: float, least: int, trained: Set[Pair] = frozenset()) -> None:
        """Of each pair that is left. `trained` pairs have other images in training, so all of theirs are spare."""
        spare = {pair: count + (pair in trained) for pair, count in self.spare.items()}
        counts, owed = {}, 0.0
        for pair, own in self.images.items():  # fractions carry over, so that small pairs give their share too
            owed += share * self.scale * len(own)
            counts[pair] = min(int(owed), spare[pair])
            owed %= 1
        lacking, turns = least - sum(counts.values()), cycle(self.targets)
        for pair, own in self.images.items():
            extra = max(0, min(lacking, spare[pair] - counts[pair]))
            lacking -= extra
            self.moved.update(
                {own[at]: next(turns) for at in self.random.permutation(len(own))[: counts[pair] + extra]}
            )

    def splits(self, contents: Iterable[bytes]) -> list[str]:
        return [self.moved.get(content, "train") for content in contents]


def make_split(pairs: Sequence[Pair], contents: Sequence[bytes], settings: SplitSettings, seed: int) -> list[str]:
    """Val and test each get unseen pairs of their own and images of seen pairs. Raises only if no such split exists."""
    deal = Deal(zip(pairs, contents, strict=True), HELD_OUT, seed)
    spare, least = deal.spare, len(HELD_OUT)
    if settings.unseen_pairs:
        unseen = choose_unseen(spare, max(round(settings.unseen_pairs * len(spare)), least), least)
        if not unseen:
            raise CzslError(f"No compositional split exists: {what_is_missing(spare)}")
        deal.hold_out_pairs(unseen)
    elif sum(spare.values()) < least:
        raise CzslError("Val and test each need an image, and the pairs have none to spare from training. Add images.")
    deal.hold_out_images(settings.seen_images, least)
    splits = deal.splits(contents)
    if 2 * splits.count("train") < len(splits):
        log.warning(
            f"Training gets only {splits.count('train'):,} of {len(splits):,} images. For more, lower "
            "split.unseen_pairs or split.seen_images, or add images of more pairs."
        )
    return splits


def cut_from_training(
    images: Sequence[tuple[Pair, bytes]], target: str, other_pairs: Set[Pair], settings: SplitSettings, seed: int
) -> list[str]:
    """Divides training images between train and `target`. `other_pairs` are those of the third split."""
    deal = Deal(images, [target], seed)
    if settings.unseen_pairs:
        deal.hold_out_pairs(_unseen_beside(deal.spare, other_pairs, settings.unseen_pairs * deal.scale, target))
    deal.hold_out_images(settings.seen_images, least=1)
    return deal.splits(content for _, content in images)


def _unseen_beside(spare: Mapping[Pair, int], other_pairs: Set[Pair], share: float, target: str) -> list[Pair]:
    """The seen pairs of the third split stay in training. If that leaves none to hold out, its largest does."""
    wanted, seen = max(round(share * len(spare)), 1), [pair for pair in spare if pair in other_pairs]
    unseen = choose_unseen(spare, wanted, 1, staying=seen)
    if seen and not unseen and (unseen := choose_unseen(spare, wanted, 1, [max(seen, key=spare.__getitem__)])):
        names = first_few([" ".join(pair) for pair in unseen])
        log.warning(
            f"{target} needs unseen pairs, so these leave training and are now unseen wherever they occur: {names}. "
            "To keep them in training, add split.unseen_pairs=0."
        )
    return unseen
