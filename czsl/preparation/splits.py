"""A seeded compositional split: whole pairs are held out, while every attribute and object stays in training.

Each function gives the split of each image, whatever their order. Images of equal content must share a pair, and stay
together. `spare` gives each pair's number of images less the one that must stay in training, in the order of the draw.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from itertools import combinations, cycle

import numpy as np

from czsl.data.pair_files import Pair
from czsl.preparation.config import SplitSettings
from czsl.utils.errors import CzslError, first_few

log = logging.getLogger(__name__)

HELD_OUT = ("val", "test")
LEEWAY = 1.25  # unseen pairs may hold this many times their share of the images; at the defaults, half then trains


class Splitter:
    """Images on their way from training to the splits `targets`. With one target, the shares are halved."""

    def __init__(self, images: Iterable[tuple[Pair, bytes]], targets: Sequence[str], seed: int) -> None:
        self.targets = targets
        self.random = np.random.default_rng(seed)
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
        """Makes `pairs` unseen: each goes whole to one of the targets, in turn."""
        for pair, split in zip(pairs, cycle(self.targets)):
            self.moved.update(dict.fromkeys(self.images.pop(pair), split))

    def hold_out_images(self, share: float, least: int, trained: Set[Pair] = frozenset()) -> None:
        """Of each pair that is left. `trained` pairs have other images in training, so all of theirs are spare."""
        spare = {pair: count + (pair in trained) for pair, count in self.spare.items()}
        counts = {}
        owed = 0.0
        for pair, own in self.images.items():  # fractions carry over, so that small pairs give their share too
            owed += share * self.scale * len(own)
            counts[pair] = min(int(owed), spare[pair])
            owed %= 1
        lacking = least - sum(counts.values())
        turns = cycle(self.targets)
        for pair, own in self.images.items():
            extra = max(0, min(lacking, spare[pair] - counts[pair]))
            lacking -= extra
            self.moved.update(
                {own[at]: next(turns) for at in self.random.permutation(len(own))[: counts[pair] + extra]}
            )

    def splits(self, contents: Iterable[bytes]) -> list[str]:
        """The split of each image, as things stand."""
        return [self.moved.get(content, "train") for content in contents]


def make_split(pairs: Sequence[Pair], contents: Sequence[bytes], settings: SplitSettings, seed: int) -> list[str]:
    """Val and test each get unseen pairs of their own and images of seen pairs. Raises only if no such split exists."""
    splitter = Splitter(zip(pairs, contents, strict=True), HELD_OUT, seed)
    spare = splitter.spare
    least = len(HELD_OUT)
    if settings.unseen_pairs:
        unseen = choose_unseen(spare, max(round(settings.unseen_pairs * len(spare)), least), least)
        if not unseen:
            raise CzslError(f"No compositional split exists: {_what_is_missing(spare)}")
        splitter.hold_out_pairs(unseen)
    elif sum(spare.values()) < least:
        raise CzslError("Val and test each need an image, and the pairs have none to spare from training. Add images.")
    splitter.hold_out_images(settings.seen_images, least)
    splits = splitter.splits(contents)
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
    splitter = Splitter(images, [target], seed)
    if settings.unseen_pairs:
        splitter.hold_out_pairs(
            _unseen_beside(splitter.spare, other_pairs, settings.unseen_pairs * splitter.scale, target)
        )
    splitter.hold_out_images(settings.seen_images, least=1)
    return splitter.splits(content for _, content in images)


def _unseen_beside(spare: Mapping[Pair, int], other_pairs: Set[Pair], share: float, target: str) -> list[Pair]:
    """The seen pairs of the third split stay in training. If that leaves none to hold out, its largest does."""
    wanted = max(round(share * len(spare)), 1)
    seen = [pair for pair in spare if pair in other_pairs]
    unseen = choose_unseen(spare, wanted, 1, staying=seen)
    if seen and not unseen and (unseen := choose_unseen(spare, wanted, 1, [max(seen, key=spare.__getitem__)])):
        names = first_few([" ".join(pair) for pair in unseen])
        log.warning(
            f"{target} needs unseen pairs, so these leave training and are now unseen wherever they occur: {names}. "
            "To keep them in training, add split.unseen_pairs=0."
        )
    return unseen


class _Training:
    """What stays in training as pairs are held out."""

    def __init__(self, spare: Mapping[Pair, int], splits: int) -> None:
        self.spare = spare
        self.splits = splits
        self.spare_total = sum(spare.values())
        self.attributes = Counter(attribute for attribute, _ in spare)
        self.objects = Counter(obj for _, obj in spare)

    def can_lose(self, *pairs: Pair, keeping: int = 1) -> bool:
        """Whether each primitive would keep `keeping` pairs, and each split could have an image of a seen pair."""
        attributes, objects = zip(*pairs, strict=True)
        return (
            all(self.attributes[name] - attributes.count(name) >= keeping for name in attributes)
            and all(self.objects[name] - objects.count(name) >= keeping for name in objects)
            and self.spare_total - sum(self.spare[pair] for pair in pairs) >= self.splits
        )

    def lose(self, pair: Pair) -> None:
        self.attributes[pair[0]] -= 1
        self.objects[pair[1]] -= 1
        self.spare_total -= self.spare[pair]


def choose_unseen(spare: Mapping[Pair, int], wanted: int, splits: int, staying: Iterable[Pair] = ()) -> list[Pair]:
    """Up to `wanted` pairs, none of `staying`. Empty if each of so many `splits` cannot have one.

    While the pairs drawn hold too many of the images, the largest stay in training and the draw is repeated.
    """

    def images(pairs: Iterable[Pair]) -> int:
        return sum(spare[pair] + 1 for pair in pairs)

    staying = set(staying)
    best = drawn = _draw(spare, wanted, splits, staying)
    cap = LEEWAY * images(spare) * wanted / max(len(spare), 1)
    while drawn and (excess := images(drawn) - cap) > 0:
        for pair in sorted(drawn, key=lambda pair: -spare[pair]):
            if excess > 0:
                staying.add(pair)
                excess -= images([pair])
        drawn = _draw(spare, wanted, splits, staying)
        best = min(best, drawn or best, key=images)
    return best


def _draw(spare: Mapping[Pair, int], wanted: int, splits: int, staying: Set[Pair]) -> list[Pair]:
    training = _Training(spare, splits)
    free = [pair for pair in spare if pair not in staying]
    # The first of each split are searched for together: taken greedily, one could block every second.
    unseen = dict.fromkeys(next(_possible_starts(training, free), ()))
    if not unseen:
        return []
    for pair in unseen:
        training.lose(pair)
    for keeping in (2, 1):  # a primitive seen in only one pair cannot be told from its partner, so that comes last
        for pair in free:
            if len(unseen) < wanted and pair not in unseen and training.can_lose(pair, keeping=keeping):
                training.lose(pair)
                unseen[pair] = None
    return list(unseen)


def _possible_starts(training: _Training, free: Collection[Pair]) -> Iterator[tuple[Pair, ...]]:
    for keeping in (2, 1):
        candidates = [pair for pair in free if training.can_lose(pair, keeping=keeping)]
        starts = combinations(candidates, training.splits)
        yield from (start for start in starts if training.can_lose(*start, keeping=keeping))


def _what_is_missing(spare: Mapping[Pair, int]) -> str:
    """Why val and test cannot each have an unseen pair."""
    training = _Training(dict.fromkeys(spare, 2), splits=2)  # as if every pair had images enough
    attributes = training.attributes
    objects = training.objects
    if min(len(attributes), len(objects)) < 2:
        return (
            f"it takes at least two attributes and two objects, and the images have {first_few(sorted(attributes))} "
            f"as attributes and {first_few(sorted(objects))} as objects. Add images of others."
        )
    if next(_possible_starts(training, spare), None):
        return (
            "val and test each need an image of a seen pair, and the pairs that must stay in training have none to "
            "spare. Add images, to three or more different ones a pair."
        )
    lonely = sorted(name for names in (attributes, objects) for name, count in names.items() if count == 1)
    absent = ((a, o) for a in sorted(attributes) for o in sorted(objects) if (a, o) not in spare)
    return (
        "val and test each need a pair whose attribute and object both stay in training through other pairs. "
        f"In one pair only: {first_few(lonely)}. Add images of more pairs, such as {' '.join(next(absent))}."
    )
