"""How a model scores pairs. Shapes: B images, P pairs, A attributes, O objects, E embedding width."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from czsl.labels.base import Paths

Table = Tensor | tuple[Tensor, ...]  # each leads with P


def _as_they_are(pairs: Tensor) -> Tensor:
    return pairs


@dataclass(frozen=True)
class Scoring:
    """What `Model.scoring` returns: a model's scores in one world, as functions that the evaluator calls.

    It calls `images` once per batch and `pair` on one tile of pairs at a time, so all scores are never held at once. A
    score must not depend on the other images of its batch, nor on the other pairs of its tile.

    Args:
        images: tokens [B, T, D] -> whatever the scores need of a batch of images.
        pair: the result of `images`, and a tile of the table -> the pair scores [B, P]. None for a model that scores
            only primitives.
        table: any pairs [P, 2] -> whatever `pair` needs of them: a tensor [P, ...], or a tuple of such. By default, the
            pairs themselves.
        primitives: the result of `images` -> the attribute scores [B, A] and the object scores [B, O].
        cost: how many numbers `pair` holds at once for each image and pair. Tiles shrink by this factor.
    """

    images: Callable[[Tensor], Any]
    pair: Callable[[Any, Any], Tensor] | None = None
    table: Callable[[Tensor], Table] = _as_they_are
    primitives: Callable[[Any], tuple[Tensor, Tensor]] | None = None
    cost: int = 1

    def among(self, attributes: np.ndarray) -> "Scoring":
        """For pairs of only the `attributes` (bool [A]), so that no other takes a share of their softmax."""
        if (everyones := self.primitives) is None or attributes.all():
            return self
        others = torch.from_numpy(~attributes)

        def primitives(images: Any) -> tuple[Tensor, Tensor]:
            of_attributes, of_objects = everyones(images)
            return of_attributes.masked_fill(others.to(of_attributes.device), -torch.inf), of_objects

        return replace(self, primitives=primitives)


def dot_products(embeddings: Tensor, table: Tensor) -> Tensor:
    """The dot products [B, N] between `embeddings` [B, E] and the rows of `table` [N, E].

    They are computed outside mixed precision, whose rounding a logit scale of 100 would magnify.
    """
    dtype = torch.promote_types(embeddings.dtype, torch.float32)
    with torch.autocast(embeddings.device.type, enabled=False):
        return (table.to(dtype) @ embeddings.to(dtype).T).T  # the evaluator reads scores pair by pair


def cosine_scoring(
    embed: Callable[[Tensor], Paths], pair_table: Callable[[Tensor], Tensor] | None, primitive_tables: Paths
) -> Scoring:
    """The default `Scoring`: a cosine on each path. All embeddings and tables must be unit vectors.

    Args:
        embed: tokens [B, T, D] -> an embedding [B, E] for each path.
        pair_table: pairs [P, 2] -> [P, E]. None without a pair path.
        primitive_tables: [A, E] and [O, E], or an empty `Paths()` without those paths.
    """

    def pair(images: Paths, table: Tensor) -> Tensor:
        return dot_products(images.get("pair"), table)

    def primitives(images: Paths) -> tuple[Tensor, Tensor]:
        attribute, obj = (dot_products(images.get(path), primitive_tables.get(path)) for path in Paths._fields[1:])
        return attribute, obj

    has_primitives = primitive_tables.attribute is not None
    return Scoring(
        embed, pair if pair_table else None, pair_table or _as_they_are, primitives if has_primitives else None
    )
