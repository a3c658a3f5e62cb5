"""Image files: decoding one into the RGB that a person sees, finding those in a folder, and hashing them."""

import hashlib
import io
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import simplejpeg
from PIL import Image, ImageCms, ImageOps, PngImagePlugin, UnidentifiedImageError
from pillow_heif import register_heif_opener

from czsl.data.limits import MAX_ASPECT_RATIO, MAX_PIXELS
from czsl.utils.errors import CzslError, brief, first_few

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

_ALMOST_BLACK = 1 / 8  # of white
_ROUNDING = 2  # of 255
_warned: set[str] = set()

# JPEG's markers.
_START = b"\xff\xd8"
_END = b"\xff\xd9"
_SCAN = re.compile(rb"\xff\xda\0(?:\x08\x01.{2}|\x0a\x02.{4}|\x0c\x03.{6}|\x0e\x04.{8})...", re.DOTALL)
_CHANNELS = {"Gray": 1, "CMYK": 4, "YCCK": 4}  # otherwise 3


class BadImage(CzslError):
    """An image that cannot be read. `cause` is the reason alone, without the file's name and the fix."""

    cause = ""  # set after construction: an error sent between processes is rebuilt from its message

    @classmethod
    def because(cls, file: object, cause: str, fix: str = "Replace or remove it.") -> "BadImage":
        """The error for `file`, with its whole message."""
        error = cls(f"Cannot read the image {file}: {cause}. {fix}".rstrip())
        error.cause = cause
        return error


def load_image(
    source: str | os.PathLike[str] | bytes | Image.Image, side: int | None = None, digest: bytes | None = None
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
            return _as_seen(source, name or "An image in memory")
    if isinstance(source, bytes):
        content = source
        source = "in memory"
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


def is_image_name(name: str) -> bool:
    """Whether a file has the suffix of an image."""
    return os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES


def is_junk(name: str) -> bool:
    """Whether a file or folder is hidden, or left behind by a file browser or an archiver."""
    return name.startswith(".") or is_system_name(name)


def is_system_name(name: str) -> bool:
    """What file browsers and archivers leave behind."""
    return name.startswith("._") or name.lower() in _SYSTEM_NAMES


def pixel_digest(content: bytes) -> bytes:
    """The 16 bytes by which the token cache knows an image file's content.

    It is the file's digest, unless a colour profile changes the pixels: a cache may hold tokens of unconverted ones.
    """
    digest = hashlib.sha256(content).digest()[:16]
    with suppress(Exception), Image.open(io.BytesIO(content)) as image:  # decoding a bad image will name its cause
        if _has_other_colours(image):
            return hashlib.sha256(digest + b"in sRGB").digest()[:16]
    return digest


def file_pixel_digest(file: str) -> bytes:
    """The `pixel_digest` of a file's content."""
    with _blaming(file):
        return pixel_digest(Path(file).read_bytes())


def file_digest(file: str) -> bytes:
    """A 16-byte hash of a file's content."""
    with _blaming(file), open(file, "rb") as content:
        return hashlib.file_digest(content, "sha256").digest()[:16]


def file_digests(files: Sequence[str]) -> list[bytes]:
    """A 16-byte hash of each file's content."""
    return list(map_threaded(file_digest, files))


def map_threaded(work: Callable[[str], T], files: Sequence[str]) -> Iterator[T]:
    """Yields `work(file)` in order. Threads get small groups, as a future per file costs more than a `stat`."""
    groups = (files[start : start + 64] for start in range(0, len(files), 64))
    pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
    try:
        for results in pool.map(lambda group: [work(file) for file in group], groups):
            yield from results
    finally:
        pool.shutdown(cancel_futures=True)  # or Ctrl-C would wait for every file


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


def _decode(content: bytes, name: str, least_side: int | None) -> Image.Image:
    def decoded(whole: bytes) -> Image.Image:
        with Image.open(io.BytesIO(whole)) as image:
            _check_size(image)
            if least_side and image.format != "HEIF":  # whose draft is its thumbnail
                image.draft(None, (least_side, least_side))
            return _as_seen(image, name)

    with _blaming(name):
        try:
            return decoded(content)
        except OSError:
            if completed := _with_end_marker(content):
                return decoded(completed)
            raise


@contextmanager
def _blaming(file: str | os.PathLike[str]) -> Iterator[None]:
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


def _with_end_marker(content: bytes) -> bytes | None:
    """The completed content, if it is a JPEG that has all its pixels."""
    if not content.startswith(_START):
        return None
    try:
        channels = _CHANNELS.get(simplejpeg.decode_jpeg_header(content + _END)[2], 3)
        simplejpeg.decode_jpeg(content + _END, min_height=1, min_width=1, strict=True)
    except (ValueError, KeyError):
        return None
    # A progressive file that was cut between two scans is valid, but blurred. A thumbnail's scans do not count.
    scans = _SCAN.findall(content.rpartition(_END)[2])
    finished = sum(count * (last - first + 1) for _, _, _, _, count, *_, first, last, bits in scans if bits % 16 == 0)
    return content + _END if finished == 64 * channels else None


def _as_seen(image: Image.Image, name: str) -> Image.Image:
    """Upright, in sRGB, transparency on white, 16 bits scaled to 8. `name` is for warnings."""
    profile = image.info.get("icc_profile")
    if not profile:
        _require_usual_colours(image.info.get("nclx_profile"))
    image = _upright(image, name)
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image, name)
    if profile:
        image = _in_srgb(image, profile, name)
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


def _has_other_colours(image: Image.Image) -> bool:
    """Whether a grey or RGB image has a profile that changes its pixels. It needs only the file's header."""
    profile = image.info.get("icc_profile")
    with suppress(ImageCms.PyCMSError):
        return bool(profile) and image.mode != "CMYK" and _transform(profile, _colour_mode(image)) is not None
    return False


def _colour_mode(image: Image.Image) -> str:
    if image.mode == "CMYK":
        return "CMYK"
    return "L" if image.mode in ("1", "L", "LA") or image.mode.startswith(("I", "F")) else "RGB"


@lru_cache(maxsize=32)  # a dataset has few profiles, and building a transform takes longer than applying it
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for one of sRGB's many profiles, which differ only in rounding."""
    transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    if mode == "CMYK":
        return transform
    colours = np.array([list(product(range(0, 256, 15), repeat=3))], np.uint8)
    probe = Image.fromarray(colours).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > _ROUNDING else None


def _in_srgb(image: Image.Image, profile: bytes, name: str) -> Image.Image:
    mode = _colour_mode(image)
    try:
        transform = _transform(profile, mode)
    except ImageCms.PyCMSError:
        _warn_once(name, "has a damaged colour profile, which is ignored, as viewers do. Save it again as sRGB.")
        return image
    if transform is None:
        return image
    with_alpha = image.convert("RGBA") if image.has_transparency_data else None
    converted = transform.apply((with_alpha or image).convert(mode))
    if with_alpha:
        converted.putalpha(with_alpha.getchannel("A"))
    return converted


def _require_usual_colours(codes: dict[str, Any] | None) -> None:
    """In place of a profile, HEIC may name its colour space by the codes of ITU-T H.273."""
    if codes and (codes["color_primaries"] not in (1, 2, 5, 6) or codes["transfer_characteristics"] in (16, 18)):
        raise ValueError("it is HDR or wide-gamut without a colour profile, so export it as an sRGB JPEG first")


def _to_eight_bits(image: Image.Image, name: str) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit photo white."""
    values = np.asarray(image, dtype=np.float32)
    is_clear = values == image.info.get("transparency", np.nan)
    shown = values[np.isfinite(values) & ~is_clear]
    darkest = float(shown.min(initial=0))
    brightest = float(shown.max(initial=0))
    # 32-bit modes do not say what white is, so it is the smallest usual scale that holds the values.
    scales = {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (65535,))
    black = 0.0
    white = next((scale for scale in scales if brightest <= scale), brightest)
    if 0 < brightest < _ALMOST_BLACK * white or darkest < -_ALMOST_BLACK * white:  # 12 bits in 16, or signed values
        black = darkest
        white = brightest
        _warn_once(name, "fits no usual range of values, so its brightest is made white. Save it in 8 bits to choose.")
    grey = np.rint((np.clip(np.nan_to_num(values), black, white) - black) * (255 / (white - black))).astype(np.uint8)
    grey[is_clear] = 255
    return Image.fromarray(grey)


def _warn_once(name: str, problem: str) -> None:
    """Images are loaded in every epoch, and a whole dataset may share one problem."""
    if problem not in _warned:
        _warned.add(problem)
        log.warning(f"{name} {problem} Other such images are not listed.")
