"""Building blocks for models: cosine losses, an MLP, the classes of the pair loss, and work in chunks.

Shapes: B images, N labels, P pairs, A attributes, O objects, E embedding width.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from czsl.data.vocabulary import SPLITS, Vocabulary

# The pairs that training knows of: its own, every pair of the dataset, or all attribute x object.
Negatives = Literal["seen", "closed", "open"]

# The most numbers in one tensor of `in_chunks`. A transformer block holds about 20 such tensors at once.
CPU_NUMBERS = 2**22
GPU_NUMBERS = 2**25


def cosines(embeddings: Tensor, table: Tensor) -> Tensor:
    """The cosines [B, N] between `embeddings` [B, E] and the rows of `table` [N, E].

    They are computed outside mixed precision, whose rounding a logit scale of 100 would magnify.
    """
    embeddings = full_precision(embeddings)
    with torch.autocast(embeddings.device.type, enabled=False):
        return F.normalize(embeddings, dim=-1) @ F.normalize(table.to(embeddings.dtype), dim=-1).T


def cosine_cross_entropy(embeddings: Tensor, table: Tensor, targets: Tensor, scale: float) -> Tensor:
    """The mean cross-entropy of the logits `scale * cosines(embeddings, table)`.

    Args:
        embeddings: [B, E], one per image.
        table: [N, E], one row per class.
        targets: [B], each image's row of `table`.
        scale: 1 / temperature.
    """
    return F.cross_entropy(scale * cosines(embeddings, table), targets)


class UniformDropout(nn.Dropout):
    """`nn.Dropout` by comparing uniform draws, which on a CPU takes a quarter of the time of Bernoulli draws."""

    def forward(self, features: Tensor) -> Tensor:
        if not (self.training and features.is_cpu and 0 < self.p < 1):
            return super().forward(features)
        return features * torch.rand(features.shape).ge_(self.p).div_(1 - self.p).to(features.dtype)


def embedder(width: int, hidden_width: int | Sequence[int], label_width: int, dropout: float = 0.5) -> nn.Sequential:
    """An MLP [..., width] -> [..., label_width]: Linear, LayerNorm, ReLU and dropout per hidden layer, then a Linear.

    Args:
        width: the input's width, usually `backbone.width`.
        hidden_width: the width of the hidden layer, or a list of widths for several.
        label_width: the output's width, usually `labels.width`.
        dropout: the probability of dropping a hidden unit.
    """
    widths = [width, *([hidden_width] if isinstance(hidden_width, int) else hidden_width)]
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Linear(before, after), nn.LayerNorm(after), nn.ReLU(), UniformDropout(dropout)]
    return nn.Sequential(*layers, nn.Linear(widths[-1], label_width))


class BatchNorm(nn.BatchNorm1d):
    """`nn.BatchNorm1d` for features [..., width], with statistics over every axis but the last.

    A single row, as an epoch's last batch may be, is normalised with the running statistics.
    """

    def forward(self, features: Tensor) -> Tensor:
        rows = features.flatten(0, -2)
        if len(rows) > 1:
            return super().forward(rows).view_as(features)
        return F.batch_norm(rows, self.running_mean, self.running_var, self.weight, self.bias).view_as(features)


class PairClasses(nn.Module):
    """The classes of the pair loss. Tables mark a model that has any classes beyond the training pairs.

    Args:
        vocabulary: the model's vocabulary.
        negatives: `seen` for the training pairs, `closed` for every pair of the dataset, or `open` for all attribute x
            object.

    Attributes:
        pairs: [P, 2], each class's attribute and object index.
        index: [A, O], each pair's class, or -1.
    """

    pairs: Tensor
    index: Tensor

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
        """The classes [B] of `pairs` [B, 2], with -1 for a pair that is not a class."""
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
