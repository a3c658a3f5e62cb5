"""Frozen tokens as batches: encoding what the cache lacks, and reading them from disk or from memory."""

import hashlib
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from czsl.cache import eviction, store
from czsl.cache.eviction import GB, format_size
from czsl.cache.store import TokenCache
from czsl.data.digests import inspected_digests, pixel_digests
from czsl.data.features import FeatureFile
from czsl.data.pixels import CPU, Pixels, Source, read_ahead
from czsl.data.transforms import Preprocessing
from czsl.utils import distributed
from czsl.utils.device import Runtime
from czsl.utils.errors import CzslError
from czsl.utils.files import unwritable_caches

log = logging.getLogger(__name__)

LONG_WAIT = 600  # seconds of encoding, from which a run says so before it begins
MANY_IMAGES = 1000  # below it the encoder is not timed for that
SECONDS_PER_REPORT = 20

SAFE_SHARE = 0.25  # of the free memory. The rest is for the model, and for other runs that start at the same moment.
LARGEST_SHARE = 0.75  # where cache_memory_gb asks for more
MODEST_BYTES = 2**27  # on a CPU, for images that are only scored: holding more would save little time


class FrozenEncoder(Protocol):
    """The part of a backbone that training never changes."""

    preprocessing: Preprocessing

    def frozen_tokens(self, pixels: Tensor, patches: bool) -> Tensor:
        """float16 [B, T, D]. The first token is the same with and without `patches`."""

    def frozen_digest(self) -> str:
        """A hash of all that decides the tokens, for the cache's key."""

    def uses_bf16_products(self) -> bool:
        """Whether the frozen pass now multiplies in bf16, which gives other tokens than fp32."""


@dataclass(eq=False)
class Encoding:
    """An encoder with its cache, for one run."""

    encoder: FrozenEncoder
    patches: bool
    runtime: Runtime
    cache_dir: Path
    limit_gb: float | None

    def __post_init__(self) -> None:
        self.images: set[bytes] = set()  # that the run uses
        self._encoded = 0
        self._seconds = self._reported = 0.0
        self.cache = self._open_cache()

    def _open_cache(self) -> TokenCache:
        """Its key covers the encoder's weights, its preprocessing and the precision."""
        device = self.runtime.device
        dtype = self.runtime.dtype
        shape = self.encode(self._blank(1)).shape[1:]
        if device.type == "cuda" and dtype != torch.float32:
            dtype = torch.float16  # the frozen pass never runs in bf16 there
        with self.runtime.autocast():
            precision = "bf16 blocks" if self.encoder.uses_bf16_products() else dtype
        key = repr((self.encoder.frozen_digest(), self.encoder.preprocessing, precision))
        return TokenCache(self.cache_dir, hashlib.sha256(key.encode()).hexdigest()[:24], tuple(shape))

    def encode(self, pixels: Tensor) -> Tensor:
        """uint8 [B, 3, S, S] -> float16 [B, T, D], in the run's precision."""
        with self.runtime.autocast():
            tokens = self.encoder.frozen_tokens(pixels, self.patches)
        check_range(tokens)
        return tokens

    def expect(self, files: Sequence[str]) -> None:
        """Takes note of images that the run will read, and says so if encoding them will take long."""
        self.images.update(pixel_digests(files))
        self.cache.refresh()
        if (missing := self._missing()) < MANY_IMAGES:
            return
        sample = self._blank(4 if self.runtime.device.type == "cpu" else 64)
        started = time.perf_counter()
        self.encode(sample)
        seconds = (time.perf_counter() - started) / len(sample) * missing / distributed.count()
        if seconds >= LONG_WAIT:
            log.info(
                f"Encoding {missing:,} images on {self.runtime.device} will take about {_duration(seconds)}. "
                "It is done once, and carries on where it stopped. `czsl encode` does it without training."
            )

    def report(self, images: int, seconds: float) -> None:
        """Logs the progress now and then, given that this process has just taken `seconds` for `images`."""
        self._encoded += images
        self._seconds += seconds
        if self._seconds - self._reported >= SECONDS_PER_REPORT and (missing := self._missing()):
            self._reported = self._seconds
            left = _duration(missing * self._seconds / self._encoded / distributed.count())
            log.info(f"Encoded {len(self.images) - missing:,} of {len(self.images):,} images; about {left} left.")

    def _missing(self) -> int:
        return sum(map(self.cache.lacks, self.images))

    def _blank(self, count: int) -> Tensor:
        side = self.encoder.preprocessing.crop
        return torch.zeros(count, 3, side, side, dtype=torch.uint8, device=self.runtime.device)

    def make_room(self, needed: int, name: str) -> bool:
        """Says whether `needed` more bytes fit both the limit and the disk, and warns if not."""
        problem = ""
        if self.limit_gb is not None:
            keep = self.cache.shards_of([*self.images, *inspected_digests()])  # also of splits yet to be read
            if not eviction.make_room(self.cache_dir, self.limit_gb, needed, keep):
                problem = f"this run's files would exceed cache_limit_gb={self.limit_gb:g}. Raise the limit"
        if not problem and needed > (free := self.cache.free_bytes()):
            problem = f"{self.cache_dir} has {format_size(free)} to spare. Set cache_dir to a larger disk"
        if problem and needed:
            log.warning(
                f"Going on without the token cache for {name} images: it needs {format_size(needed)}, and {problem}. "
                "Results are the same, only slower."
            )
        return not (problem and needed)


class DiskTokens(Source):
    """The tokens of some image files. Every read is checked, and what is damaged or gone is encoded again."""

    def __init__(self, encoding: Encoding, files: Sequence[str], name: str) -> None:
        self.encoding = encoding
        self.cache = encoding.cache
        self.name = name
        self.images = pixel_digests(files)
        # A file that is edited meanwhile must not have its tokens stored under the old digest.
        self.pixels = Pixels(files, encoding.encoder.preprocessing, digests=self.images)
        self.can_write = True
        encoding.images.update(self.images)

    def build(self) -> bool:
        """Every rank must call it. Says whether the cache now holds all the images."""
        self.cache.refresh()
        for shard in self.cache.shards_of(self.images):
            eviction.touch(shard)
        needed = self.cache.bytes_to_add(self.images)
        self.can_write = self.encoding.make_room(needed, self.name)
        if needed and self.can_write and self.cache.cache_dir not in unwritable_caches:
            log.info(f"Caching frozen tokens of {self.name} images: {format_size(needed)} in {self.cache.folder}")
        distributed.barrier()  # so that no rank counts another's new shards twice
        self._fill(distributed.share(self._shards))
        distributed.barrier()
        self._fill(self._shards)  # whatever is still missing was written to another node's disk
        return not self.cache.bytes_to_add(self.images)

    def blank(self, count: int, pinned: bool) -> Tensor:
        return torch.empty(count, *self.cache.token_shape, dtype=torch.float16, pin_memory=pinned)

    def fetch(self, rows: np.ndarray, epoch: int, out: np.ndarray, device: torch.device) -> list[Any]:
        """The notes are the images that could not be read."""
        images = [self.images[row] for row in rows.tolist()]
        return [images[place] for place in self.cache.read(images, out)]

    def deliver(self, fetched: Tensor, notes: list[Any], rows: np.ndarray, device: torch.device) -> Tensor:
        if notes:
            self.cache.discard_damaged(notes)
            self._fill(self._shards)
            if places := self.cache.read([self.images[row] for row in rows.tolist()], fetched.numpy()):  # read-only
                pixels = self.pixels.read(rows[places]).to(self.encoding.runtime.device)
                fetched[places] = self.encoding.encode(pixels).cpu()
        return fetched.to(device, non_blocking=True)

    @cached_property
    def _shards(self) -> list[list[int]]:
        """A row for each distinct image, cut in the same way in every process, whatever each finds cached."""
        rows = list({image: row for row, image in enumerate(self.images)}.values())
        size = store.SHARD_IMAGES
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def _fill(self, shards: Sequence[list[int]]) -> None:
        if not self.can_write:
            return
        self.cache.refresh()
        runtime = self.encoding.runtime
        lacks = self.cache.lacks
        batches = [np.array(left) for shard in shards if (left := [row for row in shard if lacks(self.images[row])])]
        loaded = read_ahead(self.pixels, batches, 0, runtime.device, runtime.workers)
        started = time.perf_counter()
        for rows, pixels in zip(batches, loaded, strict=True):
            images = [self.images[row] for row in rows]
            if any(map(lacks, images)):  # another run may have got there first
                tokens = self.encoding.encode(pixels).cpu().contiguous().numpy()
                self.cache.refresh()
                self.can_write = self.cache.write(images, tokens)
                if not self.can_write:
                    return
                self.cache.refresh()
                self.encoding.report(len(rows), time.perf_counter() - started)
            started = time.perf_counter()


@dataclass(eq=False)
class FileFeatures(Source):
    """The tokens of some image `files`, from the file of `backbone=features`. `names` has each one's name there."""

    file: FeatureFile
    names: Mapping[str, str]
    patches: bool
    files: Sequence[str]

    def blank(self, count: int, pinned: bool) -> Tensor:
        tokens, width = self.file.token_shape
        return torch.empty(count, tokens if self.patches else 1, width, dtype=torch.float16, pin_memory=pinned)

    def fetch(self, rows: np.ndarray, epoch: int, out: np.ndarray, device: torch.device) -> list[Any]:
        out[:] = self.file.tokens([self.names[self.files[row]] for row in rows], self.patches)
        return []


class HeldTokens(Source):
    """The tokens of a split as one tensor, in main memory or on the GPU."""

    def __init__(self, table: Tensor) -> None:
        self.table = table  # float16 [N, T, D]

    def blank(self, count: int, pinned: bool) -> Tensor:
        return torch.empty(count, *self.table.shape[1:], dtype=torch.float16, pin_memory=pinned)

    def fetch(self, rows: np.ndarray, epoch: int, out: np.ndarray, device: torch.device) -> list[Any]:
        np.take(self.table.numpy(), rows, axis=0, out=out, mode="clip")  # the default mode would copy twice
        return []

    def read(self, rows: np.ndarray, epoch: int = 0) -> Tensor:
        return self.table[torch.tensor(rows, device=self.table.device)].cpu()


class MemoryBudget:
    """The memory that all of one run's tokens may take together."""

    def __init__(self, runtime: Runtime, limit_gb: float | None) -> None:
        self.runtime = runtime
        self.limit_gb = limit_gb
        self._held = {runtime.device: 0, CPU: 0}

    def allocate(self, shape: tuple[int, ...], every_step: bool) -> tuple[Tensor | None, str]:
        """An empty float16 table in the fastest place that has room for it, if any has, and that place in words."""
        runtime = self.runtime
        size = 2 * prod(shape)
        if runtime.device == CPU:
            is_worth_it = every_step or size <= MODEST_BYTES or self.limit_gb is not None
            places = [(CPU, size, runtime.free_memory(), "in memory")] if is_worth_it else []
        else:
            rounded = 1 << (size - 1).bit_length()  # PyTorch pins memory in powers of two
            places = [
                (runtime.device, size, runtime.free_memory(), f"on {runtime.device}"),
                (CPU, rounded, runtime.free_host_memory(), "in pinned memory"),
            ]
        for device, cost, free, words in places:
            if self._allows(device, cost, free):
                with suppress(RuntimeError):  # another process has just taken the memory
                    pinned = device == CPU and runtime.device.type == "cuda"
                    table = torch.empty(shape, dtype=torch.float16, device=device, pin_memory=pinned)
                    self._held[device] += cost
                    return table, words
        return None, "on disk"

    def _allows(self, device: torch.device, cost: int, free: int) -> bool:
        if self.limit_gb is not None and sum(self._held.values()) + cost > self.limit_gb * GB:
            return False
        held = self._held[device]
        return held + cost <= (SAFE_SHARE if self.limit_gb is None else LARGEST_SHARE) * (held + free)


def check_range(tokens: Tensor) -> None:
    """Raises if a token is not finite. Frozen tokens are float16, in which anything beyond 65,504 becomes infinite."""
    if not all(extreme.isfinite() for extreme in tokens.aminmax()):
        raise CzslError(
            "The backbone's tokens are NaN or outside float16's range of ±65,504, in which czsl keeps them. "
            "Use a backbone whose output is normalised, or scale the output of your own. "
            "On a GPU the overflow may be inside the backbone, which precision=fp32 avoids."
        )


def progress(items: Sequence, title: str) -> tqdm:
    """Iterates over `items` with a progress bar, which only the first process shows, and only on a terminal."""
    return tqdm(items, desc=title, leave=False, disable=None if distributed.is_main() and len(items) else True)


def _duration(seconds: float) -> str:
    hours, minutes = divmod(max(round(seconds / 60), 1), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
