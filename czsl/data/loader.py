"""The data loader. It brings batches to the device: cached tokens where it can, pixels where it cannot."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from czsl.cache import eviction
from czsl.cache.store import SHARD_IMAGES
from czsl.data.augmentation import Step
from czsl.data.pixels import Pixels, Source, read_ahead
from czsl.data.tokens import DiskTokens, Encoding, FrozenEncoder, HeldTokens, MemoryBudget, progress
from czsl.utils import distributed
from czsl.utils.device import Runtime

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Loader:
    """Makes a `Source` of a split's image files, and reads its batches onto the device.

    Args:
        encoder: the backbone, whose frozen part gives the tokens.
        patches: whether the model reads patch tokens, or only the global token.
        runtime: the device, the precision and the number of reading threads.
        cache_dir: where tokens are kept. With None, every batch is pixels.
        cache_limit_gb: the most that `cache_dir` may hold.
        cache_memory_gb: the most tokens to hold in memory. None holds what fits.
        token_sets: how many sets of tokens the model holds for an image, which divides the evaluation batch.
        features: gives the precomputed tokens of image files, which are then never opened.
    """

    encoder: FrozenEncoder
    patches: bool
    runtime: Runtime
    cache_dir: Path | None
    cache_limit_gb: float | None = None
    cache_memory_gb: float | None = None
    token_sets: int = 1
    features: Callable[[Sequence[str]], Source] | None = None

    def __post_init__(self) -> None:
        self._encoding = None
        if self.cache_dir is not None:
            self._encoding = Encoding(self.encoder, self.patches, self.runtime, self.cache_dir, self.cache_limit_gb)
        self._budget = MemoryBudget(self.runtime, self.cache_memory_gb)

    def expect(self, splits: Iterable[Sequence[str]]) -> None:
        """Says so if it will take long to encode the image files of `splits`."""
        if self._encoding is not None:
            self._encoding.expect([file for files in splits for file in files])

    def fill_cache(self, files: Sequence[str], name: str) -> bool:
        """Every rank must call it. Says whether the cache now holds all the images."""
        return self._encoding is not None and DiskTokens(self._encoding, files, name).build()

    def source(
        self, files: Sequence[str], name: str, augment: Sequence[Step] = (), seed: int = 0, every_step: bool = False
    ) -> Source:
        """The fastest source for `files`: tokens in memory, tokens on disk, or pixels. Every rank must call it.

        Args:
            files: the images, in the order of the source's rows.
            name: the split, for messages.
            augment: the steps of `trainer.augment`. With any, the source gives pixels.
            seed: of the augmentation.
            every_step: marks the images that training reads, which merit more memory.
        """
        if self.features is not None:
            return self._held(self.features(files), len(files), name, every_step)
        pixels = Pixels(files, self.encoder.preprocessing, augment, seed)
        if augment or self._encoding is None:
            return pixels
        stored = DiskTokens(self._encoding, files, name)
        return self._held(stored, len(files), name, every_step, None if stored.build() else pixels)

    def _held(self, stored: Source, count: int, name: str, every_step: bool, pixels: Pixels | None = None) -> Source:
        """The tokens of `stored` in memory, if they fit. Given `pixels`, the disk lacks them, and they are encoded."""
        source = pixels or stored
        shape = (count, *stored.blank(0, pinned=False).shape[1:])
        table, place = self._budget.allocate(shape, every_step)
        if table is not None or pixels is None:
            log.info(f"The tokens of {name} images ({eviction.format_size(2 * prod(shape))}) are kept {place}.")
        if table is None:
            return source
        batches = _cut(np.arange(count), SHARD_IMAGES)
        loaded = read_ahead(source, batches, 0, self.runtime.device if pixels else table.device, self.runtime.workers)
        for rows, inputs in zip(progress(batches, f"Loading {name}"), loaded, strict=True):
            table[rows[0] : rows[-1] + 1] = self._encoding.encode(inputs) if pixels and self._encoding else inputs
        return HeldTokens(table)

    def batches(self, source: Source, batches: Sequence[np.ndarray], epoch: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields each batch's rows and inputs, on the device. Inputs lead with the shape of the rows."""
        if not len(batches):
            return
        device = self.runtime.device
        flat = [rows.ravel() for rows in batches]
        sent = torch.from_numpy(np.concatenate(flat)).to(device, non_blocking=True).split([len(rows) for rows in flat])
        inputs: Iterable[Tensor]
        if isinstance(source, HeldTokens) and source.table.device.type == device.type:
            inputs = (source.table.index_select(0, rows) for rows in sent)
        else:
            inputs = read_ahead(source, flat, epoch, device, self.runtime.workers)
        for batch, rows, tensor in zip(batches, sent, inputs, strict=True):
            yield rows.view(batch.shape), tensor.unflatten(0, batch.shape)

    def in_order(self, source: Source, rows: np.ndarray, title: str) -> Iterator[tuple[np.ndarray, Tensor]]:
        """This rank's share of `rows`. The batches are the same for any number of ranks, and so are the results."""
        batches = distributed.share(_cut(rows, self._evaluation_batch))
        for batch, (_, inputs) in zip(progress(batches, title), self.batches(source, batches), strict=True):
            yield batch, inputs

    @cached_property
    def _evaluation_batch(self) -> int:
        return min(distributed.gather_shares([self.runtime.evaluation_batch(token_sets=self.token_sets)]))


def _cut(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
