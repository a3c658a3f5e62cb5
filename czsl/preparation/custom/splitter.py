"""A seeded compositional split: whole pairs are held out, while every attribute and object stays in training."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from itertools import combinations, cycle

import numpy as np

from czsl.data.pair_files import Pair
from czsl.errors import CzslError, first_few
from czsl.preparation.settings import SplitSettings

log = logging.getLogger(__name__)

_HELD_OUT = ("val", "test")
_LEEWAY = 1.25  # unseen pairs may hold this many times their share of the images; at the defaults, half then trains


def make_split(pairs: Sequence[Pair], contents: Sequence[bytes], settings: SplitSettings, seed: int) -> list[str]:
    """The split of each image, whatever their order. Images of equal content must share a pair, and stay together.

    Val and test each get unseen pairs of their own and images of seen pairs. Raises only if no such split exists.
    """
    images: dict[Pair, set[bytes]] = defaultdict(set)
    for pair, content in zip(pairs, contents, strict=True):
        images[pair].add(content)
    random = np.random.default_rng(seed)
    ordered = sorted(images)
    # One image of a seen pair must stay in training; the others are spare.
    spare = {ordered[index]: len(images[ordered[index]]) - 1 for index in random.permutation(len(ordered))}

    unseen = _choose_unseen(spare, wanted=max(round(settings.unseen_pairs * len(spare)), len(_HELD_OUT)))
    split_of = {content: split for pair, split in zip(unseen, cycle(_HELD_OUT)) for content in images[pair]}
    for pair in unseen:
        del spare[pair]
    turns = cycle(_HELD_OUT)
    for pair, count in _held_out_counts(spare, settings.seen_images).items():
        own = sorted(images[pair])
        split_of.update({own[index]: next(turns) for index in random.permutation(len(own))[:count]})
    splits = [split_of.get(content, "train") for content in contents]
    if 2 * splits.count("train") < len(splits):
        log.warning(
            f"Training gets only {splits.count('train'):,} of {len(splits):,} images. For more, lower "
            "split.unseen_pairs or split.seen_images, or add images of more pairs."
        )
    return splits


class _Training:
    """What stays in training as pairs are held out."""

    def __init__(self, spare: Mapping[Pair, int]) -> None:
        self.spare = spare
        self.spare_total = sum(spare.values())
        self.attributes = Counter(attribute for attribute, _ in spare)
        self.objects = Counter(obj for _, obj in spare)

    def can_lose(self, *pairs: Pair, keeping: int = 1) -> bool:
        """Whether each primitive would keep `keeping` pairs, and val and test an image of a seen pair each."""
        attributes, objects = zip(*pairs, strict=True)
        return (
            all(self.attributes[name] - attributes.count(name) >= keeping for name in attributes)
            and all(self.objects[name] - objects.count(name) >= keeping for name in objects)
            and self.spare_total - sum(self.spare[pair] for pair in pairs) >= len(_HELD_OUT)
        )

    def lose(self, pair: Pair) -> None:
        self.attributes[pair[0]] -= 1
        self.objects[pair[1]] -= 1
        self.spare_total -= self.spare[pair]


def _choose_unseen(spare: Mapping[Pair, int], wanted: int) -> list[Pair]:
    """While the pairs drawn hold too many of the images, the largest stay in training and the draw is repeated."""

    def images(pairs: Iterable[Pair]) -> int:
        return sum(spare[pair] + 1 for pair in pairs)

    staying: set[Pair] = set()
    best = drawn = _draw_unseen(spare, wanted, staying)
    if not drawn:
        raise CzslError(f"No compositional split exists: {_what_is_missing(_Training(spare))}")
    cap = _LEEWAY * images(spare) * wanted / len(spare)
    while drawn and (excess := images(drawn) - cap) > 0:
        for pair in sorted(drawn, key=lambda pair: -spare[pair]):
            if excess > 0:
                staying.add(pair)
                excess -= images([pair])
        drawn = _draw_unseen(spare, wanted, staying)
        best = min(best, drawn or best, key=images)
    return best


def _draw_unseen(spare: Mapping[Pair, int], wanted: int, staying: Set[Pair]) -> list[Pair]:
    """In the order of `spare`. Empty if val and test cannot have one each."""
    training, free = _Training(spare), [pair for pair in spare if pair not in staying]
    # The first two are searched for together: taken greedily, one could block every second.
    first_two = next(_possible_starts(training, free), None)
    if first_two is None:
        return []
    unseen = dict.fromkeys(first_two)
    for pair in first_two:
        training.lose(pair)
    for keeping in (2, 1):  # a primitive seen in only one pair cannot be told from its partner, so that comes last
        for pair in free:
            if len(unseen) < wanted and pair not in unseen and training.can_lose(pair, keeping=keeping):
                training.lose(pair)
                unseen[pair] = None
    return list(unseen)


def _possible_starts(training: _Training, free: Collection[Pair]) -> Iterator[tuple[Pair, Pair]]:
    for keeping in (2, 1):
        candidates = [pair for pair in free if training.can_lose(pair, keeping=keeping)]
        yield from (two for two in combinations(candidates, 2) if training.can_lose(*two, keeping=keeping))


def _held_out_counts(spare: Mapping[Pair, int], share: float) -> dict[Pair, int]:
    """How many images each seen pair gives up. Fractions carry over, so that small pairs give their share too."""
    counts, owed = {}, 0.0
    for pair, available in spare.items():
        owed += share * (available + 1)
        counts[pair] = min(int(owed), available)
        owed %= 1
    lacking = len(_HELD_OUT) - sum(counts.values())
    for pair, available in spare.items():
        extra = max(0, min(lacking, available - counts[pair]))
        counts[pair] += extra
        lacking -= extra
    return counts


def _what_is_missing(training: _Training) -> str:
    attributes, objects = training.attributes, training.objects
    if min(len(attributes), len(objects)) < 2:
        return (
            f"it takes at least two attributes and two objects, and the images have {first_few(sorted(attributes))} "
            f"as attributes and {first_few(sorted(objects))} as objects. Add images of others."
        )
    with_enough_images = _Training(dict.fromkeys(training.spare, len(_HELD_OUT)))
    if next(_possible_starts(with_enough_images, training.spare), None):
        return (
            "val and test each need an image of a seen pair, and the pairs that must stay in training have none to "
            "spare. Add images, to three or more different ones a pair."
        )
    lonely = sorted(name for names in (attributes, objects) for name, count in names.items() if count == 1)
    absent = ((a, o) for a in sorted(attributes) for o in sorted(objects) if (a, o) not in training.spare)
    return (
        "val and test each need a pair whose attribute and object both stay in training through other pairs. "
        f"In one pair only: {first_few(lonely)}. Add images of more pairs, such as {' '.join(next(absent))}."
    )
