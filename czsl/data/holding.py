"""Cached tokens that are held on the device or in main memory, and the choice of where."""

from contextlib import suppress
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from czsl.data.cache_folder import GB
from czsl.data.reading import CPU, ThreadedSource
from czsl.runtime import Runtime

SAFE_SHARE = 0.25  # of the free memory. The rest is for the model, and for other runs that start at the same moment.
LARGEST_SHARE = 0.75  # where cache_memory_gb asks for more
MODEST_BYTES = 2**27  # on a CPU, for images that are only scored: holding more would save little time


class HeldTokens(ThreadedSource):
    def __init__(self, table: Tensor) -> None:
        self.table = table  # float16 [N, T, D]

    def blank(self, count: int, pinned: bool) -> Tensor:
        return torch.empty(count, *self.table.shape[1:], dtype=torch.float16, pin_memory=pinned)

    def fetch(self, rows: np.ndarray, epoch: int, out: np.ndarray, device: torch.device) -> list[Any]:
        np.take(self.table.numpy(), rows, axis=0, out=out, mode="clip")  # the default mode would copy twice
        return []

    def read(self, rows: np.ndarray, epoch: int = 0) -> Tensor:
        return self.table[torch.tensor(rows, device=self.table.device)].cpu()


class Allowance:
    """The memory that all of one run's tokens may take together."""

    def __init__(self, runtime: Runtime, limit_gb: float | None) -> None:
        self.runtime, self.limit_gb = runtime, limit_gb
        self._held = {runtime.device: 0, CPU: 0}

    def allocate(self, shape: tuple[int, ...], every_step: bool) -> tuple[Tensor | None, str]:
        """An empty float16 table in the fastest place that has room for it, if any has, and that place in words."""
        runtime, size = self.runtime, 2 * prod(shape)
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
