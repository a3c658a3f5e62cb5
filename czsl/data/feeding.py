"""Brings batches to the device: cached tokens where it can, pixels where it cannot."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from czsl import distributed
from czsl.data.images import load_image
from czsl.data.token_cache import SHARD_IMAGES, TokenCache
from czsl.data.transforms import Preprocessing
from czsl.errors import CzslError
from czsl.runtime import Runtime

log = logging.getLogger(__name__)


class Source(Protocol):
    def read(self, rows: np.ndarray, epoch: int = 0) -> Tensor:
        """uint8 pixels [B, 3, H, W], or float16 frozen tokens [B, T, D]."""


class FrozenEncoder(Protocol):
    """The part of a backbone that training never changes."""

    preprocessing: Preprocessing

    def frozen_tokens(self, pixels: Tensor, patches: bool) -> Tensor: ...

    def frozen_digest(self) -> str: ...


@dataclass(frozen=True, eq=False)
class Pixels:
    files: Sequence[str]
    preprocessing: Preprocessing
    augment: Sequence[str] = ()
    seed: int = 0

    def read(self, rows: np.ndarray, epoch: int = 0) -> Tensor:
        images = []
        with torch.random.fork_rng(devices=[]):
            for row in rows:
                if self.augment:  # seeded per image, so that neither workers nor a resume change the result
                    state = np.random.SeedSequence([self.seed, epoch, row]).generate_state(1)
                    torch.default_generator.manual_seed(int(state[0]))
                images.append(self.preprocessing.pixels(load_image(self.files[row]), self.augment))
        return torch.stack(images)


@dataclass(frozen=True, eq=False)
class _Batches(Dataset):
    source: Source
    batches: Sequence[np.ndarray]
    epoch: int

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor] | CzslError:
        rows = self.batches[index]
        try:
            return torch.from_numpy(rows.copy()), self.source.read(rows.ravel(), self.epoch).unflatten(0, rows.shape)
        except CzslError as error:
            return error  # raised in a worker, it would arrive wrapped in a traceback


class Feeder:
    def __init__(
        self,
        encoder: FrozenEncoder,
        patches: bool,
        runtime: Runtime,
        cache_dir: Path | None,
        cache_limit_gb: float | None = None,
        cache_memory_gb: float | None = None,
    ) -> None:
        """`patches` says whether more than the global token is read. Without `cache_dir`, nothing is cached."""
        self.encoder, self.patches, self.runtime, self.cache_dir = encoder, patches, runtime, cache_dir

    def source(self, files: Sequence[str], name: str, augment: Sequence[str] = (), seed: int = 0) -> Source:
        pixels = Pixels(files, self.encoder.preprocessing, augment, seed)
        if augment or self.cache_dir is None:
            return pixels
        cache = TokenCache(self.cache_dir, self._encoder_key, files, self._token_shape)
        missing = cache.missing_shards()
        needed = sum(map(cache.bytes_of, missing))
        if missing:
            log.info("Caching frozen tokens of %s images: %s in %s", name, _size(needed), cache.folder)
        mine = set(distributed.share(range(len(cache.shards))))
        filled = self._fill(cache, pixels, [shard for shard in missing if shard in mine], needed, name)
        distributed.barrier()
        # Whatever is still missing was written to another node's disk.
        missing = cache.missing_shards()
        filled = filled and self._fill(cache, pixels, missing, sum(map(cache.bytes_of, missing)), name)
        return cache if filled else pixels

    def batches(self, source: Source, batches: Sequence[np.ndarray], epoch: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields each batch's rows and inputs, on the device. Inputs lead with the shape of the rows."""
        device = self.runtime.device
        loader = DataLoader(
            _Batches(source, batches, epoch),
            batch_size=None,
            num_workers=min(self.runtime.workers, len(batches)),
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),  # or the loader would draw from the generator that dropout uses
        )
        for batch in loader:
            if isinstance(batch, CzslError):
                raise batch
            yield batch[0].to(device, non_blocking=True), batch[1].to(device, non_blocking=True)

    def in_order(self, source: Source, rows: np.ndarray, title: str) -> Iterator[tuple[np.ndarray, Tensor]]:
        """This rank's share of `rows`. The batches are the same for any number of ranks, and so are the results."""
        batches = distributed.share(np.split(rows, range(SHARD_IMAGES, len(rows), SHARD_IMAGES)))
        for batch, (_, inputs) in zip(progress(batches, title), self.batches(source, batches), strict=True):
            yield batch, inputs

    def _fill(self, cache: TokenCache, pixels: Pixels, shards: list[int], needed: int, name: str) -> bool:
        if needed > cache.free_bytes():
            log.warning(
                "Going on without the token cache for %s images: it needs %s, and %s has %s to spare. "
                "Results are the same, only slower. Set cache_dir to a larger disk.",
                *(name, _size(needed), self.cache_dir, _size(cache.free_bytes())),
            )
            return False
        batches = self.batches(pixels, [cache.rows_of(shard) for shard in shards])
        for shard, (_, inputs) in zip(progress(shards, f"Caching {name}"), batches, strict=True):
            with self.runtime.autocast():
                tokens = self.encoder.frozen_tokens(inputs, self.patches)
            try:
                cache.write(shard, tokens)
            except CzslError as error:
                log.warning("Going on without the token cache for %s images. %s", name, error)
                return False
        return True

    @cached_property
    def _token_shape(self) -> tuple[int, ...]:
        side = self.encoder.preprocessing.crop
        blank = torch.zeros(1, 3, side, side, dtype=torch.uint8, device=self.runtime.device)
        return tuple(self.encoder.frozen_tokens(blank, self.patches).shape[1:])

    @cached_property
    def _encoder_key(self) -> str:
        parts = self.encoder.frozen_digest(), self.encoder.preprocessing, self._token_shape, self.runtime.dtype
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def progress(items: Sequence, title: str) -> tqdm:
    """A bar on rank 0, on a terminal."""
    return tqdm(items, desc=title, leave=False, disable=None if distributed.is_main() and len(items) else True)


def _size(count: int) -> str:
    return tqdm.format_sizeof(count, suffix="B")
