"""The model contract. Training, evaluation, prediction and reports know a model by this alone.

Shapes: B images, T tokens, D backbone width, E label width, P pairs, A attributes, O objects, K neighbours.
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
    """A training batch, as `Model.losses` gets it. All tensors are on the model's device.

    Attributes:
        views: the backbone's tokens, [1, B, T, D]. With `needs_partners` they are [3, B, T, D]: the images, for each a
            partner with the same attribute, and a partner with the same object.
        pairs: [B, 2], each image's attribute index and object index.
        rows: [B], each image's position in the training split.
        partner_pairs: with `needs_partners`, [2, B, 2]: the partners' labels, in the order of `views`.
    """

    views: Tensor
    pairs: Tensor
    rows: Tensor
    partner_pairs: Tensor | None = None

    @property
    def tokens(self) -> Tensor:
        """[B, T, D]: the images' own tokens, with the global token first."""
        return self.views[0]


@dataclass(frozen=True)
class Losses:
    """What `Model.losses` returns.

    Attributes:
        terms: scalar losses by name, already weighted. Their sum is minimised, and each is logged as `train/loss/NAME`.
        diagnostics: scalars by name that are only logged, as `train/NAME`.
    """

    terms: dict[str, Tensor]
    diagnostics: dict[str, Tensor] = field(default_factory=dict)

    @property
    def total(self) -> Tensor:
        """The sum of the terms."""
        return torch.stack(list(self.terms.values())).sum()


class Neighbours(NamedTuple):
    """The training images that a model retrieves for each of B images, nearest first.

    Attributes:
        names: B lists of K image names, as in `TrainingImages.samples.names`.
        pairs: [B, K, 2], their attribute and object indices.
        weights: [B, K], how much each counts.
    """

    names: list[list[str]]
    pairs: Tensor
    weights: Tensor


class TrainingImages(Protocol):
    """The training split, as `Model.refresh` and `Model.before_epoch` get it.

    Attributes:
        samples: the images' names, files and labels.
        seed: the run's seed, for any random choice among them.
    """

    samples: Samples
    seed: int

    def encode(self, rows: np.ndarray, encoder: Callable[[Tensor], Tensor]) -> Tensor:
        """`encoder(tokens)` for the unaugmented training images at `rows`, on the model's device."""


class Model(nn.Module):
    """The base class of every model.

    A subclass takes `(backbone, labels, *, options)`, and its keyword-only arguments are its config keys under `model`.
    It defines `losses`, and either `embed`, for scores that are cosines with the label embeddings, or `scoring`, for
    any other score. All other methods are optional.

        class Probe(czsl.Model):
            paths = ("pair",)

            def __init__(self, backbone, labels, *, scale: float = 20.0):
                super().__init__(backbone, labels)
                self.head = torch.nn.Linear(backbone.width, labels.width)
                self.classes = czsl.PairClasses(self.vocabulary)
                self.scale = scale

            def embed(self, tokens):
                return czsl.Paths(pair=self.head(tokens[:, 0]))

            def losses(self, batch):
                images = self.embed(batch.tokens).pair
                table = self.labels.pair_table(self.classes.pairs)
                targets = self.classes.targets(batch.pairs)
                return czsl.Losses({"pair": czsl.cosine_cross_entropy(images, table, targets, self.scale)})

    Args:
        backbone: turns images into tokens [B, T, D], with the global token first. D is `backbone.width`.
        labels: embeds attributes, objects and pairs. E is `labels.width`.

    Attributes:
        vocabulary: the attributes, the objects, and the pairs of each split.
        paths: the label embeddings that the model reads: `pair`, or `attribute` and `object`, or all three.
        needs_prompts: the model compares CLIP's own image embedding with the labels, so they must be prompts.
        reads_patches: the model needs the patch tokens. Otherwise T is 1, and only the global token is cached.
        needs_partners: each training image comes with two partners (see `Batch`).
        reads_pixels: `tokens` must be given images, and never cached tokens.
        token_sets: how many [T, D] `tokens` returns for an image. An evaluation batch shrinks by this factor.
        syncs_in_step: a training step waits for the GPU, as it does for a solver on the CPU.
    """

    paths: ClassVar[tuple[str, ...]] = Paths._fields
    needs_prompts: ClassVar[bool] = False
    reads_patches = False
    needs_partners = False
    reads_pixels = False
    token_sets = 1
    syncs_in_step = False

    def __init__(self, backbone: Backbone, labels: Labels) -> None:
        super().__init__()
        self.backbone = backbone
        self.labels = labels
        self.vocabulary = labels.vocabulary

    # What a model defines: `losses`, and either `embed` or `scoring`.

    def losses(self, batch: Batch) -> Losses:
        """The loss terms of one training batch, each a mean over its images. It may run under autocast."""
        raise NotImplementedError

    def embed(self, tokens: Tensor) -> Paths:
        """Tokens [B, T, D] -> an embedding [B, E] for each of `paths`. They need not be normalised.

        A model with its own `scoring` needs this only for image search, which otherwise takes the global token.
        """
        if not self.has_own_scoring:
            raise NotImplementedError(f"{type(self).__name__} defines neither embed nor scoring.")
        return Paths(pair=tokens[:, 0])

    def scoring(self, world: World) -> Scoring:
        """How images are scored against pairs in `world`, which is `closed` or `open`.

        Called once per world and evaluation, in eval mode and without gradients, so work on the labels belongs here. By
        default, the scores are the cosines between `embed` and the label embeddings, on each of `paths`.
        """

        def pair_table(pairs: Tensor) -> Tensor:
            return self.label_tables(pairs.cpu().numpy()).get("pair")

        primitives = self.label_tables(self.vocabulary.pairs["train"][:1]) if "attribute" in self.paths else Paths()
        return cosine_scoring(self._unit_embeddings, pair_table if "pair" in self.paths else None, primitives)

    # What a model may define.

    def fusions(self) -> list[Fusion]:
        """The candidate rules for joining the paths' scores into one per pair. By default, their sum.

        The first is used while the best epoch is chosen. After training, validation picks one for each world.
        """
        return [Fusion(primitive_weight=1.0)]

    @property
    def trains_on_held_out_names(self) -> bool:
        """Whether training knows of any pair that is not a training pair. Tables say so."""
        return any(isinstance(module, PairClasses) and module.negatives != "seen" for module in self.modules())

    @classmethod
    def scores_by_tables(cls) -> bool:
        """Whether its scores are products of an image's embeddings with fixed tables, which ONNX can hold."""
        return cls.scoring is Model.scoring and cls.tokens is Model.tokens

    def frozen_in(self, epoch: int) -> Iterable[Tensor]:
        """The parameters that stay as they are in an epoch, counted from 1."""
        return ()

    @staticmethod
    def idle_options(options: Mapping[str, Any]) -> dict[str, str]:
        """The options that are unused, given the values of all `options`. A run that sets one is refused.

        Each maps to what would put it to use, as in `{"margin": "model.negatives=open"}`.
        """
        return {}

    def before_epoch(self, training: TrainingImages, epoch: int) -> None:
        """A hook before each epoch, counted from 1. Called in eval mode and without gradients."""

    def refresh(self, training: TrainingImages, epochs_done: int) -> None:
        """Updates what the model derives from its weights or the training images, such as a retrieval database.

        Called in eval mode and without gradients: before the first epoch, and after each, ahead of its validation. Keep
        the result in a buffer, so that checkpoints hold it.
        """

    def neighbours(self, tokens: Tensor) -> dict[str, Neighbours]:
        """For reports: by path, the training images that the model retrieves for tokens [B, T, D]."""
        return {}

    def attention(self, tokens: Tensor) -> dict[str, Tensor]:
        """For reports: by path, a map [B, side, side] of where the model looks in tokens [B, T, D]."""
        return {}

    # What every model gets.

    @property
    def device(self) -> torch.device:
        """Where the model's tensors are."""
        return self.backbone.mean.device

    @property
    def has_own_scoring(self) -> bool:
        """Whether the class overrides `scoring`."""
        return type(self).scoring is not Model.scoring

    def world_pairs(self, world: World) -> Tensor:
        """[P, 2]: every pair of the dataset in the closed world, and all attribute x object in the open world."""
        return torch.from_numpy(self.vocabulary.candidates(world, "val", "test")).to(self.device)

    def tokens(self, inputs: Tensor) -> Tensor:
        """uint8 pixels [B, 3, H, W], or their cached frozen tokens -> [B, T, D]."""
        return self.backbone.tokens(inputs, self.reads_patches)

    def forward(self, inputs: Tensor, pairs: Tensor, rows: Tensor, partner_pairs: Tensor | None = None) -> Losses:
        """The losses of a training batch. The trainer calls this, and a model overrides `losses` instead.

        `inputs` holds pixels or cached tokens for each view, [views, B, ...]. The rest is as in `Batch`.
        """
        views = self.tokens(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2])
        return self.losses(Batch(views, pairs, rows, partner_pairs))

    @torch.no_grad()
    def label_tables(self, pairs: np.ndarray) -> Paths:
        """Unit vectors [P, E] for `pairs` [P, 2], [A, E] and [O, E]. Searches by text compare `embed` with them."""
        table = self.labels.pair_table(torch.from_numpy(pairs).to(self.device)) if "pair" in self.paths else None
        return Paths(table, *(self.labels.primitive_tables() if "attribute" in self.paths else ())).normalised()

    def _unit_embeddings(self, tokens: Tensor) -> Paths:
        return self.embed(tokens).normalised()

    def trained_state(self) -> dict[str, Any]:
        """All that a checkpoint needs: the state without the pretrained weights."""
        tuned = {f"backbone.{name}" for name in self.backbone.tuned_names()}
        return {name: v for name, v in self.state_dict().items() if name in tuned or not name.startswith("backbone.")}

    def load_trained_state(self, state: Mapping[str, Any]) -> None:
        """Loads what `trained_state` returned. Any missing or extra key is an error."""
        if differing := sorted(state.keys() ^ self.trained_state().keys()):
            raise RuntimeError(f"{differing[0]} is in only one of the two")
        self.load_state_dict(state, strict=False)
