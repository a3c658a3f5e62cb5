"""Bounds the memory of work that is done row by row."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

# In one of a chunk's tensors. A transformer block holds about 20 such at once.
CPU_NUMBERS = 2**22
GPU_NUMBERS = 2**25


def in_chunks(work: Callable[..., Tensor], *tensors: Tensor, row_size: int) -> Tensor:
    """`work(*tensors)`, a few rows at a time, where each row grows to `row_size` numbers on the way.

    Only one chunk's activations are kept: if there are more, they are recomputed in the backward pass.
    """
    rows = max((CPU_NUMBERS if tensors[0].is_cpu else GPU_NUMBERS) // row_size, 1)
    if len(tensors[0]) <= rows:
        return work(*tensors)
    chunks = zip(*(tensor.split(rows) for tensor in tensors), strict=True)
    if torch.is_grad_enabled():
        return torch.cat([checkpoint(work, *chunk, use_reentrant=False) for chunk in chunks])
    return torch.cat([work(*chunk) for chunk in chunks])
