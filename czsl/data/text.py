"""Text as people save and type it: encodings, and the many spellings of one label or split."""

import codecs
import logging
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import TextIO

from czsl.errors import CzslError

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


def without_invisibles(text: str) -> str:
    return text if text.isascii() else text.translate(_INVISIBLE)


@lru_cache(maxsize=1 << 16)
def as_label(text: str) -> str:
    """The one spelling of a label, as the field's files want it: ` Casual  Shoes` -> `casual_shoes`."""
    text = _OTHER_WIDTHS.sub(lambda run: unicodedata.normalize("NFKC", run[0]), without_invisibles(text))
    return "_".join(unicodedata.normalize("NFC", text.lower()).replace("_", " ").split())


def splits_hinted(labels: Iterable[str]) -> set[str]:
    """The splits that `labels` seem to name, counting names too vague to accept, such as `eval` and `test2`."""
    return {SPLIT_SPELLINGS.get(found[1], found[1]) for found in map(_SPLIT_LIKE.fullmatch, labels) if found}


def unicode_encoding(head: bytes) -> str:
    """The Unicode encoding that the first bytes of a file point to."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 8 > min(even, odd):  # without a mark, UTF-16 shows in its zero bytes
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8-sig"


def open_text(path: Path, encoding: str | None = None) -> TextIO:
    """Opens a Unicode or Windows-1252 file. Line endings are left as they are, as `csv` wants them."""
    try:
        with path.open("rb") as file:
            head = file.read(4096)
        guess = unicode_encoding(head)
        is_marked = guess != "utf-8-sig" or head.startswith(codecs.BOM_UTF8)
        choices = [encoding] if encoding else [guess] if is_marked else [guess, "cp1252"]
        for choice in choices:
            if _is_text(path, choice):
                if choice != choices[0]:
                    log.warning(f"{path} is not Unicode, so it is read as Windows-1252. Check its accented names.")
                return path.open(encoding=choice, newline="")
    except OSError as error:
        raise CzslError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from error
    except LookupError as error:
        raise CzslError(f"There is no encoding called '{encoding}'. Use a name such as cp1251 or gbk.") from error
    raise CzslError(f"{path} is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. Save it again as UTF-8.")


def _is_text(path: Path, encoding: str) -> bool:
    try:
        with path.open(encoding=encoding, newline="") as file:
            return not any("\0" in block for block in iter(lambda: file.read(1 << 20), ""))
    except UnicodeError:
        return False
