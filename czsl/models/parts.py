"""Pieces that several models are built from."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from czsl.data.vocabulary import SPLITS, Vocabulary

Negatives = Literal["seen", "closed", "open"]

# In one of a chunk's tensors. A transformer block holds about 20 such at once.
CPU_NUMBERS = 2**22
GPU_NUMBERS = 2**25


def cosines(embeddings: Tensor, table: Tensor) -> Tensor:
    """[B, E], [N, E] -> [B, N]. Outside mixed precision: a logit scale of 100 would magnify its rounding."""
    dtype = torch.promote_types(embeddings.dtype, torch.float32)
    with torch.autocast(embeddings.device.type, enabled=False):
        return F.normalize(embeddings.to(dtype), dim=-1) @ F.normalize(table.to(dtype), dim=-1).T


def cosine_cross_entropy(embeddings: Tensor, table: Tensor, targets: Tensor, scale: float) -> Tensor:
    return F.cross_entropy(scale * cosines(embeddings, table), targets)


class UniformDropout(nn.Dropout):
    """On a CPU, comparing uniform draws takes a quarter of the time of PyTorch's Bernoulli draws."""

    def forward(self, features: Tensor) -> Tensor:
        if not (self.training and features.is_cpu and 0 < self.p < 1):
            return super().forward(features)
        return features * torch.rand(features.shape).ge_(self.p).div_(1 - self.p).to(features.dtype)


def embedder(width: int, hidden_width: int | Sequence[int], label_width: int, dropout: float = 0.5) -> nn.Sequential:
    """An MLP into the labels' space: Linear, LayerNorm, ReLU and dropout for each hidden width, then a Linear."""
    widths = [width, *([hidden_width] if isinstance(hidden_width, int) else hidden_width)]
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Linear(before, after), nn.LayerNorm(after), nn.ReLU(), UniformDropout(dropout)]
    return nn.Sequential(*layers, nn.Linear(widths[-1], label_width))


class BatchNorm(nn.BatchNorm1d):
    """Over every axis but the last. A lone row, as an epoch's last batch may be, takes the running statistics."""

    def forward(self, features: Tensor) -> Tensor:
        rows = features.flatten(0, -2)
        if len(rows) > 1:
            return super().forward(rows).view_as(features)
        return F.batch_norm(rows, self.running_mean, self.running_var, self.weight, self.bias).view_as(features)


class PairClasses(nn.Module):
    """The classes of the pair loss: the training pairs, every pair of the dataset, or all attribute x object."""

    pairs: Tensor  # [P, 2]
    index: Tensor  # [A, O]: a pair's class, or -1

    def __init__(self, vocabulary: Vocabulary, negatives: Negatives = "seen") -> None:
        super().__init__()
        self.negatives = negatives
        splits = SPLITS if negatives == "closed" else ()
        pairs = vocabulary.candidates("open" if negatives == "open" else "closed", *splits)
        index = np.full(vocabulary.shape, -1)
        index[pairs[:, 0], pairs[:, 1]] = np.arange(len(pairs))
        self.register_buffer("pairs", torch.from_numpy(pairs), persistent=False)
        self.register_buffer("index", torch.from_numpy(index), persistent=False)

    def targets(self, pairs: Tensor) -> Tensor:
        return self.index[pairs[:, 0], pairs[:, 1]]


def full_precision(tensor: Tensor) -> Tensor:
    """At least float32. Unlike `float()`, it leaves float64 as it is."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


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
