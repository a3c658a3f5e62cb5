"""The built-in augmentations. Each draws as the torchvision transform named beside it does by default.

A warp is a 3 x 3 matrix that takes a point of the result to the point of the square image that it shows. As in Pillow,
the centre of the first pixel is (0.5, 0.5). Pillow applies it to one image, and PyTorch to a batch on a GPU.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

DEGREES = 5
CROP_AREAS, CROP_RATIOS, CROP_TRIES = (0.08, 1.0), (3 / 4, 4 / 3), 10


class Warp(NamedTuple):
    draw: Callable[[np.random.Generator, int], np.ndarray | None]  # from the side. None leaves the image as it is.
    is_smooth: bool  # bilinear, or else the nearest pixel

    def on_image(self, image: Image.Image, matrix: np.ndarray | None) -> Image.Image:
        if matrix is None:
            return image
        kind = Image.Transform.PERSPECTIVE if matrix[2, :2].any() else Image.Transform.AFFINE
        resampling = Image.Resampling.BILINEAR if self.is_smooth else Image.Resampling.NEAREST
        return image.transform(image.size, kind, matrix.ravel()[:8].tolist(), resampling)

    def on_batch(self, pixels: Tensor, matrices: Sequence[np.ndarray | None]) -> Tensor:
        """uint8 [B, 3, S, S] -> the same. What lies outside the image is black."""
        side, device = pixels.shape[-1], pixels.device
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
    angle, centre = math.radians(rng.uniform(-DEGREES, DEGREES)), side / 2
    cos, sin = math.cos(angle), math.sin(angle)
    return np.array([[cos, -sin, centre * (1 - cos + sin)], [sin, cos, centre * (1 - cos - sin)], [0, 0, 1]])


WARPS = {"flip": Warp(_flip, False), "perspective": Warp(_perspective, True), "rotation": Warp(_rotation, False)}


def crop_box(rng: np.random.Generator, width: int, height: int) -> tuple[int, int, int, int]:
    """RandomResizedCrop, whose own draw needs PyTorch's global generator. Left, top, right, bottom."""
    for _ in range(CROP_TRIES):
        area, ratio = width * height * rng.uniform(*CROP_AREAS), math.exp(rng.uniform(*np.log(CROP_RATIOS)))
        wide, high = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < wide <= width and 0 < high <= height:
            left, top = rng.integers([width - wide + 1, height - high + 1]).tolist()
            break
    else:  # the largest central box of an allowed shape
        wide, high = min(width, round(height * CROP_RATIOS[1])), min(height, round(width / CROP_RATIOS[0]))
        left, top = (width - wide) // 2, (height - high) // 2
    return left, top, left + wide, top + high
