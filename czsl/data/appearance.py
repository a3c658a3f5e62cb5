"""From an image in any mode to the RGB that a person sees."""

import io
import logging
from contextlib import suppress
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from PIL import Image, ImageCms, ImageOps

log = logging.getLogger(__name__)

_ALMOST_BLACK = 1 / 8  # of white
_ROUNDING = 2  # of 255
_warned: set[str] = set()


def as_seen(image: Image.Image, name: str) -> Image.Image:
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


def has_other_colours(image: Image.Image) -> bool:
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
