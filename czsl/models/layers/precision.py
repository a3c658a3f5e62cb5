"""Leaving mixed precision, for the small differences and long sums that half precision would lose."""

import torch
from torch import Tensor


def full_precision(tensor: Tensor) -> Tensor:
    """At least float32. Unlike `float()`, it leaves float64 as it is."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
