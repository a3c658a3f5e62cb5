"""IVR: twin classifiers of one primitive must agree across values of the other.

Shapes: B images, P pairs, K classes of a primitive, W the width of word vectors and embeddings.
"""

from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.base import Backbone
from czsl.config.validation import Count, Dropout, Fraction, Positive, Weight
from czsl.data.vocabulary import World
from czsl.labels.base import Labels, Paths
from czsl.models.base import Batch, Losses, Model
from czsl.models.fusion import Fusion
from czsl.models.parts import BatchNorm, Negatives, PairClasses, embedder, full_precision
from czsl.models.scoring import Scoring, dot_products

PAIRS_AT_A_TIME = 2**14


class Ivr(Model):
    """IVR: Zhang et al., "Learning Invariant Visual Representations for Compositional Zero-Shot Learning", ECCV 2022.

    Objects are domains for recognising attributes, and the reverse. Twin classifiers see the embeddings [B, W] of an
    image and its partner, keep the channels on which their weights agree, and are pushed towards equal gradients. The
    score is a pair score plus p(attribute) p(object).

    Args:
        hidden_width: the hidden layer of the MLP on the global token.
        dropout: in that MLP and in both disentanglers.
        logit_scale: the factor on the pair scores in the loss.
        negatives: the pairs among which the pair loss chooses.
        pair_norm: `cosine` gives each pair's vector length 1. `coordinate`, as in the authors' code, gives that length
            to each coordinate over all pairs, which shrinks the pair score as their number grows.
        kept_share: the share of the channels that a mask keeps. The default is 250 of 300.
        masked_weight: the weight of the classification loss on the kept channels.
        gradient_weight: the weight of the distance between the twins' gradients.
    """

    paths = ("pair",)
    needs_partners = True

    def __init__(
        self,
        backbone: Backbone,
        labels: Labels,
        *,
        hidden_width: Count = 1024,
        dropout: Dropout = 0.5,
        logit_scale: Positive = 20.0,
        negatives: Negatives = "seen",
        pair_norm: Literal["cosine", "coordinate"] = "cosine",
        kept_share: Fraction = 0.833,
        masked_weight: Weight = 1.0,
        gradient_weight: Weight = 10.0,
    ) -> None:
        super().__init__(backbone, labels)
        self.embedder = embedder(backbone.width, hidden_width, labels.width, dropout)
        self.attribute_twins = TwinClassifiers(labels.width, len(self.vocabulary.attributes), dropout, kept_share)
        self.object_twins = TwinClassifiers(labels.width, len(self.vocabulary.objects), dropout, kept_share)
        self.classes = PairClasses(self.vocabulary, negatives)
        self.scale = logit_scale
        self.pair_norm = pair_norm
        self.masked_weight = masked_weight
        self.gradient_weight = gradient_weight

    def embed(self, tokens: Tensor) -> Paths:
        return Paths(pair=self.embedder(tokens[:, 0]))

    def losses(self, batch: Batch) -> Losses:
        assert batch.partner_pairs is not None
        embeddings = full_precision(self.embedder(batch.views[:, :, 0]))
        table = full_precision(self.labels.pair_table(self.classes.pairs))
        table = F.normalize(table, dim=0 if self.pair_norm == "coordinate" else 1)
        logits = self.scale * dot_products(F.normalize(embeddings.flatten(0, 1)), table)
        targets = self.classes.targets(torch.cat([batch.pairs, *batch.partner_pairs]))

        own, same_attribute, same_object = embeddings
        attributes, objects = batch.pairs.T
        others = batch.partner_pairs[1, :, 0], batch.partner_pairs[0, :, 1]  # what each partner does not share
        attribute_losses = self.attribute_twins.losses((own, same_attribute, same_object), attributes, others[0])
        object_losses = self.object_twins.losses((own, same_object, same_attribute), objects, others[1])
        classes, masked, gradients = attribute_losses + object_losses
        return Losses(
            {
                "pair": 3 * F.cross_entropy(logits, targets),  # the sum over the three views
                "classes": classes,
                "masked": self.masked_weight * masked,
                "gradients": self.gradient_weight * gradients,
            }
        )

    def scoring(self, world: World) -> Scoring:
        lengths = self._coordinate_lengths(world)

        def images(tokens: Tensor) -> Paths:
            z = full_precision(self.embed(tokens).get("pair"))
            both = (full_precision(twins(z)).softmax(dim=1) for twins in (self.attribute_twins, self.object_twins))
            return Paths(F.normalize(z), *both)

        return Scoring(
            images,
            pair=lambda state, table: dot_products(state.pair, table),
            table=lambda pairs: self._table(pairs, lengths),
            primitives=lambda state: (state.attribute, state.object),
        )

    def fusions(self) -> list[Fusion]:
        return [Fusion("product", primitive_weight=1.0)]

    @torch.no_grad()
    def label_tables(self, pairs: np.ndarray) -> Paths:
        table = self._table(torch.from_numpy(pairs).to(self.device), self._coordinate_lengths("closed"))
        return Paths(pair=table).normalised()

    def _table(self, pairs: Tensor, lengths: Tensor | None) -> Tensor:
        table = full_precision(self.labels.pair_table(pairs))
        return F.normalize(table) if lengths is None else table / lengths

    def _coordinate_lengths(self, world: World) -> Tensor | None:
        """N [W], over all pairs of the world. None for the cosine."""
        if self.pair_norm == "cosine":
            return None
        chunks = self.world_pairs(world).split(PAIRS_AT_A_TIME)
        return torch.stack([full_precision(self.labels.pair_table(pairs)).norm(dim=0) for pairs in chunks]).norm(dim=0)


def loss_and_gradient(classifier: nn.Linear, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The cross-entropy, and its gradient [K, W + 1] by the weights and the bias, which needs no backward pass."""
    logits = classifier(features)
    errors = (logits.softmax(dim=1) - torch.zeros_like(logits).scatter_(1, labels[:, None], 1.0)) / len(labels)
    return F.cross_entropy(logits, labels), errors.T @ F.pad(features, (0, 1), value=1.0)


class TwinClassifiers(nn.Module):
    """One primitive's disentangler G, its classifier C, and the twin C' that sees the partners."""

    def __init__(self, width: int, classes: int, dropout: float, kept_share: float) -> None:
        super().__init__()
        self.disentangler = nn.Sequential(nn.Linear(width, width), BatchNorm(width), nn.ReLU(), nn.Dropout(dropout))
        self.classifier = nn.Linear(width, classes)
        self.twin = nn.Linear(width, classes)
        self.kept = min(round(kept_share * width), width - 1)

    def forward(self, embeddings: Tensor) -> Tensor:
        return self.classifier(self.disentangler(embeddings))

    @torch.no_grad()
    def masks(self, labels: Tensor) -> Tensor:
        """bool [B, W]: the channels on which the twins' weights for a class differ least."""
        differences = (self.classifier.weight - self.twin.weight).abs()
        return (differences < differences.sort(dim=1).values[:, self.kept, None])[labels]

    def losses(self, views: tuple[Tensor, Tensor, Tensor], labels: Tensor, other_labels: Tensor) -> Tensor:
        """The class, masked and gradient losses [3], from the images, partners of their class and other partners."""
        own, same, other = (full_precision(self.disentangler(view)) for view in views)  # each is a batch of its own
        with torch.autocast(own.device.type, enabled=False):
            classes = (
                F.cross_entropy(self.classifier(own), labels)
                + F.cross_entropy(self.twin(same), labels)
                + F.cross_entropy(self.classifier(other), other_labels)
            )
            masks = self.masks(labels)
            loss, gradient = loss_and_gradient(self.classifier, masks * own, labels)
            twin_loss, twin_gradient = loss_and_gradient(self.twin, masks * same, labels)
            return torch.stack([classes, loss + twin_loss, (gradient - twin_gradient).square().sum() / 2])
