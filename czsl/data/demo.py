"""A generated dataset of coloured and patterned shapes, for trying the framework without a download."""

import logging
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from czsl.data.layout import Record, has_layout, write_layout
from czsl.utils.errors import CzslError
from czsl.utils.files import is_vacant, locked, staged

log = logging.getLogger(__name__)

COLOURS = {"red": (210, 45, 45), "green": (45, 165, 65), "blue": (50, 80, 210), "yellow": (230, 205, 45)}
ATTRIBUTES = (*COLOURS, "striped", "dotted")
OBJECTS = ("circle", "square", "triangle", "star", "cross", "ring")


def generate_demo(root: Path, *, seed: int = 0, images_per_pair: int = 20, size: int = 96) -> None:
    """Writes 24 seen pairs, and 6 unseen ones each for val and test, unless `root` already holds a dataset.

    A pair has `images_per_pair` images in its own split; a seen pair has a quarter as many again in val and in test.
    """
    with locked(root):
        if has_layout(root):  # another process was first
            return
        if not is_vacant(root):
            raise CzslError(f"{root} is not empty. Choose another dataset.root for the demo dataset.")
        log.info(f"Generating the demo dataset in {root}.")
        random = np.random.default_rng(seed)
        records: list[Record] = []
        with staged(root) as folder:
            for (row, attribute), (column, obj) in product(enumerate(ATTRIBUTES), enumerate(OBJECTS)):
                # Two diagonals of the grid are held out, so every attribute and object keeps four training pairs.
                home = {0: "val", 3: "test"}.get((row + column) % len(OBJECTS), "train")
                held_out = ["val", "test"] * max(1, images_per_pair // 4) if home == "train" else []
                (folder / "images" / f"{attribute}_{obj}").mkdir(parents=True)
                for number, split in enumerate([home] * images_per_pair + held_out):
                    name = f"{attribute}_{obj}/{number:03d}.jpg"
                    _draw(attribute, obj, size, random).save(folder / "images" / name, quality=92)
                    records.append({"image": name, "attr": attribute, "obj": obj, "set": split})
            write_layout(folder, records, source="demo", seed=seed)


def _draw(attribute: str, obj: str, size: int, random: np.random.Generator) -> Image.Image:
    x, y = np.meshgrid(np.linspace(-1, 1, size), np.linspace(-1, 1, size))
    slope = random.normal(0, 12, 2)
    background = random.uniform(110, 200) + random.normal(0, 12, 3) + (slope[0] * x + slope[1] * y)[..., None]
    for _ in range(random.integers(0, 4)):  # clutter, so that the commonest colour is not always the answer
        centre = random.uniform(-1, 1, 2)
        radius = random.uniform(0.08, 0.2)
        background[np.hypot(x - centre[0], y - centre[1]) < radius] = random.uniform(40, 230, 3)
    mask = _mask(obj, size, random)[..., None]
    pixels = mask * _surface(attribute, x, y, random) + (1 - mask) * background
    pixels += random.normal(0, random.uniform(2, 8), pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _surface(attribute: str, x: np.ndarray, y: np.ndarray, random: np.random.Generator) -> np.ndarray:
    if attribute in COLOURS:
        return np.array(COLOURS[attribute]) * random.uniform(0.75, 1.1) + random.normal(0, 15, 3)
    angle = random.uniform(0, np.pi)
    frequency = random.uniform(24, 36)
    along = np.cos(frequency * (x * np.cos(angle) + y * np.sin(angle)))
    across = np.cos(frequency * (y * np.cos(angle) - x * np.sin(angle)))
    is_light = along > 0 if attribute == "striped" else along + across > 0.8
    return np.where(is_light[..., None], random.uniform(215, 255, 3), random.uniform(10, 70, 3))


def _mask(obj: str, size: int, random: np.random.Generator) -> np.ndarray:
    """float [size, size]: how much of each pixel the shape covers. Drawn at twice the size to smooth its edge."""
    turn = np.exp(1j * random.uniform(0, 2 * np.pi))
    radius = random.uniform(0.45, 0.72)
    stretch = random.uniform(0.88, 1.12)
    centre = complex(*random.uniform(-0.18, 0.18, 2))
    canvas = Image.new("L", (2 * size, 2 * size))
    for outline, fill in zip(_outlines(obj), (255, 0), strict=False):
        turned = outline * turn * radius
        points = (turned.real * stretch + 1j * turned.imag / stretch + centre + 1 + 1j) * size
        ImageDraw.Draw(canvas).polygon([(point.real, point.imag) for point in points], fill=fill)
    return np.asarray(canvas.reduce(2)) / 255


def _outlines(obj: str) -> list[np.ndarray]:
    """The corners of a shape, then of its hole if it has one, as complex numbers in the unit disc."""
    if obj == "ring":
        return [0.9 * _polygon(48), 0.45 * _polygon(48)]
    if obj == "star":
        return [_polygon(10) * np.tile([1.05, 0.48], 5)]
    if obj == "cross":
        return [np.outer(_polygon(4), [0.95 - 0.3j, 0.95 + 0.3j, 0.3 + 0.3j]).ravel()]
    return [{"circle": 0.85 * _polygon(48), "square": _polygon(4), "triangle": 1.05 * _polygon(3)}[obj]]


def _polygon(corners: int) -> np.ndarray:
    return np.exp(2j * np.pi * np.arange(corners) / corners)
