"""The header and the rows of a CSV file, a JSON Lines file or a workbook, as text."""

import csv
import json
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import date, time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any, TextIO, cast

from czsl.data.images import is_image_name
from czsl.data.limits import check_rows
from czsl.data.text import as_label, open_text
from czsl.preparation.config import Columns, TableSettings
from czsl.utils.errors import CzslError, brief, first_few

ROWS_SEARCHED = 100
REQUIRED = ("image", "attribute", "object")

# Nearest first, so that `attribute` wins over a `colour` column beside it.
_SYNONYMS = {
    "image": (
        "image",
        "imagepath imagefile imagefilename imgpath filepath path",
        "images img imagename file filename photo picture",
    ),
    "attribute": ("attribute", "attr attributes attributename", "state adjective", "colour color material"),
    "object": ("object", "obj objects objectname", "noun", "category class item article articletype product type"),
    "split": ("split",),  # under any other heading, the values decide
}
Rows = Iterator[tuple[int, list[str]]]  # each with its number

DATE_CELL = "\0date"  # stands for a cell that a spreadsheet holds as a date; no text file can hold it
# Also below a comment or in an array, so that such a file is refused as JSON and not as CSV.
_JSON_OBJECT = re.compile(r'\s*((#|//|```)[^\r\n]*)?[\s\[]*\{\s*"')
_MERGED_RANGE = re.compile(rb"""<(?:\w+:)?mergeCell\s[^>]*?ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
# A part of a format for whole numbers: a digit's place, quoted text, an escaped character, or a plain sign.
_FORMAT_PART = re.compile(r'([0#])|"([^"]*)"|\\(.)|([-+ ()])')
_DELIMITERS = ",;\t|"
_LONGEST_LINE = 1 << 20


@dataclass(frozen=True)
class Header:
    """A table's row of headings, and the columns that could be the image, attribute, object and split."""

    row: int
    cells: Sequence[str]
    matches: dict[str, list[int]]  # role -> the columns that could have it

    @property
    def roles_found(self) -> int:
        return sum(bool(found) for role, found in self.matches.items() if role != "split")

    def positions(self, columns: Columns, source: str) -> dict[str, int]:
        """Role -> its column. Raises where one is lacking or in doubt."""
        headings = first_few([f"'{cell.strip()[:40]}'" for cell in self.cells if cell.strip()], 12)
        lacking = [r for r, found in self.matches.items() if not found and (r != "split" or columns.split)]
        if lacking:
            keys = " ".join(dict.fromkeys(f"table.columns.{role.split()[0]}=HEADING" for role in lacking))
            raise CzslError(
                f"{source} has no column for the {' or the '.join(lacking)}: row {self.row} holds {headings}. "
                f"Add a header row (image, attribute, object), or name the columns with {keys}."
            )
        for role, found in self.matches.items():
            if len(found) > 1:
                rivals = " and ".join(f"'{self.cells[column].strip()}' (column {column + 1})" for column in found)
                both = " To learn both, give a list: 'table.columns.attribute=[ONE,OTHER]'." * (role == "attribute")
                raise CzslError(
                    f"{source}, row {self.row}: {rivals} could each be the {role}. "
                    f"Rename one, or choose with table.columns.{role.split()[0]}=HEADING.{both}"
                )
        positions = {role: found[0] for role, found in self.matches.items() if found}
        if len(set(positions.values())) < len(positions) or len(set(columns.kinds)) < len(columns.kinds):
            raise CzslError(f"table.columns gives one column of {source} two roles. Choose from {headings}.")
        return positions


def find_header(rows: Iterable[tuple[int, Sequence[str]]], columns: Columns) -> Header | None:
    """The first of the rows that look most like a header; None if all are empty."""
    headers = [Header(number, cells, _match(cells, columns)) for number, cells in rows if any(map(str.strip, cells))]
    return best_header(headers)


def best_header(headers: Iterable[Header | None]) -> Header | None:
    """The one with most of the required columns, and of those the topmost."""

    def likeness(header: Header) -> tuple[int, bool, int]:
        return header.roles_found, len(header.cells) >= len(REQUIRED), -header.row

    return max(filter(None, headers), key=likeness, default=None)


def _match(cells: Sequence[str], columns: Columns) -> dict[str, list[int]]:
    keys = [heading_key(cell) for cell in cells]
    chosen = {role: heading_key(heading) for role, heading in columns.headings.items() if heading is not None}
    matches = {}
    for role in columns.headings:
        usual = (set(tier.split()) - set(chosen.values()) for tier in _SYNONYMS.get(role, ()))
        tiers = [{chosen[role]}] if role in chosen else usual
        found = ([column for column, key in enumerate(keys) if key in tier] for tier in tiers)
        matches[role] = next(filter(None, found), [])
    return matches


def heading_key(heading: str) -> str:
    """`Image path:` -> `imagepath`"""
    return re.sub(r"[-_.:*#\"']", "", as_label(heading))


@contextmanager
def open_sheet(path: Path, settings: TableSettings) -> Iterator[tuple[Header, Rows]]:
    """The header, and the rows below it."""
    with path.open("rb") as file:
        signature = file.read(4)
    if signature == b"\xd0\xcf\x11\xe0":
        raise CzslError(f"{path} is an old or password-protected Excel file. Save it as plain .xlsx or as CSV.")
    key, form = ("encoding", "a workbook") if signature == b"PK\x03\x04" else ("sheet", "a text file")
    if getattr(settings, key) is not None:
        raise CzslError(f"Remove table.{key}, which would do nothing: {path} is {form}.")
    opener = _open_workbook if signature == b"PK\x03\x04" else _open_text_table
    with opener(path, settings) as (header, rows):
        if header is None:
            raise CzslError(f"{path} is empty. It needs a header (image, attribute, object) and a row for each image.")
        yield header, rows


@contextmanager
def _open_text_table(path: Path, settings: TableSettings) -> Iterator[tuple[Header | None, Rows]]:
    with open_text(path, settings.encoding) as file:
        # Counted first, so that a table past the limit is refused before it fills the memory.
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), start=1):
            check_rows(number, path)
            if len(line) == _LONGEST_LINE:
                raise CzslError(f"{path}, row {number} is over {_LONGEST_LINE:,} characters long. Give a CSV table.")
        file.seek(0)
        head = [line[: csv.field_size_limit()] for line in islice(file, ROWS_SEARCHED)]
        if _JSON_OBJECT.match("".join(head)):
            yield _json_lines(path, file, settings.columns)
            return
        # The delimiter is the one that makes a header; line by line, as a title may hold a stray quote.
        headers = {
            delimiter: find_header(enumerate((_cells([line], delimiter) for line in head), start=1), settings.columns)
            for delimiter in _DELIMITERS
        }
        header = best_header(headers.values())
        delimiter = next(delimiter for delimiter in headers if headers[delimiter] is header)
        file.seek(0)
        yield header, _delimited_rows(path, islice(file, header.row, None), delimiter, header) if header else iter(())


def _json_lines(path: Path, file: TextIO, columns: Columns) -> tuple[Header, Rows]:
    """Each line is a row, and the keys of all lines are the headings."""

    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        file.seek(0)
        for number, line in enumerate(file, start=1):
            try:
                record = json.loads(line.strip("\ufeff\x1a").strip() or "{}", parse_constant=lambda _: None)
            except ValueError:
                record = None
            if not isinstance(record, dict):
                raise CzslError(f"{path}, row {number} is not a JSON object. Write one whole {{...}} on each line.")
            yield number, record

    keys = list(dict.fromkeys(key for _, record in records() for key in record))
    rows = ((number, [_as_text(record.get(key)) for key in keys]) for number, record in records())
    return Header(1, keys, _match(keys, columns)), rows


def _cells(lines: Iterable[str], delimiter: str, strict: bool = False) -> list[str]:
    return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict), [])


def _delimited_rows(path: Path, lines: Iterable[str], delimiter: str, header: Header) -> Rows:
    consumed: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            consumed.append(line)
            yield line

    number = header.row + 1
    try:
        for cells in csv.reader(remembered(), delimiter=delimiter, skipinitialspace=True):
            if len(consumed) > 1 and '"' in consumed[-1] and _are_rows(consumed, delimiter, header):
                raise CzslError(
                    f'{path}, row {number}: a quote (") is closed only in row {number + len(consumed) - 1}, which '
                    'joins those rows into one. Remove both quotes, or write such a cell as "15""".'
                )
            if delimiter in cells and len(cells) < len(header.cells):
                raise CzslError(f'{path}, row {number}: two ditto marks (") join their cells. Write the values out.')
            # An unclosed quote swallows the rows below it. Only strict parsing notices, but that refuses `"a" ,b`.
            if len(consumed) > 1:
                _cells((re.sub(r'" +', '"', line) for line in consumed), delimiter, strict=True)
            consumed.clear()
            yield number, [] if cells == ["```"] else cells  # the end of a table that was pasted from Markdown
            number += 1
    except csv.Error as error:
        raise CzslError(f'{path}, row {number}: a quote (") is never closed. Close or remove it.') from error


def _are_rows(lines: Sequence[str], delimiter: str, header: Header) -> bool:
    """Whether several lines of one record would each be a row, but for a stray quote."""
    last_needed = max((column for role in REQUIRED for column in header.matches.get(role, ())), default=0)
    naming_images = full_width = 0
    for line in lines:
        readings = [cells for cells in (line.split(delimiter), _cells([line], delimiter)) if len(cells) > last_needed]
        images = (cells[column].strip('" \r\n') for cells in readings for column in header.matches["image"])
        naming_images += any(map(is_image_name, images))
        full_width += any(len(cells) == len(header.cells) for cells in readings)
    # File names are the surer sign: a note may hold as many commas as a row, and a row may omit its last cells.
    return (naming_images or full_width) > 1


@contextmanager
def _open_workbook(path: Path, settings: TableSettings) -> Iterator[tuple[Header | None, Rows]]:
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which are not read
        with _blaming_workbook(path):
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        with closing(workbook):
            sheets = {sheet.title: sheet for sheet in workbook.worksheets}
            if settings.sheet is not None and settings.sheet not in sheets:
                raise CzslError(f"{path} has no sheet '{settings.sheet}'. Choose from: {first_few(list(sheets), 20)}.")
            headers = {
                name: find_header(islice(_sheet_rows(path, sheet), ROWS_SEARCHED), settings.columns)
                for name, sheet in sheets.items()
                if settings.sheet in (None, name)
            }
            tables = [name for name, header in headers.items() if header and header.roles_found >= len(REQUIRED)]
            if len(tables) > 1:
                raise CzslError(f"{path} has a table on each of {first_few(tables)}. Choose with table.sheet=NAME.")
            header = best_header(headers.values())
            name = next(name for name in headers if headers[name] is header)
            yield header, islice(_sheet_rows(path, sheets[name]), header.row if header else 0, None)


def _sheet_rows(path: Path, sheet: Any) -> Rows:
    """As the sheet shows them: a merged cell's value stands in every row that it spans."""
    from openpyxl.utils import range_boundaries

    sheet.reset_dimensions()  # some programs record a wrong size, which would cut the table short
    with _blaming_workbook(path):
        last_rows: dict[int, dict[int, int]] = defaultdict(dict)  # a merged cell's first row -> its column -> its last
        with sheet._get_source() as xml:  # openpyxl gives merged cells only with the whole sheet in memory
            for cells_merged in _MERGED_RANGE.findall(xml.read()):
                left, top, _, bottom = cast(tuple[int, int, int, int], range_boundaries(cells_merged.decode()))
                last_rows[top][left - 1] = bottom
        merged: dict[int, tuple[str, int]] = {}  # column -> text and last row
        for number, row in enumerate(sheet.iter_rows(), start=1):
            cells = {column: _as_text(cell.value, cell.number_format) for column, cell in enumerate(row)}
            merged |= {column: (cells.get(column, ""), last) for column, last in last_rows.pop(number, {}).items()}
            cells |= {column: text for column, (text, last) in merged.items() if number <= last}
            yield number, [cells.get(column, "") for column in range(max(cells, default=-1) + 1)]


def _as_text(value: object, number_format: str | None = None) -> str:
    if isinstance(value, date | time | timedelta):
        return DATE_CELL
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    text = f"{value:.15g}" if isinstance(value, float) else str(value)  # 42, not 42.0
    if number_format and not isinstance(value, str) and text.isdigit():
        return _formatted(text, number_format.partition(";")[0])
    return "" if value is None else text


def _formatted(digits: str, number_format: str) -> str:
    """A whole number under a format such as `0000` or `"SKU-"000`. Any other format leaves it as it is."""
    if _FORMAT_PART.sub("", number_format):
        return digits
    parts = _FORMAT_PART.findall(number_format)
    places = sum(bool(place) for place, *_ in parts)
    shown = ""
    for place, *text in reversed(parts):
        if place:
            places -= 1
            taken = digits[-1:] if places else digits  # the leftmost place takes all that are left
            digits = digits.removesuffix(taken)
            shown = (taken or place.strip("#")) + shown
        else:
            shown = "".join(text) + shown
    return shown


@contextmanager
def _blaming_workbook(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise CzslError(
            f"Cannot read {path} as an .xlsx workbook: {brief(error)}. "
            "Save it again as .xlsx or CSV; if it is an archive of images, unpack it first."
        ) from error
