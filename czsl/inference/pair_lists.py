"""A user's file of pairs: a pair a line, or a table with columns for the attribute and the object."""

from collections.abc import Set
from pathlib import Path

from czsl.data.pair_files import Pair, is_comment, read_pairs
from czsl.preparation.config import TableSettings
from czsl.preparation.sheets import open_sheet
from czsl.utils.errors import CzslError

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")


def read_pair_list(path: Path, attributes: Set[str], objects: Set[str]) -> list[Pair]:
    """As the file spells them. `attributes` and `objects` are the known names, after `as_label`."""
    if path.suffix.lower() in TABLE_SUFFIXES and path.is_file() and path.stat().st_size:
        with open_sheet(path, TableSettings()) as (header, rows):
            columns = header.matches["attribute"], header.matches["object"]
            if all(len(found) == 1 for found in columns):
                (attribute,), (obj,) = columns
                filled = (row for row in rows if "".join(row[1]).strip() and row[1] != header.cells)
                names = attributes | objects
                listed = (
                    row for row in filled if not is_comment(row[1][0], names) or _is_numbered(row[1], attribute, obj)
                )
                return [_pair(path, *row, attribute, obj) for row in listed]
        if path.suffix.lower() == ".xlsx":
            raise CzslError(f"{path} needs a header row with one column called attribute and one called object.")
    return read_pairs(path, attributes, objects, titles=False)


def _is_numbered(cells: list[str], *columns: int) -> bool:
    """A first cell such as #1 is the row's number if a pair stands beside it."""
    return 0 not in columns and any(cell.strip() for column, cell in enumerate(cells) if column in columns)


def _pair(path: Path, number: int, cells: list[str], *columns: int) -> Pair:
    attribute, obj = (cells[column].strip() if column < len(cells) else "" for column in columns)
    if not (attribute and obj):
        raise CzslError(f"{path}, row {number} lacks its {'object' if attribute else 'attribute'}. Fill or remove it.")
    return attribute, obj
