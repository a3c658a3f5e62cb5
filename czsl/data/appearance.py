"""From an image in any mode to the RGB that a person sees."""

import io
import logging
from contextlib import suppress

import numpy as np
from PIL import Image, ImageCms, ImageOps

log = logging.getLogger(__name__)

_ALMOST_BLACK = 1 / 8  # of white
_warned: set[str] = set()


def as_seen(image: Image.Image, name: str) -> Image.Image:
    """Upright, transparency on white, 16 bits scaled to 8. `name` is for warnings."""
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
    inks, screen = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
    try:
        return ImageCms.profileToProfile(image, inks, screen, outputMode="RGB") or image
    except ImageCms.PyCMSError:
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
