"""The images that a user names with `images=`. Nothing here imports torch."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from czsl.data.images import IMAGE_SUFFIXES, find_images
from czsl.utils.errors import CzslError


@dataclass(frozen=True)
class ImageFiles:
    """One file, or the images below a folder. Walked anew for each use, so that no list of them is held."""

    path: Path
    count: int
    is_ascii: bool

    @classmethod
    def at(cls, path: Path) -> "ImageFiles":
        if not path.exists():
            raise CzslError(f"There is no file or folder at {path}. Check images=.")
        unmeasured, count, is_ascii = cls(path, 0, True), 0, True
        for file in find_images(path) if path.is_dir() else [path]:
            count, is_ascii = count + 1, is_ascii and unmeasured.name_of(file).isascii()
        if not count:
            raise CzslError(f"{path} holds no image. Give a folder with any of: {' '.join(sorted(IMAGE_SUFFIXES))}")
        return cls(path, count, is_ascii)

    def __iter__(self) -> Iterator[Path]:
        return find_images(self.path, quiet=True) if self.path.is_dir() else iter([self.path])

    def name_of(self, file: Path) -> str:
        return file.name if file == self.path else file.relative_to(self.path).as_posix()
