"""What a retrieval finds. Nothing here imports torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from czsl.utils.output import printable

Pair = tuple[str, str]  # the names of an attribute and an object
Truth = Mapping[str, str]  # "attribute", "object" or both -> the name that a match should have


@dataclass(frozen=True)
class Match:
    """An image, or with no `image` a pair."""

    image: str | None  # its name in the dataset or the folder
    file: str | None  # None where the dataset is not on disk
    pair: Pair | None  # None for an image without a label
    score: float
    right: bool | None  # None where the query or the match has no label


@dataclass(frozen=True)
class Matches:
    title: str
    measure: str  # what the scores are
    best_first: Sequence[Match]


def as_truth(pair: Pair | None, path: str = "pair") -> Truth:
    """What a match on `path` must share with an image of `pair`."""
    whole = dict(zip(("attribute", "object"), pair, strict=True)) if pair else {}
    return {kind: name for kind, name in whole.items() if path in (kind, "pair")}


def is_right(pair: Pair | None, truth: Truth) -> bool | None:
    return truth.items() <= as_truth(pair).items() if pair and truth else None


def as_lines(matches: Matches, worded: Callable[[Pair], str] = " ".join) -> str:
    """For a terminal."""
    pairs = [printable(worded(match.pair)) if match.pair else "" for match in matches.best_first]
    width = max(map(len, pairs), default=0)
    lines = [f"{printable(matches.title)} ({matches.measure})"]
    for rank, (pair, match) in enumerate(zip(pairs, matches.best_first, strict=True), start=1):
        verdict = {True: "right", False: "wrong", None: ""}[match.right]
        cells = f"{rank:>4}", f"{match.score:>8.4f}", verdict, pair.ljust(width), printable(match.image or "")
        lines.append("  ".join(filter(None, cells)).rstrip())
    return "\n".join(lines)
