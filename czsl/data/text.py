"""Text as people save and type it: encodings, and the many spellings of one label or split."""

import logging
import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TextIO

import charset_normalizer

from czsl.data.limits import MAX_TEXT_BYTES
from czsl.utils.errors import CzslError

log = logging.getLogger(__name__)

SPLIT_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SPLIT_LIKE = re.compile(
    rf"({'|'.join(SPLIT_SPELLINGS)}|eval|evaluation|holdout|trainval)([-_]?(set|split|data|images|\d+))?"
)
# Zero-width space, word joiner, byte-order mark, direction marks: pasted in by accident, and never part of a name.
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff\u200e\u200f"))
# Full- and half-width letters, as East Asian keyboards type them. NFKC on all text would also rewrite ² and ℃.
_OTHER_WIDTHS = re.compile("[\uff01-\uffef]+")
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_OTHER_SCRIPT = re.compile(r"[^\x00-\xa0]{4}")  # Cyrillic, Greek or Chinese, when read as Windows-1252
_ASCII_OR_EMPTY = re.compile(r"[\t\n\r -~]|\A\Z")  # whatever the script, the separators are ASCII


def without_invisibles(text: str) -> str:
    """Removes zero-width characters and direction marks."""
    return text if text.isascii() else text.translate(_INVISIBLE)


@lru_cache(maxsize=1 << 16)
def as_label(text: str) -> str:
    """The one spelling of a label, as the field's files want it: ` Casual  Shoes` -> `casual_shoes`."""
    text = _OTHER_WIDTHS.sub(lambda run: unicodedata.normalize("NFKC", run[0]), without_invisibles(text))
    return "_".join(unicodedata.normalize("NFC", text.lower()).replace("_", " ").split())


def as_spelt(text: str) -> str:
    """A label for showing: as it was typed, less stray spaces and invisible characters."""
    return " ".join(unicodedata.normalize("NFC", without_invisibles(text)).split())


def splits_hinted(labels: Iterable[str]) -> set[str]:
    """The splits that `labels` seem to name, counting names too vague to accept, such as `eval` and `test2`."""
    return {SPLIT_SPELLINGS.get(found[1], found[1]) for found in map(_SPLIT_LIKE.fullmatch, labels) if found}


def text_encoding(content: bytes, source: Path) -> str | None:
    """Unicode or Windows-1252. None if `content` is text in neither."""
    # Lists of labels and numbers are not prose, so no reading is refused for looking odd, and valid UTF-8 is UTF-8.
    readings = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf)
    names = [reading.encoding for reading in readings if _ASCII_OR_EMPTY.search(str(reading))]
    encoding = "utf-8-sig" if "utf_8" in names and b"\0" not in content else next(iter(names), None)
    if encoding == "cp1252":
        if _OTHER_SCRIPT.search(content.decode(encoding, errors="replace")):
            return None
        log.warning(f"{source} is not Unicode, so it is read as Windows-1252. Check its accented names.")
    return encoding


def open_text(path: Path, encoding: str | None = None) -> TextIO:
    """Opens a Unicode or Windows-1252 file. Line endings are left as they are, as `csv` wants them."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise CzslError(f"{path} is over the limit of {MAX_TEXT_BYTES:,} bytes for text. Is it the right file?")
        content = path.read_bytes()
        chosen = encoding or text_encoding(content, path)
        with suppress(UnicodeError):
            if chosen and "\0" not in content.decode(chosen):
                return path.open(encoding=chosen, newline="")
    except OSError as error:
        raise CzslError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from error
    except LookupError as error:
        raise CzslError(f"There is no encoding called '{encoding}'. Use a name such as cp1251 or gbk.") from error
    raise CzslError(
        f"{path} is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}, or holds NUL characters. "
        "Save it again as UTF-8, without them. For the table of czsl prepare, table.encoding= names another encoding."
    )
