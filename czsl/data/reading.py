"""Reading batches ahead in threads. Unlike loader processes, they copy nothing and need no shared memory."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

BATCHES_AHEAD = 2
CPU = torch.device("cpu")


class Source(Protocol):
    def read(self, rows: np.ndarray, epoch: int = 0) -> Tensor:
        """uint8 pixels [B, 3, H, W], or float16 frozen tokens [B, T, D], on the CPU."""


class ThreadedSource:
    """A source that is read in two stages: `fetch` in any thread, then `deliver` in the thread that computes."""

    def blank(self, count: int, pinned: bool) -> Tensor:
        """Room for `count` images."""
        raise NotImplementedError

    def fetch(self, rows: np.ndarray, epoch: int, out: np.ndarray, device: torch.device) -> list[Any]:
        """Fills `out`, and returns notes for `deliver`."""
        raise NotImplementedError

    def deliver(self, fetched: Tensor, notes: list[Any], rows: np.ndarray, device: torch.device) -> Tensor:
        return fetched.to(device, non_blocking=True)

    def read(self, rows: np.ndarray, epoch: int = 0) -> Tensor:
        (inputs,) = read_ahead(self, [rows], epoch, CPU, threads=0)
        return inputs


def read_ahead(
    source: ThreadedSource, batches: Sequence[np.ndarray], epoch: int, device: torch.device, threads: int
) -> Iterator[Tensor]:
    """The threads share each batch, so the first comes soon and memory does not grow with their number."""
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
            shares = zip(np.array_split(rows, threads), np.array_split(out.numpy(), threads), strict=True)
            started.append((rows, out, [pool.submit(source.fetch, some, epoch, room, device) for some, room in shares]))
            if len(started) > BATCHES_AHEAD:
                yield finish(*started.popleft())
        while started:
            yield finish(*started.popleft())
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
