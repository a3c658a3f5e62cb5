"""What a table or a folder tree says of each image, and the contradictions in it."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

from czsl.data.text import as_label, as_spelt
from czsl.errors import first_few

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Entry:
    file: str  # absolute
    attribute: str
    obj: str
    split: str | None
    row: int | None = None  # in the table, as a spreadsheet counts
    spelt: tuple[str, str] | None = None  # the attribute and the object, as the source has them

    @classmethod
    def of(cls, file: str, attribute: str, obj: str, split: str | None = None, row: int | None = None) -> "Entry":
        return cls(file, as_label(attribute), as_label(obj), split, row, _tidied(attribute, obj))

    @property
    def pair(self) -> tuple[str, str]:
        return self.attribute, self.obj

    def __str__(self) -> str:
        return self.file if self.row is None else f"row {self.row}: {self.file}"


@lru_cache(maxsize=1 << 16)  # so that a pair's many entries share one tuple
def _tidied(attribute: str, obj: str) -> tuple[str, str]:
    return as_spelt(attribute), as_spelt(obj)


def commonest_spellings(entries: Sequence[Entry]) -> dict[str, dict[str, str]]:
    """As `Dataset.spellings`. A tie goes to the first in sorted order, so the order of the rows does not matter."""
    spellings = {}
    for column, kind in enumerate(("attribute", "object")):
        counts = Counter((entry.pair[column], (entry.spelt or entry.pair)[column]) for entry in entries)
        chosen: dict[str, str] = {}
        for name, spelt in sorted(counts, key=lambda both: (both[0], -counts[both], both[1])):
            chosen.setdefault(name, spelt)
        spellings[kind] = chosen
    return spellings


def without_repeats(entries: Sequence[Entry]) -> list[Entry]:
    """Drops rows that say again what an earlier one said."""
    first: dict[tuple[str | None, ...], Entry] = {}
    repeats = []
    for entry in entries:
        if first.setdefault((entry.file, *entry.pair, entry.split), entry) is not entry:
            repeats.append(entry.row)
    if repeats:
        log.info(f"Passed over rows that repeat an earlier one: {first_few(repeats)}.")
    return list(first.values())


def warn_of_lookalikes(entries: Sequence[Entry]) -> None:
    """`t-shirt` and `tshirt` are probably one label, but `1.5` and `15` are two, so none is merged."""
    for kind, labels in [("attributes", {e.attribute for e in entries}), ("objects", {e.obj for e in entries})]:
        for difference, plain in [("punctuation", _without_punctuation), ("how a number is written", _as_number)]:
            spellings = defaultdict(list)
            for label in sorted(labels):
                spellings[plain(label)].append(f"'{label}'")
            if alike := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
                log.warning(f"These {kind} differ only in {difference} and are kept apart: {first_few(alike)}.")


def _without_punctuation(label: str) -> object:
    return re.sub(r"[-_.,;:!?'\"*]", "", label)


def _as_number(label: str) -> object:
    return Decimal(label.replace(",", ".")) if re.fullmatch(r"[-+]?\d*[.,]?\d+", label) else label


def find_conflicts(entries: Sequence[Entry], digests: Mapping[str, bytes]) -> dict[bytes, str]:
    """Content hash -> a description, for each image that has two labels, under one file name or two."""
    first: dict[bytes, Entry] = {}
    conflicts: dict[bytes, str] = {}
    for entry in entries:
        digest = digests.get(entry.file)
        if digest is not None and (earlier := first.setdefault(digest, entry)).pair != entry.pair:
            conflicts.setdefault(digest, f"{_labelled(earlier)} = {_labelled(entry)}")
    return conflicts


def _labelled(entry: Entry) -> str:
    place = entry.file if entry.row is None else f"row {entry.row}: {os.path.basename(entry.file)}"
    return f"{place} ({entry.attribute} {entry.obj})"
