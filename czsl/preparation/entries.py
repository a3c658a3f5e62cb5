"""What a table or a folder tree says of each image, and the contradictions in it."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache
from itertools import product

from czsl.data.checks import Finding, report
from czsl.data.text import as_label, as_spelt
from czsl.utils.errors import CzslError, first_few

log = logging.getLogger(__name__)

_LIST = re.compile(r"\[.*\]|\{.*\}|\(.*,.*\)")
_DIVIDERS = re.compile(r"_?(?:[;|+\\、]|(?<!\d)[,/]|[,/](?!\d))_?")  # `1/2` and `1,5` are numbers
_CONJUNCTIONS = re.compile(r"_?&_?|_and_|_or_")


@dataclass(slots=True)
class Entry:
    """One image with its labels, as stored, and its split if the source gives one."""

    file: str  # absolute
    attribute: str
    obj: str
    split: str | None
    row: int | None = None  # in the table, as a spreadsheet counts
    spelt: tuple[str, str] | None = None  # the attribute and the object, as the source has them
    table: str = ""  # its path in the source, where that has several tables
    kind: str = ""  # of its attribute, where the table has several attribute columns

    @classmethod
    def of(
        cls, file: str, attribute: str, obj: str, split: str | None = None, row: int | None = None, kind: str = ""
    ) -> "Entry":
        """From labels as the source spells them."""
        return cls(file, as_label(attribute), as_label(obj), split, row, _tidied(attribute, obj), kind=as_label(kind))

    @property
    def pair(self) -> tuple[str, str]:
        return self.attribute, self.obj

    @property
    def place(self) -> str:
        """Where the user finds it: its row, or its folder."""
        if self.row is None:
            return os.path.dirname(self.file)
        return f"{self.table}, row {self.row}" if self.table else f"row {self.row}"

    def __str__(self) -> str:
        return self.file if self.row is None else f"{self.place}: {self.file}"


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


def by_kind(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    """The entries of each kind of attribute."""
    grouped = defaultdict(list)
    for entry in entries:
        grouped[entry.kind].append(entry)
    return dict(sorted(grouped.items()))


def with_kinds_apart(entries: Sequence[Entry]) -> list[Entry]:
    """A label of two kinds, such as the colour and the material gold, becomes `gold_colour` and `gold_material`."""
    uses = Counter(label for own in by_kind(entries).values() for label in {entry.attribute for entry in own})
    names: dict[tuple[str, str], str] = {}
    for label, kind in sorted({(entry.attribute, entry.kind) for entry in entries if uses[entry.attribute] > 1}):
        names[label, kind] = label
        while names[label, kind] in uses:
            names[label, kind] += f"_{kind}"
    return [replace(e, attribute=names[key]) if (key := (e.attribute, e.kind)) in names else e for e in entries]


def without_repeats(entries: Sequence[Entry]) -> list[Entry]:
    """Drops rows that say again what an earlier one said."""
    first: dict[tuple[str | None, ...], Entry] = {}
    repeats: list[int | None] = []
    for entry in entries:
        is_repeat = first.setdefault((entry.file, *entry.pair, entry.split), entry) is not entry
        if is_repeat and entry.row not in repeats[-1:]:
            repeats.append(entry.row)
    if repeats:
        log.info(f"Passed over rows that repeat an earlier one: {first_few(repeats)}.")
    return list(first.values())


def check_labels(entries: Sequence[Entry], source: object) -> None:
    """Refuses a label that is several labels, or another spelling of one. Each would become a class of its own."""
    findings = []
    for column, kind in enumerate(("attribute", "object")):
        labels = {entry.pair[column] for entry in entries}
        lists = set(filter(_LIST.fullmatch, labels))
        several = {label for label in labels - lists if _joins_labels(label, labels)}
        for what, wrong in [("holds a list of labels", lists), ("holds several labels", several)]:
            places = (f"{e.place} ('{(e.spelt or e.pair)[column][:60]}')" for e in entries if e.pair[column] in wrong)
            fix = f"An image has one {kind}: keep one, or give the mixture a name of its own, such as Black-White."
            findings.append(Finding(f"The {kind} {what}", list(dict.fromkeys(places)), fix))

        first = {entry.pair[column]: entry for entry in reversed(entries)}
        spellings = defaultdict(list)
        for label in sorted(labels - lists - several):
            spellings[_plain(label)].append(f"'{label}' ({first[label].place})")
        alike = [" and ".join(group) for group in spellings.values() if len(group) > 1]
        what = f"{kind.capitalize()}s that differ only in punctuation or in how a number is written"
        findings.append(Finding(what, alike, "Spell them alike, or give them names that differ by more."))
    if problems := [finding for finding in findings if finding.items]:
        raise CzslError(report(str(source), problems, ()))


def _joins_labels(label: str, labels: Set[str]) -> bool:
    """`black/gold` does beside `black`. `tops_&_tees` may be one name, so it does only beside `tops` and `tees`."""
    parts = [part for part in _DIVIDERS.split(label) if part]
    words = _CONJUNCTIONS.split(label)
    return (len(parts) > 1 and not labels.isdisjoint(parts)) or (len(words) > 1 and labels >= set(words))


def _plain(label: str) -> object:
    """The same for `t-shirt` and `tshirt`, and for `1` and `1.0`, but not for `1.5` and `15`."""
    if re.fullmatch(r"[-+]?\d*[.,]?\d+", label):
        return Decimal(label.replace(",", "."))
    marks = r"[-_.,;:!?'\"*]"
    return re.sub(rf"(?<!\d){marks}(?!\d)|(?<=[^\W\d]){marks}|{marks}(?=[^\W\d]|$)", "", label) or label


def find_conflicts(
    entries: Sequence[Entry], digests: Mapping[str, bytes], copies: Iterable[tuple[bytes, bytes]]
) -> dict[bytes, str]:
    """Digest -> a description, for each image that has two labels: under one file name, or two, or as a copy."""
    labels: dict[bytes, dict[str, Entry]] = defaultdict(dict)  # the first of each kind
    conflicts: dict[bytes, str] = {}
    for entry in entries:
        if (digest := digests.get(entry.file)) is not None:
            if clash := _clash(labels[digest].values(), [entry]):
                conflicts.setdefault(digest, clash)
            labels[digest].setdefault(entry.kind, entry)
    for one, other in copies:
        if clash := _clash(labels[one].values(), labels[other].values()):
            conflicts |= dict.fromkeys((one, other), f"{clash}, a copy")
    return conflicts


def _clash(some: Iterable[Entry], others: Iterable[Entry]) -> str | None:
    """An image has one object, and one attribute of each kind."""
    for one, other in product(some, others):
        if one.obj != other.obj or (one.kind == other.kind and one.attribute != other.attribute):
            return f"{_labelled(one)} = {_labelled(other)}"
    return None


def _labelled(entry: Entry) -> str:
    place = entry.file if entry.row is None else f"{entry.place}: {os.path.basename(entry.file)}"
    return f"{place} ({entry.attribute} {entry.obj})"
