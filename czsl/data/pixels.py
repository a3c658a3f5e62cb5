"""Image files as batches of pixels, augmented where asked."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms import InterpolationMode, functional

from czsl.data.augmentation import Step, build_transforms, generators_restored
from czsl.data.images import load_image
from czsl.data.reading import ThreadedSource
from czsl.data.transforms import Preprocessing
from czsl.data.warps import Warp, crop_box

CROP_ZOOM = 4  # the smallest random crop is about a quarter of the image's side


class Pixels(ThreadedSource):
    """All that is drawn for an image comes from the seed, the epoch and its row. With `digests`, a file whose content
    no longer has its digest is an error."""

    def __init__(
        self,
        files: Sequence[str],
        preprocessing: Preprocessing,
        augment: Sequence[Step] = (),
        seed: int = 0,
        digests: Sequence[bytes] = (),
    ) -> None:
        self.files, self.preprocessing, self.augment, self.seed = files, preprocessing, augment, seed
        self.digests = digests
        self._transforms = build_transforms(augment)
        self._warps = list(takewhile(lambda transform: isinstance(transform, Warp), self._transforms))
        self._has_own = len(self._warps) < len(self._transforms)

    def blank(self, count: int, pinned: bool) -> Tensor:
        side = self.preprocessing.crop
        return torch.empty(count, 3, side, side, dtype=torch.uint8, pin_memory=pinned)

    def fetch(self, rows: np.ndarray, epoch: int, out: np.ndarray, device: torch.device) -> list[Any]:
        """The notes are each image's draws, one per transform."""
        notes = []
        for row, room in zip(rows.tolist(), out, strict=True):
            image, draws = self._framed(row, epoch)
            if not self._warps_batches(device):
                image = _applied(self._warps, draws, image)
            room[:] = np.asarray(image).transpose(2, 0, 1)
            notes.append(draws)
        return notes

    def deliver(self, fetched: Tensor, notes: list[Any], rows: np.ndarray, device: torch.device) -> Tensor:
        if self._has_own:
            done = len(self._warps)
            with generators_restored():
                for room, draws in zip(fetched.numpy(), notes, strict=True):
                    image = _applied(self._transforms[done:], draws[done:], Image.fromarray(room.transpose(1, 2, 0)))
                    room[:] = np.asarray(image).transpose(2, 0, 1)
        pixels = fetched.to(device, non_blocking=True)
        if self._warps_batches(device):
            for warp, matrices in zip(self._warps, zip(*notes, strict=True), strict=True):
                pixels = warp.on_batch(pixels, matrices)  # type: ignore[union-attr]
        return pixels

    def _warps_batches(self, device: torch.device) -> bool:
        """On a CPU Pillow is the faster, as it stays in 8 bits."""
        return device.type != "cpu" and not self._has_own

    def _framed(self, row: int, epoch: int) -> tuple[Image.Image, list[Any]]:
        preprocessing, side = self.preprocessing, self.preprocessing.crop
        rng = np.random.default_rng([self.seed, epoch, row])
        if "crop" in self.augment:
            whole = load_image(self.files[row], CROP_ZOOM * side)
            part = whole.crop(crop_box(rng, *whole.size))
            image = functional.resize(part, [side, side], InterpolationMode(preprocessing.interpolation))
        else:
            digest = self.digests[row] if self.digests else None
            image = preprocessing.frame(load_image(self.files[row], preprocessing.resize, digest))
        return image, [transform.draw(rng, side) for transform in self._transforms]


def _applied(transforms: Sequence[Any], draws: Sequence[Any], image: Image.Image) -> Image.Image:
    for transform, drawn in zip(transforms, draws, strict=False):
        image = transform.on_image(image, drawn)
    return image
