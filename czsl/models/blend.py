"""Blend, czsl's own model for a long, frozen image vector."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.base import Backbone
from czsl.config.validation import Count, Dropout, Positive, Weight
from czsl.data.vocabulary import World
from czsl.labels.base import PRIMITIVES, Labels, Paths
from czsl.models.base import Batch, Losses, Model, TrainingImages
from czsl.models.fusion import Fusion
from czsl.models.parts import PairClasses, UniformDropout, cosines, embedder
from czsl.models.scoring import Scoring, dot_products

LINEAR_WEIGHTS = (0.5, 0.0, 0.25, 1.0, 2.0)  # of the linear heads' logits beside the MLP's; the first picks the epoch
STATISTICS_IMAGES = 4096
LEAST_DEVIATION = 1e-3


class Blend(Model):
    """An MLP and two linear heads on a standardised global token [B, D], made for `backbone=pooled`.

    The MLP is compared with composed pair vectors, as in CompCos, and is the better head where there are many images.
    The linear heads score the attribute and the object, and are better where there are few. All are trained, and
    validation chooses the linear heads' weight for each world. No held-out pair name is used.

    Args:
        hidden_width: the MLP's hidden layer.
        linear_width: the rank of each linear head.
        dropout: on the global token, and in the MLP.
        pair_scale: the factor on the MLP's cosines.
        linear_scale: the factor on the linear heads' cosines.
        prior_weight: in the open world, an unseen pair's logit gains this times the centred logs of its attribute's and
            its object's numbers of training partners. 0 turns the prior off.
    """

    mean: Tensor  # [D], over training images
    deviation: Tensor  # [D]

    def __init__(
        self,
        backbone: Backbone,
        labels: Labels,
        *,
        hidden_width: Count = 256,
        linear_width: Count = 64,
        dropout: Dropout = 0.5,
        pair_scale: Positive = 20.0,
        linear_scale: Positive = 5.0,
        prior_weight: Weight = 1.0,
    ) -> None:
        super().__init__(backbone, labels)
        self.dropout = UniformDropout(dropout)
        self.heads = nn.ModuleDict({"pair": embedder(backbone.width, hidden_width, labels.width, dropout)})
        for path in PRIMITIVES:  # of low rank, which keeps a long input cheap
            narrow = nn.Linear(backbone.width, linear_width)
            self.heads[path] = nn.Sequential(narrow, nn.Linear(linear_width, labels.width, bias=False))
        self.classes = PairClasses(self.vocabulary)
        self.pair_scale = pair_scale
        self.linear_scale = linear_scale
        self.prior_weight = prior_weight
        self.register_buffer("mean", torch.zeros(backbone.width))
        self.register_buffer("deviation", torch.ones(backbone.width))

    def refresh(self, training: TrainingImages, epochs_done: int) -> None:
        if epochs_done == 0:
            rows = np.random.default_rng(training.seed).permutation(len(training.samples))[:STATISTICS_IMAGES]
            features = training.encode(np.sort(rows), lambda tokens: tokens[:, 0])
            self.mean = features.mean(dim=0)
            self.deviation = features.std(dim=0, correction=0) + LEAST_DEVIATION

    def embed(self, tokens: Tensor) -> Paths:
        features = self.dropout((tokens[:, 0] - self.mean) / self.deviation)
        return Paths(**{path: head(features) for path, head in self.heads.items()})

    def losses(self, batch: Batch) -> Losses:
        """Both softmaxes run over the seen pairs. One per primitive would learn that other pairs do not exist."""
        embeddings = self.embed(batch.tokens)
        pairs = self.classes.pairs
        targets = self.classes.targets(batch.pairs)
        pair = cosines(embeddings.get("pair"), self.labels.pair_table(pairs))
        attribute, obj = (
            cosines(embeddings.get(path), table).index_select(1, names)
            for path, table, names in zip(PRIMITIVES, self.labels.primitive_tables(), pairs.T, strict=True)
        )
        logits = {"pair": self.pair_scale * pair, "linear": self.linear_scale * (attribute + obj)}
        return Losses({name: F.cross_entropy(values, targets) for name, values in logits.items()})

    def scoring(self, world: World) -> Scoring:
        """The open world adds a prior: the more partners two names have in training, the likelier their pair exists."""
        cosine = super().scoring(world)
        seen = self.classes.index >= 0
        if world == "closed":
            return cosine
        log_partners = (seen.sum(dim=axis).clamp(min=1).log() for axis in (1, 0))
        attributes, objects = (self.prior_weight / self.pair_scale * (logs - logs.mean()) for logs in log_partners)

        def table(pairs: Tensor) -> tuple[Tensor, Tensor]:
            attribute, obj = pairs.T
            prior = (attributes[attribute] + objects[obj]) * ~seen[attribute, obj]
            return F.normalize(self.labels.pair_table(pairs).float(), dim=-1), prior

        def pair(images: Paths, tile: tuple[Tensor, Tensor]) -> Tensor:
            return dot_products(images.get("pair"), tile[0]).add_(tile[1])

        return replace(cosine, pair=pair, table=table)

    @classmethod
    def scores_by_tables(cls) -> bool:
        return True  # the prior is one more table

    def fusions(self) -> list[Fusion]:
        relative_scale = self.linear_scale / self.pair_scale
        return [Fusion("sum", self.pair_scale, primitive_weight=relative_scale * weight) for weight in LINEAR_WEIGHTS]
