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

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from czsl.data.limits import MAX_ASPECT_RATIO, MAX_PIXELS
from czsl.errors import CzslError, brief, first_few

log = logging.getLogger(__name__)

_NEEDING_PLUG_IN = (".heic", ".heif")  # listed so that such photos are reported instead of overlooked
_JPEG = (".jfif", ".jpe", ".jpeg", ".jpg", ".mpo")
IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp", *_JPEG, *_NEEDING_PLUG_IN}
)
_SYSTEM_NAMES = frozenset({".ds_store", "__macosx", "thumbs.db", "desktop.ini", "@eadir"})
_ALMOST_BLACK = 1 / 8  # of white
SMALLEST_DRAFT = 512  # pixels. A JPEG whose shorter side is under twice this is always decoded in full.
_warned: set[str] = set()

# Pillow warns from 89 million pixels on. Its limit is global, and a warning filter would not be thread-safe.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

T = TypeVar("T")


class BadImage(CzslError):
    cause = ""  # set after construction: a loader process rebuilds errors from the message alone

    @classmethod
    def because(cls, file: object, cause: str, fix: str = "Replace or remove it.") -> "BadImage":
        error = cls(f"Cannot read the image {file}: {cause}. {fix}")
        error.cause = cause
        return error


def load_image(source: str | Path | Image.Image, side: int | None = None) -> Image.Image:
    """RGB as a person sees it: upright, transparency on white, 16 bits scaled to 8.
    For a caller that will shrink the shorter side to `side`, a large JPEG file is decoded at 1/2, 1/4 or 1/8 size."""
    if isinstance(source, Image.Image):
        with _blaming(getattr(source, "filename", "") or "in memory"):
            return _as_seen(source)
    return _decode(source, side and max(2 * side, SMALLEST_DRAFT))


def verify_image(file: str) -> None:
    """Raises BadImage where `load_image` would."""
    _decode(file, 1)  # a JPEG is still read to its end, but at an eighth of its size


def _decode(file: str | Path, least_side: int | None) -> Image.Image:
    with _blaming(file), Image.open(file) as image:
        _check_size(image)
        if least_side:
            image.draft(None, (least_side, least_side))
        return _as_seen(image)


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
def _blaming(file: object) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise BadImage.because(file, "it is missing") from error
    except IsADirectoryError as error:
        raise BadImage.because(file, "it is a folder", "Give the image files in it instead.") from error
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
    name = getattr(image, "filename", "") or "An image in memory"
    image = _upright(image, name)
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image, name)
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        image = _through_profile(image, name)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _upright(image: Image.Image, name: str) -> Image.Image:
    image.load()  # first, so that damaged pixels are not taken for damaged EXIF
    try:
        return ImageOps.exif_transpose(image)
    except Exception:  # the EXIF parser raises nearly anything too
        _warn_once(name, "has damaged EXIF data, so it may not be upright. Save it again if it is not.")
    image = image.copy()
    with suppress(Exception):  # in place, the turn is made before the other tags can fail
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _through_profile(image: Image.Image, name: str) -> Image.Image:
    """Inks have no colour without their profile: the plain conversion is visibly too bright."""
    try:
        inks = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
        if inks.profile.xcolor_space.strip() == "CMYK":
            return ImageCms.buildTransform(inks, ImageCms.createProfile("sRGB"), "CMYK", "RGB").apply(image)
    except (OSError, ValueError, ImageCms.PyCMSError):
        _warn_once(name, "has a damaged colour profile, so its colours may be too bright. Save it again as RGB.")
    return image


def _to_eight_bits(image: Image.Image, name: str) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit photo white."""
    values = np.asarray(image, dtype=np.float32)
    is_clear = values == image.info.get("transparency", np.nan)
    shown = values[np.isfinite(values) & ~is_clear]
    darkest, brightest = float(shown.min(initial=0)), float(shown.max(initial=0))
    # 32-bit modes do not say what white is, so it is the smallest usual scale that holds the values.
    scales = {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (65535,))
    black, white = 0.0, next((scale for scale in scales if brightest <= scale), brightest)
    if 0 < brightest < _ALMOST_BLACK * white or darkest < -_ALMOST_BLACK * white:  # 12 bits in 16, or signed values
        black, white = darkest, brightest
        _warn_once(name, "fits no usual range of values, so its brightest is made white. Save it in 8 bits to choose.")
    grey = np.rint((np.clip(np.nan_to_num(values), black, white) - black) * (255 / (white - black))).astype(np.uint8)
    grey[is_clear] = 255
    return Image.fromarray(grey)


def _warn_once(name: str, problem: str) -> None:
    """Images are loaded in every epoch, and a whole dataset may share one problem."""
    if problem not in _warned:
        _warned.add(problem)
        log.warning(f"{name} {problem} Other such images are not listed.")
