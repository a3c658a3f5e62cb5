"""Finding, hashing and decoding image files."""

import hashlib
import io
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from czsl.data.limits import MAX_ASPECT_RATIO, MAX_PIXELS
from czsl.errors import CzslError, brief

# HEIC is listed although Pillow needs a plug-in for it, so that such photos are reported instead of overlooked.
IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
_JUNK = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir"})

T = TypeVar("T")


class BadImage(CzslError):
    cause = ""  # set after construction: a loader process rebuilds errors from the message alone

    @classmethod
    def because(cls, file: object, cause: str) -> "BadImage":
        error = cls(f"Cannot read the image {file}: {cause}. Replace or remove it.")
        error.cause = cause
        return error


def load_image(source: str | Path | Image.Image) -> Image.Image:
    """RGB as a person sees it: upright, transparency on white, 16 bits scaled to 8."""
    if isinstance(source, Image.Image):
        with _blaming(getattr(source, "filename", "") or "in memory"):
            return _as_seen(source)
    with _blaming(source), Image.open(source) as image:
        return _as_seen(image)


def verify_image(file: str) -> None:
    """Raises BadImage where `load_image` would."""
    with _blaming(file), Image.open(file) as image:
        _check_size(image)
        image.draft(None, (1, 1))  # a JPEG is still read to its end, but at an eighth of its size
        _as_seen(image)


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


def is_junk(name: str) -> bool:
    """What file browsers and archivers leave behind."""
    return name.startswith(".") or name.lower() in _JUNK


def find_images(folder: str | Path) -> Iterator[Path]:
    """Every image below `folder`, sorted by path. Links to folders are followed, but not in a circle."""
    return _walk(Path(folder), frozenset())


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
        elif os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES:
            yield folder / name


@contextmanager
def _blaming(file: object) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise BadImage.because(file, "it is missing") from error
    except UnidentifiedImageError as error:
        raise BadImage.because(file, "it is not an image in a known format") from error
    except Image.DecompressionBombError as error:
        raise BadImage.because(file, f"it has more than the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # Pillow's decoders raise nearly anything on damaged bytes
        raise BadImage.because(file, getattr(error, "strerror", None) or brief(error)) from error


def _check_size(image: Image.Image) -> None:
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is more than the limit of {MAX_PIXELS:,} pixels")
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise ValueError(f"{width} x {height} is thinner than the limit of {MAX_ASPECT_RATIO:,} to 1")


def _as_seen(image: Image.Image) -> Image.Image:
    _check_size(image)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        # Inks have no colour without their profile: the plain conversion is visibly too bright.
        inks = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
        if inks.profile.xcolor_space.strip() == "CMYK":
            return ImageCms.buildTransform(inks, ImageCms.createProfile("sRGB"), "CMYK", "RGB").apply(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit photo white."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    # 32-bit modes do not say what white is, so it is the smallest usual scale that holds the values.
    scales = {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (65535,))
    white = next((scale for scale in scales if values.max() <= scale), values.max())
    grey = np.clip(np.rint(values * (255 / white)), 0, 255).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)
