"""What CGE, Co-CGE, CAPE and ProtoProp share: the global token is embedded, and a network makes a vector per pair."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from czsl.backbones.base import Backbone
from czsl.data.vocabulary import World
from czsl.labels.base import Labels, Paths
from czsl.models.base import Model
from czsl.models.fusion import Fusion
from czsl.models.parts import embedder
from czsl.models.scoring import Scoring, cosine_scoring
from czsl.utils.errors import CzslError

ImageForm = Literal["auto", "frozen", "tuned"]  # auto: tuned if any part of the backbone is trained


class PairClassifier(Model):
    """The base of models whose score is the dot product of an embedded global token with a vector per pair.

    A subclass sets `embedder`, [B, D] -> [B, E], and defines `pair_table` and `losses`.
    """

    paths = ("pair",)
    normalises_images: ClassVar[bool] = True
    embedder: nn.Module

    def pair_table(self, world: World) -> Callable[[Tensor], Tensor]:
        """Any pairs [P, 2] -> [P, E]. What depends on the whole world is computed here, once."""
        raise NotImplementedError

    def embed(self, tokens: Tensor) -> Paths:
        return Paths(pair=self.embedder(tokens[:, 0]))

    def scoring(self, world: World) -> Scoring:
        images = self._unit_embeddings if self.normalises_images else self.embed
        return cosine_scoring(images, self.pair_table(world), Paths())

    def fusions(self) -> list[Fusion]:
        return [Fusion()]

    @torch.no_grad()
    def label_tables(self, pairs: np.ndarray) -> Paths:
        return Paths(pair=self.pair_table("closed")(torch.from_numpy(pairs).to(self.device))).normalised()


def image_embedder(
    backbone: Backbone, form: ImageForm, hidden_widths: Sequence[int], width: int, dropout: float
) -> nn.Module:
    """The layers from the global token [B, D] to an embedding [B, width].

    On a frozen backbone they are an MLP of `hidden_widths`. A tuned backbone needs at most a change of width.
    """
    if form == "frozen" or (form == "auto" and not backbone.is_tuned):
        return embedder(backbone.width, hidden_widths, width, dropout).append(nn.ReLU())
    return nn.Identity() if width == backbone.width else nn.Sequential(nn.Linear(backbone.width, width), nn.ReLU())


def require_bare_words(labels: Labels) -> None:
    """Refuses labels that compose pairs themselves, as nothing would read or train those weights."""
    kind = type(labels)
    if kind.pair_table is not Labels.pair_table or kind.primitive_tables is Labels.primitive_tables:
        raise CzslError(f"This model composes pairs from word vectors, not {kind.__name__}. Use labels=word_vectors.")
