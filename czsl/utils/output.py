"""Tables, and names made safe for a terminal or a spreadsheet."""

import csv
import io
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import chain

from tabulate import tabulate

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
# East Asian editions also take the full-width signs for the start of a formula.
_NOT_TEXT = re.compile(
    r"\s*[=+\-@'\uff1d\uff0b\uff0d\uff20].*|"
    rf"[$(.]?\d[\d\s.,:/%)-]*(e[+-]?\d+|[ap]m)?|\d+[ /-]?{_MONTH}[ /-]?\d*|{_MONTH}[ /-]?\d+|true|false",
    re.IGNORECASE | re.DOTALL,
)
_LEFT_TO_RIGHT = "\u200e"  # an invisible mark
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(name: str) -> str:
    """Spells out control characters, and the bytes of a file name that is not UTF-8."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], name)


def as_cell(name: str) -> str:
    """Adds an apostrophe where a spreadsheet would not keep the text. Removing one leading apostrophe undoes it."""
    name = printable(name)
    return f"'{name}" if _NOT_TEXT.fullmatch(name) else name


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A CSV file's content, in which text stays text for a spreadsheet."""
    text = io.StringIO()
    cells = ([as_cell(value) if isinstance(value, str) else value for value in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(chain([header], cells))
    content = text.getvalue()
    return content if content.isascii() else f"\ufeff{content}"  # without that mark, Excel reads a local code page


def isolated(name: str) -> str:
    """Keeps an Arabic or Hebrew name from turning the text around it, such as an arrow to another name, around."""
    if any(unicodedata.bidirectional(character) in ("R", "AL") for character in name):
        return f"{_LEFT_TO_RIGHT}{name}{_LEFT_TO_RIGHT}"
    return name


def as_table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1, style: str = "plain") -> str:
    """Cells stay as they are written: 1.10 is no number here. `style` is "plain", or "pipe" for Markdown."""
    sides = ["left" if column < text_columns else "right" for column in range(len(header))]
    return tabulate(rows, header, style, disable_numparse=True, colalign=sides)


def show(text: str) -> None:
    """Prints, spelling out what the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # as after `| head`: the files are still wanted
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
