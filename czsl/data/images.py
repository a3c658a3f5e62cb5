"""Finding, hashing and decoding image files."""

import hashlib
import io
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from PIL import Image, PngImagePlugin, UnidentifiedImageError
from pillow_heif import register_heif_opener

from czsl.data.appearance import as_seen, has_other_colours
from czsl.data.jpeg import with_end_marker
from czsl.data.limits import MAX_ASPECT_RATIO, MAX_PIXELS
from czsl.errors import CzslError, brief, first_few

log = logging.getLogger(__name__)

_HEIC = (".heic", ".heif", ".hif")
_JPEG = (".jfif", ".jpe", ".jpeg", ".jpg", ".mpo")
IMAGE_SUFFIXES = frozenset({".avif", ".bmp", ".gif", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp", *_JPEG, *_HEIC})
_SYSTEM_NAMES = frozenset({".ds_store", "__macosx", "thumbs.db", "desktop.ini", "@eadir"})
SMALLEST_DRAFT = 512  # pixels. A JPEG whose shorter side is under twice this is always decoded in full.
MAX_PNG_METADATA = 2**28  # bytes, unpacked

register_heif_opener()
# Pillow warns from 89 million pixels on. Its limit is global, and a warning filter would not be thread-safe.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
# It also refuses a PNG with 1 MB of text or colour profile, which editors do write.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, MAX_PNG_METADATA)
PngImagePlugin.MAX_TEXT_MEMORY = max(PngImagePlugin.MAX_TEXT_MEMORY, MAX_PNG_METADATA)

T = TypeVar("T")


class BadImage(CzslError):
    cause = ""  # set after construction: an error sent between processes is rebuilt from its message

    @classmethod
    def because(cls, file: object, cause: str, fix: str = "Replace or remove it.") -> "BadImage":
        error = cls(f"Cannot read the image {file}: {cause}. {fix}".rstrip())
        error.cause = cause
        return error


def load_image(
    source: str | Path | bytes | Image.Image, side: int | None = None, digest: bytes | None = None
) -> Image.Image:
    """An RGB image as a person sees it: upright, in sRGB, transparency on white, 16 bits scaled to 8.

    Args:
        source: a file in any of Pillow's formats or HEIC, whatever its suffix; such a file's content; or a PIL image.
        side: the pixels to which the caller will shrink the shorter side. A large JPEG is then decoded smaller.
        digest: the `pixel_digest` that the file's content must still have.

    Raises:
        BadImage: with the file's name and the cause.
    """
    if isinstance(source, Image.Image):
        name = getattr(source, "filename", "")
        with _blaming(name or "in memory"):
            _check_size(source)
            return as_seen(source, name or "An image in memory")
    if isinstance(source, bytes):
        content, source = source, "in memory"
    else:
        with _blaming(source):
            content = Path(source).read_bytes()
    if digest is not None and pixel_digest(content) != digest:
        raise BadImage.because(source, "it has changed since this run began", "Start again once it stays as it is.")
    return _decode(content, str(source), side and max(2 * side, SMALLEST_DRAFT))


def verify_image(file: str) -> None:
    """Raises BadImage where `load_image` would."""
    with _blaming(file):
        content = Path(file).read_bytes()
    _decode(content, file, 1)  # a JPEG is still read to its end, but at an eighth of its size


def _decode(content: bytes, name: str, least_side: int | None) -> Image.Image:
    def decoded(whole: bytes) -> Image.Image:
        with Image.open(io.BytesIO(whole)) as image:
            _check_size(image)
            if least_side and image.format != "HEIF":  # whose draft is its thumbnail
                image.draft(None, (least_side, least_side))
            return as_seen(image, name)

    with _blaming(name):
        try:
            return decoded(content)
        except OSError:
            if completed := with_end_marker(content):
                return decoded(completed)
            raise


def pixel_digest(content: bytes) -> bytes:
    """The 16 bytes by which the token cache knows an image file's content.

    It is the file's digest, unless a colour profile changes the pixels: a cache may hold tokens of unconverted ones.
    """
    digest = hashlib.sha256(content).digest()[:16]
    with suppress(Exception), Image.open(io.BytesIO(content)) as image:  # decoding a bad image will name its cause
        if has_other_colours(image):
            return hashlib.sha256(digest + b"in sRGB").digest()[:16]
    return digest


def file_pixel_digest(file: str) -> bytes:
    with _blaming(file):
        return pixel_digest(Path(file).read_bytes())


def file_digest(file: str) -> bytes:
    with _blaming(file), open(file, "rb") as content:
        return hashlib.file_digest(content, "sha256").digest()[:16]


def file_digests(files: Sequence[str]) -> list[bytes]:
    """A 16-byte hash of each file's content."""
    return list(map_threaded(file_digest, files))


def map_threaded(work: Callable[[str], T], files: Sequence[str]) -> Iterator[T]:
    """In order. Files go to the threads in small groups, as a future per file costs more than a `stat`."""
    groups = (files[start : start + 64] for start in range(0, len(files), 64))
    pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
    try:
        for results in pool.map(lambda group: [work(file) for file in group], groups):
            yield from results
    finally:
        pool.shutdown(cancel_futures=True)  # or Ctrl-C would wait for every file


def is_system_name(name: str) -> bool:
    """What file browsers and archivers leave behind."""
    return name.startswith("._") or name.lower() in _SYSTEM_NAMES


def is_junk(name: str) -> bool:
    return name.startswith(".") or is_system_name(name)


def is_image_name(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES


def find_images(folder: str | Path, quiet: bool = False) -> Iterator[Path]:
    """Every image below `folder`, sorted by path. Links to folders are followed, but not in a circle."""
    others: Counter[str] = Counter()
    for file in _walk(Path(folder), frozenset()):
        if is_image_name(file.name):
            yield file
        else:
            others[file.suffix.lower()] += 1
    if others and not quiet:
        kinds = [f"{count:,} {repr(suffix) if suffix else 'without one'}" for suffix, count in others.most_common()]
        log.warning(
            f"Passed over files in {folder} that have no image suffix ({others.total():,}): {first_few(kinds, 10)}. "
            "Rename or convert any that are images."
        )


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:
        return
    try:
        with os.scandir(folder) as listing:
            entries = sorted((entry.name, entry.is_dir()) for entry in listing if not is_junk(entry.name))
    except OSError as error:
        raise CzslError(f"Cannot list {folder}: {error.strerror}. Check the path and its permissions.") from error
    for name, is_folder in entries:
        if is_folder:
            yield from _walk(folder / name, above | {real})
        else:
            yield folder / name


@contextmanager
def _blaming(file: str | Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise BadImage.because(file, "it is missing") from error
    except IsADirectoryError as error:
        raise BadImage.because(file, "it is a folder", "Give the image files in it instead.") from error
    except Image.DecompressionBombError as error:
        raise BadImage.because(file, f"it has more than the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # Pillow's decoders raise nearly anything on damaged bytes
        if isinstance(error, UnidentifiedImageError):
            raise BadImage.because(file, "it is not an image in a known format") from error
        raise BadImage.because(file, getattr(error, "strerror", None) or brief(error)) from error


def _check_size(image: Image.Image) -> None:
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is more than the limit of {MAX_PIXELS:,} pixels")
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise ValueError(f"{width} x {height} is thinner than the limit of {MAX_ASPECT_RATIO:,} to 1")
