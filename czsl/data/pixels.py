"""Image files as batches of pixels, read ahead in threads, which copy nothing and need no shared memory."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms import InterpolationMode, functional

from czsl.data.augmentation import Step, Warp, build_transforms, crop_box, generators_restored
from czsl.data.images import load_image
from czsl.data.transforms import Preprocessing

BATCHES_AHEAD = 2
CPU = torch.device("cpu")
CROP_ZOOM = 4  # the smallest random crop is about a quarter of the image's side


class Source:
    """A split's images, by row: as uint8 pixels [B, 3, H, W], or as float16 frozen tokens [B, T, D].

    A batch is read in two stages: `fetch` in any thread, then `deliver` in the thread that computes.
    """

    def blank(self, count: int, pinned: bool) -> Tensor:
        """Room for `count` images."""
        raise NotImplementedError

    def fetch(self, rows: np.ndarray, epoch: int, out: np.ndarray, device: torch.device) -> list[Any]:
        """Fills `out`, and returns notes for `deliver`."""
        raise NotImplementedError

    def deliver(self, fetched: Tensor, notes: list[Any], rows: np.ndarray, device: torch.device) -> Tensor:
        """Finishes a fetched batch, and returns it on `device`."""
        return fetched.to(device, non_blocking=True)

    def read(self, rows: np.ndarray, epoch: int = 0) -> Tensor:
        """One batch, on the CPU, read in this thread."""
        (inputs,) = read_ahead(self, [rows], epoch, CPU, threads=0)
        return inputs


class Pixels(Source):
    """Image files as uint8 [B, 3, S, S], framed by `preprocessing` and then augmented.

    All that is drawn for an image comes from the seed, the epoch and its row. With `digests`, a file whose content no
    longer has its `pixel_digest` is an error.
    """

    def __init__(
        self,
        files: Sequence[str],
        preprocessing: Preprocessing,
        augment: Sequence[Step] = (),
        seed: int = 0,
        digests: Sequence[bytes] = (),
    ) -> None:
        self.files = files
        self.preprocessing = preprocessing
        self.augment = augment
        self.seed = seed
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
        preprocessing = self.preprocessing
        side = self.preprocessing.crop
        rng = np.random.default_rng([self.seed, epoch, row])
        if "crop" in self.augment:
            whole = load_image(self.files[row], CROP_ZOOM * side)
            part = whole.crop(crop_box(rng, *whole.size))
            image = functional.resize(part, [side, side], InterpolationMode(preprocessing.interpolation))
        else:
            digest = self.digests[row] if self.digests else None
            image = preprocessing.frame(load_image(self.files[row], preprocessing.resize, digest))
        return image, [transform.draw(rng, side) for transform in self._transforms]


def read_ahead(
    source: Source, batches: Sequence[np.ndarray], epoch: int, device: torch.device, threads: int
) -> Iterator[Tensor]:
    """Yields each batch of rows on `device`, while `threads` fetch the next ones.

    The threads share each batch, so the first comes soon and memory does not grow with their number.
    """
    pinned = device.type == "cuda"
    if not threads:
        for rows in batches:
            out = source.blank(len(rows), pinned)
            yield source.deliver(out, source.fetch(rows, epoch, out.numpy(), device), rows, device)
        return

    def finish(rows: np.ndarray, out: Tensor, futures: list[Future]) -> Tensor:
        return source.deliver(out, [note for future in futures for note in future.result()], rows, device)

    pool = ThreadPoolExecutor(threads, "czsl-reader")
    started: deque[tuple[np.ndarray, Tensor, list[Future]]] = deque()
    try:
        for rows in batches:
            out = source.blank(len(rows), pinned)
            parts = zip(np.array_split(rows, threads), np.array_split(out.numpy(), threads), strict=True)
            started.append((rows, out, [pool.submit(source.fetch, some, epoch, room, device) for some, room in parts]))
            if len(started) > BATCHES_AHEAD:
                yield finish(*started.popleft())
        while started:
            yield finish(*started.popleft())
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _applied(transforms: Sequence[Any], draws: Sequence[Any], image: Image.Image) -> Image.Image:
    for transform, drawn in zip(transforms, draws, strict=False):
        image = transform.on_image(image, drawn)
    return image
