"""A compositional split of photos that have several kinds of attribute, and so several pairs each.

A photo is in one split with all its labels. So holding out one of its pairs takes images from its other pairs too.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from itertools import cycle
from typing import TypeVar

import numpy as np

from czsl.data.pair_files import Pair
from czsl.preparation.config import SplitSettings
from czsl.preparation.entries import Entry
from czsl.preparation.kept_split import KeptSplit
from czsl.preparation.splits import HELD_OUT, LEEWAY
from czsl.utils.errors import CzslError, first_few

T = TypeVar("T", bytes, Pair)


def split_photos(
    entries: Sequence[Entry],
    contents: Sequence[bytes],
    targets: Sequence[str],
    kept: KeptSplit | None,
    settings: SplitSettings,
    seed: int,
) -> list[str]:
    """The split of each entry. Entries of equal `contents` are one photo, and `targets` are the splits to fill."""
    photos = _Photos(entries, contents, seed)
    for entry, content in zip(entries, contents, strict=True):
        given = entry.split if entry.split != "train" or not targets else None
        earlier = kept.places[content][0] if kept and content in kept.places else None
        if split := earlier or given:
            photos.settle(content, split)
    held_out = kept.held_out_now(list(zip(entries, contents, strict=True))) if kept else {}
    for pair, splits in held_out.items():
        for content in photos.free(pair):
            photos.settle(content, splits[0])

    scale = len(targets) / len(HELD_OUT)
    if targets and settings.unseen_pairs:
        photos.hold_out_pairs(targets, settings.unseen_pairs * scale, kept.seen if kept else frozenset(), not kept)
    if targets:
        photos.hold_out_images(targets, settings.seen_images * scale)
    chosen = [photos.splits.get(content, "train") for content in contents]
    if kept:
        kept.refuse_conflicts(entries, chosen, held_out, targets)
    return chosen


class _Photos:
    """Those that are not settled in a split are in training so far."""

    def __init__(self, entries: Sequence[Entry], contents: Sequence[bytes], seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.pairs_of: dict[bytes, set[Pair]] = defaultdict(set)
        self.photos_of: dict[Pair, set[bytes]] = defaultdict(set)
        self.kinds: dict[str, set[Pair]] = defaultdict(set)
        for entry, content in zip(entries, contents, strict=True):
            self.pairs_of[content].add(entry.pair)
            self.photos_of[entry.pair].add(content)
            self.kinds[entry.kind].add(entry.pair)
        self.training = Counter({pair: len(own) for pair, own in self.photos_of.items()})
        self.splits: dict[bytes, str] = {}

    def settle(self, photo: bytes, split: str) -> None:
        if photo not in self.splits:
            self.splits[photo] = split
            self.training.subtract(self.pairs_of[photo] if split != "train" else ())

    def free(self, pair: Pair) -> list[bytes]:
        return sorted(self.photos_of[pair] - self.splits.keys())

    def hold_out_pairs(self, targets: Sequence[str], share: float, staying: Set[Pair], is_required: bool) -> None:
        """The kinds take turns, and divide the share between them, as each one's pairs cost the others images."""
        share /= len(self.kinds)
        room = LEEWAY * share * (len(self.pairs_of) - len(self.splits)) / len(targets)  # photos, for a kind in a split
        waiting = {kind: self._shuffled(pairs - staying) for kind, pairs in sorted(self.kinds.items())}
        fresh = {kind: sum(len(self.free(p)) == len(self.photos_of[p]) for p in own) for kind, own in waiting.items()}
        wanted = {kind: max(round(share * count / len(targets)), is_required) for kind, count in fresh.items()}
        taken: Counter[tuple[str, str]] = Counter()
        for turn in range(max(wanted.values())):
            for kind, split in ((kind, split) for kind in waiting for split in targets if turn < wanted[kind]):
                # The first pair of a kind may be of any size, and may leave a name with one training pair.
                limits = [(room - taken[kind, split], 2), *[(np.inf, 2), (np.inf, 1)] * (turn == 0)]
                possible = (p for limit in limits for p in waiting[kind] if self._can_hold_out(p, split, *limit))
                if (pair := next(possible, None)) is not None:
                    taken[kind, split] += len(self.free(pair))
                    for photo in self.free(pair):
                        self.settle(photo, split)
                elif turn == 0 and is_required and len(targets) == len(HELD_OUT):
                    raise CzslError(
                        f"No pair of {kind} can be held out for {split} while every name stays in training. Its pairs "
                        f"are: {first_few(sorted(map(' '.join, self.kinds[kind])))}. Add images of more pairs, try "
                        "another seed, or add split.unseen_pairs=0."
                    )

    def hold_out_images(self, targets: Sequence[str], share: float) -> None:
        """Evenly over the pairs, none of which loses its last training image."""
        free = self._shuffled(self.pairs_of.keys() - self.splits.keys())
        turns = cycle(targets)
        owed = 0.0
        for photo in sorted(free, key=lambda photo: sorted(self.pairs_of[photo])):
            owed += share
            if owed >= 1 and all(self.training[pair] > 1 for pair in self.pairs_of[photo]):
                self.settle(photo, next(turns))
                owed -= 1

    def _can_hold_out(self, pair: Pair, split: str, most_photos: float, least_pairs: int) -> bool:
        """A pair that the other held-out split has already would let validation see a test pair's images."""
        photos = self.free(pair)
        if not 0 < len(photos) == self.training[pair] <= most_photos:
            return False
        lost = Counter(own for photo in photos for own in self.pairs_of[photo])
        emptied = [own for own, count in lost.items() if count == self.training[own]]
        if any(self.splits.get(photo, split) != split for own in emptied for photo in self.photos_of[own]):
            return False
        return all(self._partners(own, side, emptied) >= least_pairs for own in emptied for side in (0, 1))

    def _partners(self, pair: Pair, side: int, without: Sequence[Pair]) -> int:
        """The training pairs of its kind that would be left to the pair's attribute (0) or its object (1)."""
        alike = next(pairs for pairs in self.kinds.values() if pair in pairs)
        return sum(other[side] == pair[side] and self.training[other] > 0 and other not in without for other in alike)

    def _shuffled(self, items: Set[T]) -> list[T]:
        ordered = sorted(items)
        return [ordered[place] for place in self.random.permutation(len(ordered))]
