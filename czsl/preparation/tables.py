"""Tables of image, attribute, object and optional split: one file, or one in each split's folder."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from czsl.data.images import find_images, is_image_name, is_junk
from czsl.data.limits import MAX_LABEL_LENGTH, check_rows, check_vocabulary
from czsl.data.text import SPLIT_SPELLINGS, as_label, without_invisibles
from czsl.preparation.config import TableSettings
from czsl.preparation.entries import Entry
from czsl.preparation.image_index import AmbiguousImage, ImageIndex
from czsl.preparation.sheets import DATE_CELL, open_sheet
from czsl.preparation.split_columns import SplitColumns
from czsl.utils.errors import CzslError, first_few

log = logging.getLogger(__name__)

_FORMULA_ERRORS = frozenset({"#div/0!", "#n/a", "#name?", "#null!", "#num!", "#ref!", "#value!"})
_DITTO_MARKS = frozenset({'"', "''", "\u201d", "\u3003"})
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx")
_PROBLEMS_SHOWN = 5
_SURPLUS = "it has more cells than the header. Quote what holds a separator, or add a heading"


class _BadRow(Exception):
    """What is wrong with a row, and the fix."""


def find_tables(source: Path) -> dict[Path, str | None]:
    """The tables of a Hugging Face image folder, each with the split of its folder. Empty if `source` has none."""
    folders = {f: SPLIT_SPELLINGS.get(as_label(f.name)) for f in sorted(source.iterdir()) if f.is_dir()}
    tables = {folder: _table_in(folder, any_name=True) for folder, split in folders.items() if split}
    if not any(tables.values()):
        table = _table_in(source, any_name=False)
        return {table: None} if table else {}
    others = (folder for folder in folders if not tables.get(folder) and not is_junk(folder.name))
    if left_out := [folder.name for folder in others if any(find_images(folder, quiet=True))]:
        raise CzslError(
            f"{source} has a table in the folder of each split, but none covers the images in {first_few(left_out)}. "
            "Give each of train, val and test a metadata.csv, and move other images out."
        )
    return {table: folders[folder] for folder, table in tables.items() if table}


def _table_in(folder: Path, any_name: bool) -> Path | None:
    """With `any_name`, a table that lies among the images need not be called metadata."""
    names = sorted(name for name in os.listdir(folder) if not is_junk(name) and not name.startswith("~$"))
    tables = [name for name in names if name.lower().endswith(_TABLE_SUFFIXES)]
    found = [name for name in tables if Path(name).stem.lower() == "metadata"]
    if not found and any_name and any(map(is_image_name, names)):
        found = tables
    if len(found) > 1:
        raise CzslError(f"{folder} has several tables: {first_few(found)}. Keep one, and call it metadata.")
    return folder / found[0] if found else None


def read_tables(tables: Mapping[Path, str | None], settings: TableSettings, ignore_split: bool = False) -> list[Entry]:
    """The entries of what `find_tables` found. A table in train/ may hold some of its own rows out."""
    entries = []
    for path, split in tables.items():
        own = read_table(path, settings, ignore_split)
        if split and split != "train" and (others := [e.row for e in own if e.split not in (None, split)]):
            raise CzslError(
                f"{path} lies in the folder of {split}, but gives another split in row {first_few(others)}. "
                "Correct it, or move those images."
            )
        for entry in own:
            entry.table = f"{path.parent.name}/{path.name}" if split else ""
            entry.split = None if ignore_split else entry.split or split
        entries += own
    check_vocabulary(len({e.attribute for e in entries}), len({e.obj for e in entries}), next(iter(tables)))
    return entries


def read_table(path: Path, settings: TableSettings, ignore_split: bool = False) -> list[Entry]:
    """An entry for each image that the table names. Either every entry has a split, or none has."""
    index = ImageIndex(str(settings.image_dir or path.parent))
    entries: list[Entry] = []
    problems: dict[int, str] = {}  # by row
    junk: list[int] = []
    unlabelled: list[int] = []
    long_rows: dict[int, list[str]] = {}  # those with more cells than the header
    attributes: set[str] = set()
    objects: set[str] = set()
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
                own = _entries(values, number, index)
                unlabelled += [] if own else [number]
            except (_BadRow, AmbiguousImage) as problem:
                problems[number] = str(problem)
                continue
            for entry in own:
                entries.append(entry)
                splits.add(cells)
                attributes.add(entry.attribute)
                objects.add(entry.obj)
            check_vocabulary(len(attributes), len(objects), path)
    columns, names = ([], []) if ignore_split else splits.read()
    if columns:
        headings["split"] = "' and '".join(header.cells[column].strip() for column in columns)
        problems |= _assign_splits(entries, names)
        positions["split"] = max(columns)
    if entries and not (ignore_split or any(entry.split for entry in entries)):
        _assign_folder_splits(entries)
    cannot_tell = positions.get("split") == width - 1 or settings.columns.kinds  # a blank cell hides a shift
    suspect = long_rows if cannot_tell else _shifted(entries, long_rows, positions)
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
    if unlabelled:
        log.warning(
            f"{path}: left out rows whose attributes are all blank ({len(unlabelled):,}): {first_few(unlabelled)}."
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


def _shifted(entries: Sequence[Entry], long_rows: Mapping[int, list[str]], positions: Mapping[str, int]) -> set[int]:
    """The long rows in which a separator may have cut a label: only long rows have it, or another label follows it."""
    shifted: set[int] = set()
    for side, role in enumerate(("attribute", "object")):
        if positions.get("split", -1) < positions[role]:  # a split further right would be out of place, and tell
            known = {entry.pair[side] for entry in entries if entry.row not in long_rows}
            for number, cells in long_rows.items():
                label, following = map(as_label, cells[positions[role] :][:2])
                if label not in known or following in known:
                    shifted.add(number)
    return shifted


def _cell(cells: list[str], column: int) -> str:
    return without_invisibles(cells[column]).strip().strip("\x1a") if column < len(cells) else ""


def _is_junk_path(path: str) -> bool:
    name = path.replace("\\", "/").rpartition("/")[2]
    return is_junk(name) or "__MACOSX" in path


def _entries(values: Mapping[str, str], number: int, index: ImageIndex) -> list[Entry]:
    """One for each image of a row and each of its attributes. Of several kinds, any may be blank."""
    is_blank = {role: not text.strip("_ ") for role, text in values.items()}
    attributes = [role for role in values if role == "attribute" or (" " in role and not is_blank[role])]
    for role in "image", *attributes, "object":
        if is_blank[role]:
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
    return [
        Entry.of(file, values[role], values["object"], row=number, kind=role.partition(" ")[2])
        for file in index.find(values["image"])
        for role in attributes
    ]


def _assign_splits(entries: Sequence[Entry], splits: Sequence[str]) -> dict[int, str]:
    """Returns the problems, by row."""
    problems = {}
    fix = "Use train, val or test, or add split.remake=true for a new split"
    for entry, split in zip(entries, splits, strict=True):
        entry.split = SPLIT_SPELLINGS.get(split)
        if split and entry.split is None:
            problems[entry.row or 0] = f"the split is '{split[:40]}'. {fix}"
    return problems


def _assign_folder_splits(entries: Sequence[Entry]) -> None:
    """Images that all lie in train/ and its siblings are split already, though their table does not say so."""
    folders = [os.path.dirname(entry.file) for entry in entries]
    base = os.path.commonpath(list(set(folders)))
    splits = {}
    for folder in set(folders):
        names = map(as_label, Path(os.path.relpath(folder, base)).parts)
        splits[folder] = next(filter(None, map(SPLIT_SPELLINGS.get, names)), None)
    found = set(splits.values())
    if "train" in found and len(found - {None}) > 1:  # `train` alone may be an object
        log.info("The table has no split, so the images' folders give it.")
        for entry, folder in zip(entries, folders, strict=True):
            entry.split = splits[folder]
