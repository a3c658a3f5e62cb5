"""Drawing pairs to hold out, while every attribute and object stays in training.

`spare` gives each pair's number of images less the one that must stay in training, in the order of the draw.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from itertools import combinations

from czsl.data.pair_files import Pair
from czsl.errors import first_few

_LEEWAY = 1.25  # unseen pairs may hold this many times their share of the images; at the defaults, half then trains


class _Training:
    """What stays in training as pairs are held out."""

    def __init__(self, spare: Mapping[Pair, int], splits: int) -> None:
        self.spare, self.splits = spare, splits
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
    cap = _LEEWAY * images(spare) * wanted / max(len(spare), 1)
    while drawn and (excess := images(drawn) - cap) > 0:
        for pair in sorted(drawn, key=lambda pair: -spare[pair]):
            if excess > 0:
                staying.add(pair)
                excess -= images([pair])
        drawn = _draw(spare, wanted, splits, staying)
        best = min(best, drawn or best, key=images)
    return best


def _draw(spare: Mapping[Pair, int], wanted: int, splits: int, staying: Set[Pair]) -> list[Pair]:
    training, free = _Training(spare, splits), [pair for pair in spare if pair not in staying]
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


def what_is_missing(spare: Mapping[Pair, int]) -> str:
    """Why val and test cannot each have an unseen pair."""
    training = _Training(dict.fromkeys(spare, 2), splits=2)  # as if every pair had images enough
    attributes, objects = training.attributes, training.objects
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
