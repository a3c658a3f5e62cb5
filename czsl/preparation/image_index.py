"""From what a table says of an image (a path, an id or a web address) to its file."""

import os
import re
import unicodedata
from collections import defaultdict
from contextlib import suppress
from functools import cache
from urllib.parse import unquote

from czsl.data.images import is_image_name, is_junk
from czsl.data.layout import METADATA
from czsl.utils.errors import first_few

_ELSEWHERE = re.compile(r"[a-z][a-z0-9+.-]*:/|/", re.IGNORECASE)  # a scheme, a drive or a root
_BETWEEN_IMAGES = re.compile(r"\s*[;,|\r\n]\s*|(?<=\.\w{3})\s+|(?<=\.\w{4})\s+")


class AmbiguousImage(Exception):
    """Several files fit a cell, or one file fits several. The message names them, and the fix."""


class ImageIndex:
    """Finds images under the folder `base`, which is listed once, and only if a path does not exist as written.

    Such a cell gets the file whose path ends most like it, ignoring case. An id lacks only the file's suffix.
    """

    def __init__(self, base: str) -> None:
        self.base = os.path.abspath(base)
        self._ids_in = cache(_ids_in)
        self._endings = cache(_endings)
        self._claims: dict[str, tuple[list[str], str]] = {}  # file -> the first cell that it fitted in part

    def find(self, cell: str) -> list[str]:
        """The file of each image that `cell` names. For one that is not found, where it should be."""
        if os.path.isfile(file := self._as_written(cell)):
            return [file]
        parts = [part for text in _BETWEEN_IMAGES.split(cell) if (part := text.strip("[]'\" "))]
        if len(parts) > 1:
            files = [self._find_one(part) for part in parts]
            if all(files) or sum(is_image_name(part.partition("?")[0]) for part in parts) > 1:
                return [file or self._as_written(part) for file, part in zip(files, parts, strict=True)]
        return [self._find_one(parts[0] if len(parts) == 1 and cell.startswith(("['", '["')) else cell) or file]

    def _as_written(self, cell: str) -> str:
        path = os.path.expanduser(_slashed(cell))
        if not path.isascii():  # macOS stores an accent apart from its letter, and most programs do not
            spellings = (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))
            path = next((spelling for spelling in spellings if os.path.exists(os.path.join(self.base, spelling))), path)
        file = os.path.join(self.base, path)
        # After a link, `..` is not the folder that the text suggests.
        return os.path.realpath(file) if ".." in path else os.path.normpath(file)

    def _find_one(self, cell: str) -> str | None:
        if os.path.isfile(file := self._as_written(cell)):
            return file
        folder, name = os.path.split(file)
        found = self._ids_in(folder).get(unicodedata.normalize("NFC", name))
        path = _slashed(cell)
        # A file that is missing from a folder of this computer is missing, whatever has its name elsewhere.
        is_foreign = bool(_ELSEWHERE.match(path)) and (folder == os.sep or not os.path.isdir(folder))
        if path.startswith(self.base + "/"):
            path = path.removeprefix(self.base)
            is_foreign = False
        address = unquote(re.split(r"[?#&]", re.split(r"[?&]d=", path)[-1])[0])  # Label Studio has its path in ?d=
        for reading in dict.fromkeys([path, address]):
            found = found or self._longest_fit(reading, cell, is_foreign)
        if found and len(found) > 1:
            names = [os.path.relpath(file, self.base) for file in found[:5]]
            raise AmbiguousImage(
                f"the image '{cell}' fits {' and '.join(names) if len(found) == 2 else first_few(names)}. "
                "Write more of its path, with the suffix, or keep one of the files"
            )
        return found[0] if found else None

    def _longest_fit(self, path: str, cell: str, is_foreign: bool) -> list[str]:
        parts = _folded(path)
        endings = self._endings(self.base)
        for start in range(len(parts)):
            ending = "/".join(parts[start:])
            if whole := endings.get(f"/{ending}"):
                found = whole
            elif start == 0 or is_foreign:  # otherwise a missing red/1.jpg would be taken for blue/1.jpg
                found = endings.get(ending, [])
            else:
                continue
            if start and len(found) == 1:
                first_parts, first_cell = self._claims.setdefault(found[0], (parts, cell))
                if first_parts != parts:
                    raise AmbiguousImage(
                        f"the images '{first_cell}' and '{cell}' both fit {found[0]}. Correct the path of one"
                    )
            if found:
                return found
        return []


def _slashed(cell: str) -> str:
    return cell.strip('"').replace("\\", "/")  # Windows's "Copy as path" adds the quotes


def _folded(path: str) -> list[str]:
    return [part for part in unicodedata.normalize("NFC", path.casefold()).split("/") if part not in ("", ".")]


def _ids_in(folder: str) -> dict[str, list[str]]:
    """Name without its suffix -> the images that have it."""
    files = defaultdict(list)
    with suppress(OSError, ValueError):  # its images are then reported as missing
        for name in sorted(filter(is_image_name, os.listdir(folder))):
            files[unicodedata.normalize("NFC", os.path.splitext(name)[0])].append(os.path.join(folder, name))
    return files


def _endings(base: str) -> dict[str, list[str]]:
    """Each ending of an image's path, with and without its suffix -> the images. A whole path starts with a slash."""
    endings = defaultdict(list)
    visited = set()
    for folder, subfolders, names in os.walk(base, followlinks=True):
        real = os.path.realpath(folder)
        if real in visited or (METADATA in names and folder != base):  # a prepared dataset holds a copy of each image
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not is_junk(name))
        above = _folded(os.path.relpath(folder, base))
        prefixes = ["".join(f"{part}/" for part in above[start:]) for start in range(len(above) + 1)]
        prefixes[0] = f"/{prefixes[0]}"
        for name in sorted(name for name in names if is_image_name(name) and not is_junk(name)):
            file = os.path.join(folder, name)
            (folded,) = _folded(name)
            for prefix in prefixes:
                endings[prefix + folded].append(file)
                endings[prefix + os.path.splitext(folded)[0]].append(file)
    return endings
