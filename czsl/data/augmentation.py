"""The transforms of `trainer.augment`. Each built-in one draws as the torchvision transform named beside it does.

A warp is a 3 x 3 matrix that takes a point of the result to the point of the square image that it shows. As in Pillow,
the centre of the first pixel is (0.5, 0.5). Pillow applies it to one image, and PyTorch to a batch on a GPU.
"""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from hydra.utils import instantiate
from PIL import Image
from torch import Tensor
from torchvision.transforms import functional

from czsl.utils.errors import CzslError, brief

DEGREES = 5  # the largest rotation
CROP_AREAS = (0.08, 1.0)
CROP_RATIOS = (3 / 4, 4 / 3)
CROP_TRIES = 10

Step = str | Mapping[str, Any]  # a built-in's name, or a `_target_` with its arguments


class Warp(NamedTuple):
    """A built-in geometric transform: how its matrix is drawn, and how it is applied."""

    draw: Callable[[np.random.Generator, int], np.ndarray | None]  # from the side. None leaves the image as it is.
    is_smooth: bool  # bilinear, or else the nearest pixel

    def on_image(self, image: Image.Image, matrix: np.ndarray | None) -> Image.Image:
        """Applies a drawn matrix with Pillow."""
        if matrix is None:
            return image
        kind = Image.Transform.PERSPECTIVE if matrix[2, :2].any() else Image.Transform.AFFINE
        resampling = Image.Resampling.BILINEAR if self.is_smooth else Image.Resampling.NEAREST
        return image.transform(image.size, kind, matrix.ravel()[:8].tolist(), resampling)

    def on_batch(self, pixels: Tensor, matrices: Sequence[np.ndarray | None]) -> Tensor:
        """uint8 [B, 3, S, S] -> the same. What lies outside the image is black."""
        side = pixels.shape[-1]
        device = pixels.device
        stacked = torch.from_numpy(np.stack([np.eye(3) if matrix is None else matrix for matrix in matrices])).float()
        of_x, of_y, offset = stacked.to(device, non_blocking=True)[:, None, None].unbind(-1)  # each [B, 1, 1, 3]
        centres = torch.arange(side, device=device) + 0.5
        points = of_x * centres[:, None] + of_y * centres[:, None, None] + offset  # no matmul, which may round to TF32
        grid = points[..., :2] / points[..., 2:] * (2 / side) - 1
        mode = "bilinear" if self.is_smooth else "nearest"
        shown = F.grid_sample(pixels.float(), grid.nan_to_num(2).clamp(-2, 2), mode, "border", align_corners=False)
        return (shown.round() * (grid.abs() < 1).all(dim=-1)[:, None]).to(torch.uint8)


def _flip(rng: np.random.Generator, side: int) -> np.ndarray | None:
    """RandomHorizontalFlip."""
    return np.array([[-1.0, 0, side], [0, 1, 0], [0, 0, 1]]) if rng.random() < 0.5 else None


def _perspective(rng: np.random.Generator, side: int) -> np.ndarray | None:
    """RandomPerspective: half of the time, each corner moves inwards by up to a quarter of the side."""
    if rng.random() >= 0.5:
        return None
    is_far = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    corners = is_far * (side - 1)
    moved = corners + (1 - 2 * is_far) * rng.integers(side // 4 + 1, size=(4, 2))
    equations = []
    for (x, y), (u, v) in zip(moved.tolist(), corners.tolist(), strict=True):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    return np.append(np.linalg.solve(equations, corners.ravel()), 1).reshape(3, 3)


def _rotation(rng: np.random.Generator, side: int) -> np.ndarray:
    """RandomRotation, about the centre."""
    angle = math.radians(rng.uniform(-DEGREES, DEGREES))
    centre = side / 2
    cos = math.cos(angle)
    sin = math.sin(angle)
    return np.array([[cos, -sin, centre * (1 - cos + sin)], [sin, cos, centre * (1 - cos - sin)], [0, 0, 1]])


WARPS = {"flip": Warp(_flip, False), "perspective": Warp(_perspective, True), "rotation": Warp(_rotation, False)}


def crop_box(rng: np.random.Generator, width: int, height: int) -> tuple[int, int, int, int]:
    """RandomResizedCrop, whose own draw needs PyTorch's global generator. Left, top, right, bottom."""
    for _ in range(CROP_TRIES):
        area = width * height * rng.uniform(*CROP_AREAS)
        ratio = math.exp(rng.uniform(*np.log(CROP_RATIOS)))
        wide = round(math.sqrt(area * ratio))
        high = round(math.sqrt(area / ratio))
        if 0 < wide <= width and 0 < high <= height:
            left, top = rng.integers([width - wide + 1, height - high + 1]).tolist()
            break
    else:  # the largest central box of an allowed shape
        wide = min(width, round(height * CROP_RATIOS[1]))
        high = min(height, round(width / CROP_RATIOS[0]))
        left = (width - wide) // 2
        top = (height - high) // 2
    return left, top, left + wide, top + high


class OwnTransform:
    """A `_target_` that takes a PIL image. It draws from the global generators, so it runs in the training thread."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        if not isinstance(config.get("_target_"), str):
            raise CzslError(
                f"trainer.augment has an entry without a _target_: {dict(config)}. "
                "Write it as {_target_: torchvision.transforms.ColorJitter, brightness: 0.2}."
            )
        self.name = f"The transform {config['_target_']} in trainer.augment"
        try:
            self.transform = instantiate(dict(config), _convert_="all")
        except Exception as error:  # Hydra's, or OmegaConf's
            cause = error.__cause__ or error
            fix = "the name, and that its module can be imported" if isinstance(cause, ImportError) else "its arguments"
            raise CzslError(f"{self.name} cannot be built: {brief(cause).rstrip('.:')}. Check {fix}.") from error
        if not callable(self.transform):
            raise CzslError(f"{self.name} cannot be called. Name a class whose instances take an image and return one.")

    def draw(self, rng: np.random.Generator, side: int) -> int:
        """The seed for one image."""
        return int(rng.integers(2**32))

    def on_image(self, image: Image.Image, seed: int) -> Image.Image:
        """The transformed RGB image. Call it under `generators_restored`."""
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        try:
            result = self.transform(image)
        except Exception as error:  # the user's code may raise anything
            raise CzslError(
                f"{self.name} failed: {brief(error).rstrip('.')}. It is given one RGB PIL image. Check its "
                "arguments; of a transform that takes only tensors, try the form in torchvision.transforms.v2."
            ) from error
        if isinstance(result, Tensor) and result.dtype == torch.uint8 and result.shape == (3, *image.size):
            result = functional.to_pil_image(result)
        if not isinstance(result, Image.Image) or result.size != image.size:
            raise CzslError(
                f"{self.name} returned {_described(result)}. It must return a PIL image or a uint8 tensor of "
                f"{image.width} x {image.height} pixels. Leave out ToTensor and Normalize, which czsl does itself."
            )
        return result if result.mode == "RGB" else result.convert("RGB")


def build_transforms(steps: Sequence[Step]) -> list[Warp | OwnTransform]:
    """The transforms of `trainer.augment`, apart from `crop`, which takes the place of the backbone's own framing."""
    return [WARPS[step] if isinstance(step, str) else OwnTransform(step) for step in steps if step != "crop"]


@contextmanager
def generators_restored() -> Iterator[None]:
    """Puts the global random generators back afterwards, so that augmenting changes nothing that dropout draws."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _described(result: object) -> str:
    if isinstance(result, Image.Image):
        return f"an image of {result.width} x {result.height} pixels"
    if isinstance(result, Tensor):
        return f"a {str(result.dtype).removeprefix('torch.')} tensor of shape {list(result.shape)}"
    return f"a {type(result).__name__}"
