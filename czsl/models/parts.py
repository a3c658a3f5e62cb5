"""Pieces that several models are built from."""

from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.data.vocabulary import SPLITS, Vocabulary

Negatives = Literal["seen", "closed", "open"]


def cosines(embeddings: Tensor, table: Tensor) -> Tensor:
    """[B, E], [N, E] -> [B, N]. Outside mixed precision: a logit scale of 100 would magnify its rounding."""
    dtype = torch.promote_types(embeddings.dtype, torch.float32)
    with torch.autocast(embeddings.device.type, enabled=False):
        return F.normalize(embeddings.to(dtype), dim=-1) @ F.normalize(table.to(dtype), dim=-1).T


def cosine_cross_entropy(embeddings: Tensor, table: Tensor, targets: Tensor, scale: float) -> Tensor:
    return F.cross_entropy(scale * cosines(embeddings, table), targets)


def embedder(width: int, hidden_width: int, label_width: int, dropout: float) -> nn.Sequential:
    """The two-layer MLP from a token into the labels' space."""
    return nn.Sequential(
        nn.Linear(width, hidden_width),
        nn.LayerNorm(hidden_width),
        nn.ReLU(),
        nn.Dropout(dropout),
        nn.Linear(hidden_width, label_width),
    )


class PairClasses(nn.Module):
    """The classes of the pair loss: the training pairs, every pair of the dataset, or all attribute x object."""

    pairs: Tensor  # [P, 2]
    index: Tensor  # [A, O]

    def __init__(self, vocabulary: Vocabulary, negatives: Negatives) -> None:
        super().__init__()
        splits = SPLITS if negatives == "closed" else ()
        pairs = vocabulary.candidates("open" if negatives == "open" else "closed", *splits)
        index = np.full(vocabulary.shape, -1)
        index[pairs[:, 0], pairs[:, 1]] = np.arange(len(pairs))
        self.register_buffer("pairs", torch.from_numpy(pairs), persistent=False)
        self.register_buffer("index", torch.from_numpy(index), persistent=False)

    def targets(self, pairs: Tensor) -> Tensor:
        return self.index[pairs[:, 0], pairs[:, 1]]
