"""Reading a table of image, attribute, object and optional split."""

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from czsl.data.images import is_junk
from czsl.data.limits import MAX_LABEL_LENGTH, check_rows, check_vocabulary
from czsl.data.text import SPLIT_SPELLINGS, as_label, splits_hinted, without_invisibles
from czsl.errors import CzslError, first_few
from czsl.preparation.config import TableSettings
from czsl.preparation.entries import Entry
from czsl.preparation.image_index import ImagePaths
from czsl.preparation.sheets import DATE_CELL, REQUIRED, Header, heading_key, open_sheet

log = logging.getLogger(__name__)

_FORMULA_ERRORS = frozenset({"#div/0!", "#n/a", "#name?", "#null!", "#num!", "#ref!", "#value!"})
_DITTO_MARKS = frozenset({'"', "''", "\u201d", "\u3003"})
_PROBLEMS_SHOWN = 5
_SURPLUS = "it has more cells than the header. Quote what holds a separator, or add a heading"
_LIKELY_HEADINGS = frozenset({"set", "subset", "splits", "partition", "datasplit", "phase", "stage", "usage"})
_MOST_VALUES = 20  # different ones in a column of splits, typing errors included


class _BadRow(Exception):
    """What is wrong with a row, and the fix."""


def read_table(path: Path, settings: TableSettings, ignore_split: bool = False) -> list[Entry]:
    """Either every entry has a split, or none has."""
    paths = ImagePaths(str(settings.image_dir or path.parent))
    entries: list[Entry] = []
    problems: dict[int, str] = {}  # by row
    junk: list[int] = []
    long_rows: dict[int, list[str]] = {}  # those with more cells than the header
    attributes, objects = set(), set()
    with open_sheet(path, settings) as (header, rows):
        positions = header.positions(settings.columns, str(path))
        used = set(positions.values())
        if ignore_split:
            positions.pop("split", None)
        headings = {role: header.cells[column].strip() for role, column in positions.items()}
        splits = SplitColumns(header, positions, str(path))
        width = max(column for column, cell in enumerate(header.cells, start=1) if cell.strip())
        for number, cells in rows:
            check_rows(number, path)
            values = {role: _cell(cells, column) for role, column in positions.items()}
            if not any(values.values()) or values == headings:  # joined tables repeat their header
                continue
            if _is_junk_path(values["image"]):
                junk.append(number)
                continue
            try:
                if any(map(str.strip, cells[width:])):
                    if width - 1 in used:
                        raise _BadRow(_SURPLUS)
                    long_rows[number] = cells
                entry = _entry(values, number, paths)
            except _BadRow as problem:
                problems[number] = str(problem)
                continue
            entries.append(entry)
            splits.add(cells)
            attributes.add(entry.attribute)
            objects.add(entry.obj)
            check_vocabulary(len(attributes), len(objects), path)
    if not ignore_split and (column := splits.choose()) is not None:
        headings["split"] = header.cells[column].strip()
        problems |= _assign_splits(entries, splits.values[column])
        positions["split"] = column
    suspect = long_rows if positions.get("split") == width - 1 else _shifted(entries, long_rows, positions, width)
    problems |= dict.fromkeys([*suspect, *long_rows.keys() & problems.keys()], _SURPLUS)
    log.info(f"Reading {path}: " + ", ".join(f"{role} from '{name}'" for role, name in headings.items()) + ".")
    if problems:
        shown = [f"{path}, row {number}: {problems[number]}." for number in sorted(problems)[:_PROBLEMS_SHOWN]]
        more = [f"And {len(problems) - _PROBLEMS_SHOWN:,} more rows."] if len(problems) > _PROBLEMS_SHOWN else []
        raise CzslError("\n".join(shown + more))
    if long_rows:
        log.warning(
            f"{path}, row {first_few([*long_rows])}: the cells beyond the header are taken for more text of "
            f"'{header.cells[width - 1].strip()}', which is not used. If the separator is in a label, quote the label."
        )
    if junk:
        log.info(f"Passed over rows that name hidden or system files: {first_few(junk)}.")
    if not entries:
        raise CzslError(f"{path} has a header but no rows. Add a row for each image.")
    unsplit = [entry.row for entry in entries if entry.split is None]
    if 0 < len(unsplit) < len(entries):
        raise CzslError(
            f"{path} gives no split in row {first_few(unsplit)}. Fill it in, or add split.remake=true for a new split."
        )
    return entries


def _shifted(
    entries: Sequence[Entry], long_rows: Mapping[int, list[str]], positions: Mapping[str, int], width: int
) -> set[int]:
    """The long rows in which a separator seems to have pushed a label along: other rows know only a later cell."""
    shifted = set()
    for side, role in enumerate(("attribute", "object")):
        if positions.get("split", -1) < positions[role]:  # a split further right would be out of place, and tell
            known = {entry.pair[side] for entry in entries if entry.row not in long_rows}
            for number, cells in long_rows.items():
                label, *later = map(as_label, cells[positions[role] :][: len(cells) - width + 1])
                if label not in known and not known.isdisjoint(later):
                    shifted.add(number)
    return shifted


def _cell(cells: list[str], column: int) -> str:
    return without_invisibles(cells[column]).strip().strip("\x1a") if column < len(cells) else ""


def _is_junk_path(path: str) -> bool:
    name = path.replace("\\", "/").rpartition("/")[2]
    return is_junk(name) or "__MACOSX" in path


def _entry(values: Mapping[str, str], number: int, paths: ImagePaths) -> Entry:
    for role in REQUIRED:
        if not values[role].strip("_ "):
            beside = "" if role == "image" else f" for the image '{values['image'][:80]}'"
            raise _BadRow(f"the {role} is empty{beside}. Fill it in, or remove the row")
        if values[role] == DATE_CELL:
            raise _BadRow(f"the {role} is stored as a date or time. Format the column as text and type it again")
        if values[role] in _DITTO_MARKS:
            raise _BadRow(f"the {role} is a ditto mark. Write the value out")
        if values[role].lower() in _FORMULA_ERRORS:
            raise _BadRow(f"the {role} is the formula error {values[role]}. Mend the formula")
        if role != "image" and len(values[role]) > MAX_LABEL_LENGTH:
            raise _BadRow(f"the {role} is over the limit of {MAX_LABEL_LENGTH} characters. Check the columns")
    files = paths.find(values["image"])
    if len(files) > 1:
        names = " and ".join(map(os.path.basename, files))
        raise _BadRow(f"the image '{values['image']}' fits {names}. Add its suffix, or keep one of the files")
    return Entry.of(files[0], values["attribute"], values["object"], row=number)


def _assign_splits(entries: Sequence[Entry], splits: Sequence[str]) -> dict[int, str]:
    """Returns the problems, by row."""
    problems, fix = {}, "Use train, val or test, or add split.remake=true for a new split"
    for entry, split in zip(entries, splits, strict=True):
        entry.split = SPLIT_SPELLINGS.get(split)
        if split and entry.split is None:
            problems[entry.row or 0] = f"the split is '{split[:40]}'. {fix}"
    return problems


class SplitColumns:
    """Keeps the values of each column that could be the split. A table sorted by split shows that only at its end."""

    def __init__(self, header: Header, positions: Mapping[str, int], source: str) -> None:
        self.headings, self.named, self.source = header.cells, positions.get("split"), source
        unused = [column for column in range(len(header.cells)) if column not in positions.values()]
        self.values: dict[int, list[str]] = {column: [] for column in (unused if self.named is None else [self.named])}
        self.counts: dict[int, Counter[str]] = {column: Counter() for column in self.values}

    def add(self, cells: Sequence[str]) -> None:
        for column in list(self.values):
            value = as_label(cells[column]).strip("_\x1a") if column < len(cells) else ""
            self.values[column].append(value)
            self.counts[column][value] += 1
            if len(self.counts[column]) > _MOST_VALUES and column != self.named:
                del self.values[column]

    def choose(self) -> int | None:
        if self.named is not None:
            return self.named
        likely = [column for column in self.counts if heading_key(self.headings[column]) in _LIKELY_HEADINGS]
        found = [column for column in self.values if self._holds_splits(column, column in likely)]
        found = [column for column in found if column in likely] or found
        if len(found) > 1:
            rivals = " and ".join(f"'{self.headings[column].strip()}' (column {column + 1})" for column in found)
            raise CzslError(
                f"{self.source}: {rivals} could each be the split. Choose with table.columns.split=HEADING."
            )
        if found:
            return found[0]
        for column in likely:
            if any(self.counts[column]):
                heading = self.headings[column].strip()
                log.warning(f"{self.source}: '{heading}' does not hold train, val and test, so it is not the split.")
        return None

    def _holds_splits(self, column: int, is_likely: bool) -> bool:
        counts = self.counts[column]
        hinted = splits_hinted(counts)
        if "train" in hinted and len(hinted) > 1:  # `train` alone may be a vehicle
            return True
        return is_likely and 2 * sum(counts[spelling] for spelling in SPLIT_SPELLINGS) > counts.total() - counts[""]
