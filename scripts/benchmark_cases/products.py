"""Sets a piece of work's matrix products apart: to time them alone, or to run the rest without them."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from .measuring import seconds_of

PRODUCTS = {"mm", "addmm", "addmm_", "bmm", "baddbmm", "baddbmm_"}  # what linear, matmul and einsum come down to
TRIALS = 5

Operand = tuple[torch.Size, bool]  # its shape, and whether it is stored transposed


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[tuple[Operand, ...]] = Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket.__name__ in PRODUCTS:
            self.counts[tuple((operand.shape, operand.stride(-1) != 1) for operand in args[-2:])] += 1
        return func(*args, **(kwargs or {}))


class WithoutProducts(TorchDispatchMode):
    """Linear layers give zeros. Every tensor is still made and kept as usual, so memory is measured far sooner."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
            left, right = args[-2:]
            return left.new_zeros(len(left), right.shape[1])
        return func(*args, **(kwargs or {}))


def product_seconds(work: Callable[[], Any], device: torch.device) -> float:
    """Records the products of one call, backward passes included, and times each shape into memory that is ready.
    No tuning of the rest can go below this."""
    with _Recorder() as recorder:
        work()

    def filled(shape: torch.Size, is_transposed: bool) -> Tensor:
        values = torch.rand(shape, device=device)
        return values.mT.contiguous().mT if is_transposed else values

    total = 0.0
    for operands, count in recorder.counts.items():
        left, right = (filled(*operand) for operand in operands)
        product = partial(torch.matmul, left, right, out=left @ right)
        total += count * sorted(seconds_of(product, device) for _ in range(TRIALS))[TRIALS // 2]
    return total
