"""The embeddings of some training images for one primitive, and retrieval from them. Shapes: N entries, K retrieved."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from czsl.data.dataset import Samples
from czsl.models.parts import cosines

EXCLUDED = -1e4  # far below any cosine, yet finite: a softmax over excluded entries alone is not NaN


class Database(nn.Module):
    embeddings: Tensor  # [N, E], not normalised
    pairs: Tensor  # [N, 2]
    rows: Tensor  # [N]: places in the training split

    def __init__(self, width: int) -> None:
        super().__init__()
        self.names: list[str] = []
        self.register_buffer("embeddings", torch.empty(0, width))
        self.register_buffer("pairs", torch.empty(0, 2, dtype=torch.long))
        self.register_buffer("rows", torch.empty(0, dtype=torch.long))
        self.register_load_state_dict_pre_hook(_resize_to_saved)

    def choose(self, samples: Samples, rows: np.ndarray) -> None:
        self.names = [samples.names[row] for row in rows]
        self.pairs = torch.from_numpy(samples.pairs[rows]).to(self.rows.device)
        self.rows = torch.from_numpy(rows).to(self.rows.device)

    def search(self, queries: Tensor, count: int, excluded: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Eq. 1: the cosines and entries [B, K] of the nearest. `excluded` is bool [B, N]."""
        similarities = cosines(queries, self.embeddings)
        if excluded is not None:
            similarities = similarities.masked_fill(excluded, EXCLUDED)
        values, entries = similarities.topk(min(count, len(self.embeddings)), dim=1)
        return values, entries

    def get_extra_state(self) -> list[str]:
        return self.names

    def set_extra_state(self, state: list[str]) -> None:
        self.names = list(state)


def _resize_to_saved(database: Database, state: dict[str, Any], prefix: str, *_: object) -> None:
    """The size depends on the training images, which loading a checkpoint must not need."""
    for name, buffer in list(database.named_buffers()):
        setattr(database, name, buffer.new_empty(len(state[prefix + name]), *buffer.shape[1:]))
