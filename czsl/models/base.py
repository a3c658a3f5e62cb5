"""The model contract. Training, evaluation, prediction and reports know a model by this alone.

Shapes: B images, T tokens, D backbone width, E label width, P pairs, K neighbours.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.base import Backbone
from czsl.data.dataset import Samples
from czsl.labels.base import Labels, Paths
from czsl.models.fusion import Fusion

TABLE_CHUNK = 2**14  # pairs embedded at a time for evaluation


@dataclass(frozen=True)
class Batch:
    views: Tensor  # [1, B, T, D]; with partners [3, B, T, D]: the images, same-attribute and same-object partners
    pairs: Tensor  # [B, 2]
    rows: Tensor  # [B]: places in the training split

    @property
    def tokens(self) -> Tensor:
        return self.views[0]


@dataclass(frozen=True)
class Losses:
    terms: dict[str, Tensor]  # already weighted; their sum is minimised
    diagnostics: dict[str, Tensor] = field(default_factory=dict)  # only logged

    @property
    def total(self) -> Tensor:
        return torch.stack(list(self.terms.values())).sum()


class Neighbours(NamedTuple):
    names: list[list[str]]  # [B][K] training images, nearest first
    pairs: Tensor  # [B, K, 2]
    weights: Tensor  # [B, K]


class TrainingImages(Protocol):
    samples: Samples
    seed: int

    def encode(self, rows: np.ndarray, encoder: Callable[[Tensor], Tensor]) -> Tensor:
        """`encoder(tokens)` for the unaugmented training images at `rows`, on the model's device."""


class Model(nn.Module):
    """A subclass takes `(backbone, labels, *, options)`; its keyword-only arguments are its config keys."""

    paths: ClassVar[tuple[str, ...]] = Paths._fields
    needs_prompts: ClassVar[bool] = False  # it compares CLIP's own image embedding with the labels
    reads_patches = False  # False: T is 1, and only the global token is cached
    needs_partners = False

    def __init__(self, backbone: Backbone, labels: Labels) -> None:
        super().__init__()
        self.backbone, self.labels, self.vocabulary = backbone, labels, labels.vocabulary

    # What a model defines.

    def embed(self, tokens: Tensor) -> Paths:
        """[B, T, D] -> an embedding [B, E] for each of `paths`."""
        raise NotImplementedError

    def losses(self, batch: Batch) -> Losses:
        raise NotImplementedError

    def fusions(self) -> list[Fusion]:
        """The first picks the epoch. After training, validation chooses among all, for each world."""
        raise NotImplementedError

    # What a model may define.

    def refresh(self, training: TrainingImages, epochs_done: int) -> None:
        """Called in eval mode without gradients, before the first epoch and after each."""

    def neighbours(self, tokens: Tensor) -> dict[str, Neighbours]:
        """Per path, the training images that it retrieves."""
        return {}

    def attention(self, tokens: Tensor) -> dict[str, Tensor]:
        """Per path, [B, side, side]: where in the image it looks."""
        return {}

    # What every model gets.

    @property
    def device(self) -> torch.device:
        return self.backbone.mean.device

    def tokens(self, inputs: Tensor) -> Tensor:
        """uint8 pixels [B, 3, H, W], or their cached frozen tokens -> [B, T, D]."""
        return self.backbone.tokens(inputs, self.reads_patches)

    def forward(self, inputs: Tensor, pairs: Tensor, rows: Tensor) -> Losses:
        return self.losses(Batch(self.tokens(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2]), pairs, rows))

    @torch.no_grad()
    def label_tables(self, pairs: np.ndarray) -> Paths:
        """Unit vectors for `pairs` [P, 2] and for all primitives."""
        table = None
        if "pair" in self.paths:
            table = torch.empty(len(pairs), self.labels.width, device=self.device)
            for start in range(0, len(pairs), TABLE_CHUNK):
                chunk = torch.from_numpy(pairs[start : start + TABLE_CHUNK]).to(self.device)
                table[start : start + TABLE_CHUNK] = F.normalize(self.labels.pair_table(chunk).float(), dim=-1)
        primitives = Paths(None, *self.labels.primitive_tables()).normalised() if "attribute" in self.paths else Paths()
        return primitives._replace(pair=table)

    def trained_state(self) -> dict[str, Any]:
        """All that a checkpoint needs: the state without the pretrained weights."""
        tuned = {f"backbone.{name}" for name in self.backbone.tuned_names()}
        return {name: v for name, v in self.state_dict().items() if name in tuned or not name.startswith("backbone.")}

    def load_trained_state(self, state: Mapping[str, Any]) -> None:
        if differing := sorted(state.keys() ^ self.trained_state().keys()):
            raise RuntimeError(f"{differing[0]} is in only one of the two")
        self.load_state_dict(state, strict=False)
