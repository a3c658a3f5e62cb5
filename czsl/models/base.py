"""The model contract. Training, evaluation, prediction and reports know a model by this alone.

Shapes: B images, T tokens, D backbone width, E label width, P pairs, K neighbours.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from czsl.backbones.base import Backbone
from czsl.data.dataset import Samples
from czsl.data.vocabulary import World
from czsl.labels.base import Labels, Paths
from czsl.models.fusion import Fusion
from czsl.models.parts import PairClasses
from czsl.models.scoring import Scoring, cosine_scoring


@dataclass(frozen=True)
class Batch:
    views: Tensor  # [1, B, T, D]; with partners [3, B, T, D]: the images, same-attribute and same-object partners
    pairs: Tensor  # [B, 2]
    rows: Tensor  # [B]: places in the training split
    partner_pairs: Tensor | None = None  # with partners [2, B, 2]: their labels, in the order of the views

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
    reads_pixels = False  # True: `tokens` is always given images, never cached tokens
    token_sets = 1  # how many [T, D] `tokens` returns for an image; an evaluation batch shrinks by as much
    syncs_in_step = False  # True: a training step waits for the GPU, as for a solver on the CPU

    def __init__(self, backbone: Backbone, labels: Labels) -> None:
        super().__init__()
        self.backbone, self.labels, self.vocabulary = backbone, labels, labels.vocabulary

    # What a model defines: `losses`, and either `embed` or `scoring`.

    def losses(self, batch: Batch) -> Losses:
        raise NotImplementedError

    def embed(self, tokens: Tensor) -> Paths:
        """[B, T, D] -> an embedding [B, E] for each of `paths`. Beside its own `scoring`, it serves only searches."""
        if not self.has_own_scoring:
            raise NotImplementedError(f"{type(self).__name__} defines neither embed nor scoring.")
        return Paths(pair=tokens[:, 0])

    def scoring(self, world: World) -> Scoring:
        """Called once per world, in eval mode without gradients. By default, the cosines on each of `paths`."""

        def pair_table(pairs: Tensor) -> Tensor:
            return self.label_tables(pairs.cpu().numpy()).get("pair")

        primitives = self.label_tables(self.vocabulary.pairs["train"][:1]) if "attribute" in self.paths else Paths()
        return cosine_scoring(self._unit_embeddings, pair_table if "pair" in self.paths else None, primitives)

    # What a model may define.

    def fusions(self) -> list[Fusion]:
        """The first picks the epoch. After training, validation chooses among all, for each world."""
        return [Fusion(primitive_weight=1.0)]

    @property
    def trains_on_held_out_names(self) -> bool:
        """Whether training knows of any pair that is not a training pair. Tables say so."""
        return any(isinstance(module, PairClasses) and module.negatives != "seen" for module in self.modules())

    def frozen_in(self, epoch: int) -> Iterable[Tensor]:
        """The parameters that stay as they are in an epoch, counted from 1."""
        return ()

    @staticmethod
    def idle_options(options: Mapping[str, Any]) -> dict[str, str]:
        """The options that do nothing beside the others, each with what it needs. Setting one is an error."""
        return {}

    def before_epoch(self, training: TrainingImages, epoch: int) -> None:
        """Called in eval mode without gradients as an epoch, counted from 1, begins."""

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

    @property
    def has_own_scoring(self) -> bool:
        return type(self).scoring is not Model.scoring

    def world_pairs(self, world: World) -> Tensor:
        """[P, 2]: every pair of the dataset, or all attribute x object, whichever pairs are then asked for."""
        return torch.from_numpy(self.vocabulary.candidates(world, "val", "test")).to(self.device)

    def tokens(self, inputs: Tensor) -> Tensor:
        """uint8 pixels [B, 3, H, W], or their cached frozen tokens -> [B, T, D]."""
        return self.backbone.tokens(inputs, self.reads_patches)

    def forward(self, inputs: Tensor, pairs: Tensor, rows: Tensor, partner_pairs: Tensor | None = None) -> Losses:
        views = self.tokens(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2])
        return self.losses(Batch(views, pairs, rows, partner_pairs))

    @torch.no_grad()
    def label_tables(self, pairs: np.ndarray) -> Paths:
        """Unit vectors for `pairs` [P, 2] and for all primitives."""
        table = self.labels.pair_table(torch.from_numpy(pairs).to(self.device)) if "pair" in self.paths else None
        return Paths(table, *(self.labels.primitive_tables() if "attribute" in self.paths else ())).normalised()

    def _unit_embeddings(self, tokens: Tensor) -> Paths:
        return self.embed(tokens).normalised()

    def trained_state(self) -> dict[str, Any]:
        """All that a checkpoint needs: the state without the pretrained weights."""
        tuned = {f"backbone.{name}" for name in self.backbone.tuned_names()}
        return {name: v for name, v in self.state_dict().items() if name in tuned or not name.startswith("backbone.")}

    def load_trained_state(self, state: Mapping[str, Any]) -> None:
        if differing := sorted(state.keys() ^ self.trained_state().keys()):
            raise RuntimeError(f"{differing[0]} is in only one of the two")
        self.load_state_dict(state, strict=False)
