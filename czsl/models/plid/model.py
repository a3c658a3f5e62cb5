"""PLID: sentences about each pair refine its embedding, and their spread sets a margin in the loss.

Shapes: B images, N views, P pairs, C classes, A + O primitives, M descriptions, D image width, E embedding width.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.base import Backbone
from czsl.config.validation import Count, Dropout, Weight
from czsl.data.vocabulary import World
from czsl.labels.base import PRIMITIVES, Labels, Paths
from czsl.models.base import Batch, Losses, TrainingImages
from czsl.models.fusion import Fusion
from czsl.models.layers.pair_lists import primitive_means, reusing
from czsl.models.layers.transformer import CrossBlock, mlp
from czsl.models.parts import Negatives, cosines, in_chunks
from czsl.models.plid.descriptions import PAIRS_AT_ONCE, Descriptions
from czsl.models.plid.views import random_views
from czsl.models.prompted import Prompted, unit
from czsl.models.scoring import Scoring, cosine_scoring, dot_products

PRIMITIVE_SHARE = 0.1  # k at test time: the mean of Beta(1, 9), from which training draws it
HEAD_DROPOUT = 0.1


class Plid(Prompted):
    """PLID: Bao et al., "Prompting Language-Informed Distribution for Compositional Zero-Shot Learning", ECCV 2024.

    Each pair's prompt embedding attends to CLIP's embeddings [P, M, E] of sentences about the pair, and each image's
    embedding attends to those of its random views [B, N, E]. An attribute's or object's embedding is the mean over its
    pairs. No tokens are cached. In evaluation an image's own pixels seed its views, so its scores are repeatable.

    Args:
        descriptions: a JSON Lines file with sentences for every attribute with every object, as
            scripts/describe_pairs.py writes it. None takes fixed templates, which is not PLID as published.
        sentences: how many are used for each pair (M). Fewer are repeated.
        views: random views per image (N): a resized crop and a flip, then AugMix.
        dropout: in both cross-attention blocks.
        primitive_weight: the weight of the attribute and object losses (w).
        smoothing: the share of the target that goes to the other pairs with the same attribute (eps).
        grouped_margin: take the margin between objects, and not between pairs, as the authors do on C-GQA.
        negatives: the pairs among which the pair loss chooses.
    """

    reads_pixels = True
    # Frozen CLIP's embeddings of the descriptions, made at first use.
    of_dataset: Tensor | None  # [P, M, E] for every pair of the dataset, which each validation needs
    of_classes: Tensor | None
    of_primitives: Tensor | None  # [A + O, M, E]

    def __init__(
        self,
        backbone: Backbone,
        labels: Labels,
        *,
        descriptions: str | None = None,
        sentences: Count = 64,
        views: Count = 8,
        dropout: Dropout = 0.5,
        primitive_weight: Weight = 0.1,
        smoothing: Dropout = 0.0,
        grouped_margin: bool = False,
        negatives: Negatives = "seen",
    ) -> None:
        super().__init__(backbone, labels, negatives=negatives)
        self.views = views
        self.primitive_weight = primitive_weight
        self.smoothing = smoothing
        self.grouped_margin = grouped_margin
        self.descriptions = Descriptions(self.labels, descriptions, sentences)
        self.text_cross = CrossBlock(labels.width, dropout)
        self.image_cross = CrossBlock(labels.width, dropout)
        self.heads = nn.ModuleDict({path: mlp(labels.width, HEAD_DROPOUT) for path in PRIMITIVES})
        for name in "of_dataset", "of_classes", "of_primitives":
            self.register_buffer(name, None, persistent=False)

    def tokens(self, inputs: Tensor) -> Tensor:
        """[B, 1 + N, D]: the global token of each image, then those of its views."""
        views = random_views(inputs, self.views, repeatable=not self.training)
        images = torch.cat([inputs[:, None], views], dim=1).flatten(0, 1)
        if self.backbone.has_frozen_part:  # outside the chunks, which may be computed twice
            images = self.backbone.frozen_tokens(images, patches=False)
        tokens = in_chunks(partial(self.backbone.tokens, patches=False), images, row_size=images[0].numel())
        return tokens.reshape(len(inputs), 1 + self.views, -1)

    def embed(self, tokens: Tensor) -> Paths:
        views = self.clip.project(tokens).to(tokens.dtype)
        return Paths(pair=views[:, 0] + self.image_cross.one(views[:, 0], views[:, 1:]))

    def losses(self, batch: Batch) -> Losses:
        pairs = self.classes.pairs
        shape = self.vocabulary.shape
        scale = self.clip.logit_scale
        images = self._paths(batch.tokens)
        targets = self.classes.targets(batch.pairs)
        of_classes, of_primitives = self._training_descriptions()
        table = self._refined(pairs, of_classes)
        means = primitive_means(table, pairs, shape)
        tables, samples = (
            Paths(None, *both.split(list(shape))) for both in (means, unit(means[:, None] + of_primitives))
        )

        terms = {}
        composed = []
        for column, path in enumerate(PRIMITIVES):
            logits = scale * cosines(images.get(path), tables.get(path))
            names = batch.pairs[:, column]
            margin = margins(images.get(path), samples.get(path), names, scale)
            terms[path] = self.primitive_weight * F.cross_entropy(logits + margin, names)
            composed.append(logits[:, pairs[:, column]])

        embeddings = images.get("pair")
        pair_samples = unit(table[:, None] + of_classes)
        if self.grouped_margin:
            by_object = primitive_means(pair_samples, pairs, shape)[shape[0] :]
            margin = margins(embeddings, by_object, batch.pairs[:, 1], scale)[:, pairs[:, 1]]
        else:
            margin = margins(embeddings, pair_samples, targets, scale)
        share = self._primitive_share()
        logits = (1 - share) * scale * cosines(embeddings, table) + share * (composed[0] + composed[1])
        return Losses({"pair": smoothed_cross_entropy(logits + margin, targets, pairs[:, 0], self.smoothing)} | terms)

    def fusions(self) -> list[Fusion]:
        return [Fusion("sum", self.clip.logit_scale, 1 - PRIMITIVE_SHARE, PRIMITIVE_SHARE)]

    def scoring(self, world: World) -> Scoring:
        listed = self.world_pairs(world)
        shape = self.vocabulary.shape
        compute = partial(self._pair_table, describe=self._describer() if world == "closed" else self.descriptions)
        whole = compute(listed)
        primitives = Paths(None, *unit(primitive_means(whole, listed, shape)).split(list(shape)))
        table = reusing(whole, listed, shape, compute)
        return cosine_scoring(self._unit_paths, lambda pairs: unit(table(pairs)), primitives)

    @property
    def trains_on_held_out_names(self) -> bool:
        """No training step does, but the scores that choose the epoch pool over the test split's pairs too."""
        return True

    @torch.no_grad()
    def label_tables(self, pairs: np.ndarray) -> Paths:
        return Paths(unit(self._pair_table(torch.from_numpy(pairs).to(self.device), self.descriptions)))

    def refresh(self, training: TrainingImages, epochs_done: int) -> None:
        if not epochs_done:
            self.descriptions.check()
        self._training_descriptions()

    def _paths(self, tokens: Tensor) -> Paths:
        embeddings = self.embed(tokens).get("pair")
        return Paths(embeddings, *(head(embeddings) for head in self.heads.values()))

    def _unit_paths(self, tokens: Tensor) -> Paths:
        return Paths(*(unit(embeddings) for embeddings in self._paths(tokens) if embeddings is not None))

    def _primitive_share(self) -> Tensor | float:
        if not self.training:
            return PRIMITIVE_SHARE
        return 1 - torch.rand((), device=self.device) ** (PRIMITIVE_SHARE / (1 - PRIMITIVE_SHARE))

    def _refined(self, pairs: Tensor, described: Tensor) -> Tensor:
        """mu [P, E]."""

        def refine(prompts: Tensor, described: Tensor) -> Tensor:
            dtype = self.text_cross.key_norm.weight.dtype
            return self.text_cross.one(prompts.to(dtype), described.to(dtype))

        return in_chunks(refine, self.labels.pair_table(pairs), described, row_size=described[0].numel())

    def _pair_table(self, pairs: Tensor, describe: Callable[[Tensor], Tensor]) -> Tensor:
        """Streamed: the embeddings of all open-world descriptions would not fit in memory."""
        return torch.cat([self._refined(part, describe(part)) for part in pairs.split(PAIRS_AT_ONCE)])

    def _describer(self) -> Callable[[Tensor], Tensor]:
        listed = self.world_pairs("closed")
        if self.of_dataset is None:
            self.of_dataset = self.descriptions(listed)
        return reusing(self.of_dataset, listed, self.vocabulary.shape, self.descriptions)

    def _training_descriptions(self) -> tuple[Tensor, Tensor]:
        if self.of_classes is None or self.of_primitives is None:
            self.of_classes = self._describer()(self.classes.pairs)
            self.of_primitives = primitive_means(self.of_classes, self.classes.pairs, self.vocabulary.shape)
        return self.of_classes, self.of_primitives


def margins(embeddings: Tensor, samples: Tensor, targets: Tensor, scale: float) -> Tensor:
    """h [B, C] from the classes' `samples` [C, M, E]. The square is expanded, so nothing of [B, C, M, E] is built."""
    spread = samples - samples.mean(dim=1, keepdim=True)
    weights = unit(embeddings).square()
    squares = dot_products(weights, spread.square().sum(dim=1))
    products = dot_products((weights[:, None] * spread[targets]).flatten(1), spread.flatten(1))
    distances = squares.gather(1, targets[:, None]) + squares - 2 * products
    distances = distances.clamp_min(0).scatter(1, targets[:, None], 0.0)  # both hold already, up to rounding
    return scale**2 / (2 * (samples.shape[1] + 1)) * distances


def smoothed_cross_entropy(logits: Tensor, targets: Tensor, attributes: Tensor, smoothing: float) -> Tensor:
    """`smoothing` is spread over the other classes with the true one's attribute, if any. `attributes` is [C]."""
    is_true = targets[:, None] == torch.arange(len(attributes), device=targets.device)
    others = ((attributes[targets, None] == attributes) & ~is_true).to(logits.dtype)
    shares = smoothing * others / others.sum(dim=1, keepdim=True).clamp_min(1)
    return F.cross_entropy(logits, shares + is_true * (1 - shares.sum(dim=1, keepdim=True)))
