"""RAPR's retrieval module: a database of training images for each primitive, and Eq. 1 to 3.

Shapes: N entries, K retrieved.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from czsl.data.dataset import Samples
from czsl.data.sampler import sample_evenly, without_dominant_pairs
from czsl.labels.base import PRIMITIVES, Paths
from czsl.models.base import Batch, Neighbours, TrainingImages
from czsl.models.parts import cosines
from czsl.models.rapr.losses import balanced_retrieval_loss, sigmoid_retrieval_loss

EXCLUDED = -1e4  # far below any cosine, yet finite: a softmax over excluded entries alone is not NaN

Exclusion = Literal["none", "self"]
RetrievalLoss = Literal["sigmoid", "sigmoid_mean", "balanced", "balanced_retrieved"]


class Database(nn.Module):
    """The embeddings [N, E] of some training images, with their names and labels. Checkpoints hold all of it."""

    embeddings: Tensor  # [N, E], not normalised
    pairs: Tensor  # [N, 2]
    rows: Tensor  # [N]: positions in the training split

    def __init__(self, width: int) -> None:
        super().__init__()
        self.names: list[str] = []
        self.register_buffer("embeddings", torch.empty(0, width))
        self.register_buffer("pairs", torch.empty(0, 2, dtype=torch.long))
        self.register_buffer("rows", torch.empty(0, dtype=torch.long))
        self.register_load_state_dict_pre_hook(_resize_to_saved)

    def choose(self, samples: Samples, rows: np.ndarray) -> None:
        """Takes the training images at `rows` [N] as the entries. Their embeddings are set apart."""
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


class Search(NamedTuple):
    """How the databases are filled and searched. `Rapr` describes each option."""

    images_per_primitive: int
    same_images: bool
    neighbours: int
    neighbour_scale: float
    neighbour_gradient: bool
    retrieved_share: float
    exclude: Exclusion


class Retrieval(nn.Module):
    """The attribute and the object database, of `width` E. `path` names one of them, and `queries` are [B, E]."""

    def __init__(self, width: int, search: Search) -> None:
        super().__init__()
        self.attribute = Database(width)
        self.object = Database(width)
        self.search = search

    def rebuild(self, training: TrainingImages, embed: Callable[[Tensor], Paths]) -> None:
        """Draws the images on the first call, and encodes each once, even if both databases hold it."""
        databases = self.attribute, self.object
        if not self.attribute.names:
            pairs, count = training.samples.pairs, self.search.images_per_primitive
            drawn = [sample_evenly(pairs, c, count, np.random.default_rng([training.seed, c])) for c in (0, 1)]
            if self.search.same_images:
                drawn = [without_dominant_pairs(pairs, drawn[0])] * 2
            for database, rows in zip(databases, drawn, strict=True):
                database.choose(training.samples, rows)
        rows_of_both = torch.cat([database.rows for database in databases]).unique()
        encoded = training.encode(
            rows_of_both.cpu().numpy(), lambda tokens: torch.stack([*map(embed(tokens).get, PRIMITIVES)], dim=1)
        )
        for column, database in enumerate(databases):
            database.embeddings = encoded[torch.searchsorted(rows_of_both, database.rows), column].float()

    def retrieve(self, path: str, queries: Tensor, batch: Batch | None = None) -> tuple[Tensor, Tensor]:
        """The weights (Eq. 2) and entries [B, K] of the neighbours. `batch` is given in training."""
        similarities, entries = getattr(self, path).search(queries, self.search.neighbours, self._excluded(path, batch))
        if not self.search.neighbour_gradient:
            similarities = similarities.detach()
        return (self.search.neighbour_scale * similarities).softmax(dim=1), entries

    def augment(self, path: str, queries: Tensor, weights: Tensor, entries: Tensor) -> Tensor:
        """`queries` mixed with the neighbours that `retrieve` found, [B, E]."""
        retrieved = (weights[..., None] * getattr(self, path).embeddings[entries]).sum(dim=1)  # Eq. 2
        return self.search.retrieved_share * retrieved + (1 - self.search.retrieved_share) * queries  # Eq. 3

    def matches(self, path: str, entries: Tensor, batch: Batch) -> Tensor:
        """bool [B, K]: the `entries` that have their image's attribute, or object."""
        column = PRIMITIVES.index(path)
        return getattr(self, path).pairs[entries, column] == batch.pairs[:, column, None]

    def loss(self, path: str, queries: Tensor, mixed: Tensor, batch: Batch, count: int, form: RetrievalLoss) -> Tensor:
        """The retrieval loss over the `count` nearest entries. `mixed` is what `augment` made of the `queries`."""
        database, excluded = getattr(self, path), self._excluded(path, batch)
        similarities, entries = database.search(mixed if form == "balanced" else queries, count, excluded)
        matches = self.matches(path, entries, batch)
        counted = similarities > EXCLUDED
        if form == "balanced_retrieved":
            similarities = cosines(mixed, database.embeddings).gather(1, entries)
        if form.startswith("balanced"):
            return balanced_retrieval_loss(similarities, matches & counted, ~matches & counted)
        summed = sigmoid_retrieval_loss(similarities, matches & counted, ~matches & counted)
        return summed / similarities.shape[1] if form == "sigmoid_mean" else summed

    def neighbours(self, embeddings: Paths) -> dict[str, Neighbours]:
        """What each database retrieves, for reports."""
        found = {}
        for path in PRIMITIVES:
            database = getattr(self, path)
            weights, entries = self.retrieve(path, embeddings.get(path))
            names = [[database.names[entry] for entry in row] for row in entries.tolist()]
            found[path] = Neighbours(names, database.pairs[entries], weights)
        return found

    def _excluded(self, path: str, batch: Batch | None) -> Tensor | None:
        if batch is None or self.search.exclude == "none":
            return None
        return batch.rows[:, None] == getattr(self, path).rows
