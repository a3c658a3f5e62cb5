"""Sharing work between the processes that torchrun starts. With one process, all of this does nothing."""

import atexit
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import wraps
from itertools import zip_longest
from typing import Any, ParamSpec, TypeVar

import torch
import torch.distributed as dist

from czsl.utils import torchrun
from czsl.utils.errors import CzslError

P = ParamSpec("P")
T = TypeVar("T")

PATIENCE = timedelta(hours=2)  # a rank may wait this long while another downloads weights or checks images


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Joins torchrun's processes, if there are several.

    The group outlives the block: in a sweep, a second one would find the first one's addresses in the store.
    """
    if torchrun.world_size() > 1 and count() == 1:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
        atexit.register(_leave_group)
    try:
        yield
    except BaseException:
        atexit.unregister(_leave_group)  # it would wait for the other ranks, which torchrun stops once this one exits
        raise


def _leave_group() -> None:
    if count() > 1:
        dist.destroy_process_group()


def count() -> int:
    """The number of processes that share the work: 1 until `process_group` has joined them."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    """This process's number among them."""
    return dist.get_rank() if count() > 1 else 0


def is_main() -> bool:
    """Whether this is the process that writes files and prints."""
    return rank() == 0


def barrier() -> None:
    """Waits until every process has got here."""
    if count() > 1:
        dist.barrier()


def from_main(compute: Callable[[], T]) -> T:
    """Runs `compute` on rank 0 alone and hands its result to every rank."""
    if count() == 1:
        return compute()
    box: list[Any] = [None]
    if is_main():
        try:
            box[0] = compute()
        except (CzslError, OSError) as error:  # so that the others stop with it too, and not with a broken connection
            box[0] = error
    dist.broadcast_object_list(box)
    if isinstance(box[0], CzslError | OSError):
        raise box[0]
    return box[0]


def on_main(function: Callable[P, T]) -> Callable[P, T]:
    """Makes every call of `function` go through `from_main`. Every rank must make the call."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return from_main(lambda: function(*args, **kwargs))

    return call


@contextmanager
def main_first() -> Iterator[None]:
    """For work that fills a cache: the other ranks then find it done."""
    if not is_main():
        barrier()
    try:
        yield
    except CzslError:
        if is_main():  # the others then meet the same mistake, and report it in the same words
            barrier()
        raise
    if is_main():
        barrier()


def share(items: Sequence[T]) -> Sequence[T]:
    """This rank's items. Nothing is padded, so each item is handled exactly once."""
    return items[rank() :: count()]


def gather_shares(results: list[T]) -> list[T]:
    """The inverse of `share`: every rank's results, in the order of the items."""
    if count() == 1:
        return results
    shares: list[Any] = [None] * count()
    dist.all_gather_object(shares, results)
    return [result for turn in zip_longest(*shares) for result in turn if result is not None]


def copy_from_main(tensors: Iterable[torch.Tensor]) -> None:
    """Overwrites the tensors with rank 0's, in place."""
    if count() > 1:
        for tensor in tensors:
            dist.broadcast(tensor, 0)
