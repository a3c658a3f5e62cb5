"""From what a table says of an image, a path or an id, to its file."""

import os
import unicodedata
from collections import defaultdict
from contextlib import suppress
from functools import cache

from czsl.data.images import is_image_name


class ImagePaths:
    def __init__(self, base: str) -> None:
        self.base = base
        self._ids_in = cache(_ids_in)

    def find(self, written: str) -> list[str]:
        """Where the image is, or else where it should be. Several files if an id fits them all."""
        path = os.path.expanduser(written.strip('"').replace("\\", "/"))  # Windows's "Copy as path" adds the quotes
        if not path.isascii():  # macOS stores an accent apart from its letter, and most programs do not
            spellings = (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))
            path = next((spelling for spelling in spellings if os.path.exists(os.path.join(self.base, spelling))), path)
        file = os.path.join(self.base, path)
        # After a link, `..` is not the folder that the text suggests.
        file = os.path.realpath(file) if ".." in path else os.path.normpath(file)
        if is_image_name(file) or os.path.isfile(file):
            return [file]
        folder, name = os.path.split(file)
        return self._ids_in(folder).get(unicodedata.normalize("NFC", name), [file])


def _ids_in(folder: str) -> dict[str, list[str]]:
    """Name without its suffix -> the images that have it."""
    files = defaultdict(list)
    with suppress(OSError, ValueError):  # its images are then reported as missing
        for name in sorted(filter(is_image_name, os.listdir(folder))):
            files[unicodedata.normalize("NFC", os.path.splitext(name)[0])].append(os.path.join(folder, name))
    return files
