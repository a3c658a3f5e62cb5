"""Where results go, and names made safe for a terminal or a spreadsheet."""

import os
import re
import sys

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_NOT_TEXT = re.compile(
    rf"\s*[=+\-@'].*|[$(.]?\d[\d\s.,:/%)-]*(e[+-]?\d+|[ap]m)?|\d+[ /-]?{_MONTH}[ /-]?\d*|{_MONTH}[ /-]?\d+|true|false",
    re.IGNORECASE | re.DOTALL,
)
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(name: str) -> str:
    """Spells out control characters, and the bytes of a file name that is not UTF-8."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], name)


def as_cell(name: str) -> str:
    """Adds an apostrophe where a spreadsheet would not keep the text. Removing one leading apostrophe undoes it."""
    name = printable(name)
    return f"'{name}" if _NOT_TEXT.fullmatch(name) else name


def show(text: str) -> None:
    """Prints, spelling out what the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # as after `| head`: the files are still wanted
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
