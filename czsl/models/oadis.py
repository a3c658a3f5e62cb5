"""OADis: comparing an image's grid with its partners' isolates primitives, which are recombined into other pairs.

Shapes: B images, T tokens, N grid positions, H channels, P pairs, W the width of word vectors and embeddings.
"""

from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.base import Backbone
from czsl.config.validation import Count, Dropout, Positive, Weight
from czsl.data.vocabulary import Vocabulary
from czsl.labels.base import PRIMITIVES, Labels, Paths
from czsl.models.base import Batch, Losses, Model
from czsl.models.fusion import Fusion
from czsl.models.parts import BatchNorm, Negatives, PairClasses, cosine_cross_entropy, cosines, full_precision

Composition = Literal["linear", "gated", "deep"]

SHARPNESS = 10.0  # on the cosines between positions
NO_TARGET = -1  # as `PairClasses.targets` gives it


class Oadis(Model):
    """OADis: Saini et al., "Disentangling Visual Embeddings for Attributes and Objects", CVPR 2022.

    Training compares an image's grid [B, N, H] with those of a same-attribute and a same-object partner. What they
    share and what they do not gives attribute and object features, which are recombined into the image's own pair and
    into an imagined one. The score is the cosine of the pooled grid with composed word vectors, and needs no partner.

    Args:
        hidden_width: the channels of the layer on the grid (H).
        channel_dropout: drops whole channels of an image's grid.
        word_dropout: on the word vectors.
        composer: how two word vectors become a pair's. The authors use `linear` on UT-Zappos, `gated` on VAW-CZSL and
            `deep` on MIT-States.
        logit_scale: the factor on the cosines in the losses.
        negatives: the pairs that training may imagine. Real images are always classed among the seen pairs.
        primitive_loss_weight: the weight of the attribute and object losses.
        rebuilt_weight: the weight of the loss on the image's own pair, rebuilt from its partners (alpha).
        imagined_weight: the weight of the loss on the imagined pair (beta).
    """

    paths = ("pair",)
    reads_patches = True
    needs_partners = True

    def __init__(
        self,
        backbone: Backbone,
        labels: Labels,
        *,
        hidden_width: Count = 1024,
        channel_dropout: Dropout = 0.35,
        word_dropout: Dropout = 0.1,
        composer: Composition = "linear",
        logit_scale: Positive = 20.0,
        negatives: Negatives = "seen",
        primitive_loss_weight: Weight = 0.25,
        rebuilt_weight: Weight = 0.1,
        imagined_weight: Weight = 0.05,
    ) -> None:
        super().__init__(backbone, labels)
        width = labels.width
        self.grid_layer = nn.Sequential(nn.Linear(backbone.width, hidden_width, bias=False), BatchNorm(hidden_width))
        self.channel_dropout = nn.Dropout(channel_dropout)
        self.projections = nn.ModuleDict({path: nn.Linear(hidden_width, width) for path in Paths._fields})
        self.joiner = nn.Linear(2 * width, width)
        self.word_layers = nn.ModuleDict(
            {path: nn.Sequential(nn.Dropout(word_dropout), nn.Linear(width, width)) for path in PRIMITIVES}
        )
        self.composer = Composer(width, composer, word_dropout)
        self.seen = PairClasses(self.vocabulary)
        self.unseen = UnseenClasses(self.vocabulary, negatives)
        self.scale = logit_scale
        self.primitive_loss_weight = primitive_loss_weight
        self.rebuilt_weight = rebuilt_weight
        self.imagined_weight = imagined_weight

    def embed(self, tokens: Tensor) -> Paths:
        return Paths(pair=self.projections["pair"](self._grid(tokens).mean(dim=1)))

    def losses(self, batch: Batch) -> Losses:
        assert batch.partner_pairs is not None
        image, same_attribute, same_object = (Grid.of(self._grid(view)) for view in batch.views)
        words = self.labels.primitive_tables()
        seen_table = self.composer(*words, self.seen.pairs)
        targets = self.seen.targets(batch.pairs)
        pair = self.projections["pair"](image.features.mean(dim=1))
        terms = {"pair": cosine_cross_entropy(pair, seen_table, targets, self.scale)}

        # (a', o'). An attribute with one object gets a partner of the image's own pair, which isolates nothing.
        other_pairs = torch.stack([batch.partner_pairs[1, :, 0], batch.partner_pairs[0, :, 1]], dim=1)
        is_lone = other_pairs[:, 1] == batch.pairs[:, 1]

        def loss(embeddings: Tensor, table: Tensor, classes: Tensor) -> Tensor:
            """The mean over the images that have a class and no lone attribute. Of none it is 0, with a gradient."""
            classes = classes.masked_fill(is_lone, NO_TARGET)
            logits = self.scale * cosines(embeddings, table)
            total = F.cross_entropy(logits, classes, ignore_index=NO_TARGET, reduction="sum")
            return total / (classes != NO_TARGET).sum().clamp(min=1)

        own_attribute, shared_attribute, other_object = compare(image, same_attribute)
        own_object, shared_object, other_attribute = compare(image, same_object)
        attribute = self.projections["attribute"](torch.stack([own_attribute, shared_attribute, other_attribute]))
        obj = self.projections["object"](torch.stack([own_object, shared_object, other_object]))
        for path, (own, shared, _), vectors, labels in zip(
            PRIMITIVES, (attribute, obj), words, batch.pairs.T, strict=True
        ):
            table = self.word_layers[path](vectors)
            terms[path] = self.primitive_loss_weight * (loss(own, table, labels) + loss(shared, table, labels)) / 2

        rebuilt, imagined = self.joiner(torch.cat([attribute[1:], obj[1:]], dim=-1))
        terms["rebuilt"] = self.rebuilt_weight * loss(rebuilt, seen_table, targets)
        terms["imagined_seen"] = self.imagined_weight * loss(imagined, seen_table, self.seen.targets(other_pairs))
        if len(self.unseen.pairs):
            table = self.composer(*words, self.unseen.pairs)
            terms["imagined_unseen"] = self.imagined_weight * loss(imagined, table, self.unseen.targets(other_pairs))
        return Losses(terms)

    def fusions(self) -> list[Fusion]:
        return [Fusion()]

    @torch.no_grad()
    def label_tables(self, pairs: np.ndarray) -> Paths:
        table = self.composer(*self.labels.primitive_tables(), torch.from_numpy(pairs).to(self.device))
        return Paths(pair=table).normalised()

    def _grid(self, tokens: Tensor) -> Tensor:
        """[B, T, D] -> [B, N, H]. An image loses a channel at all of its positions."""
        features = full_precision(self.grid_layer(tokens[:, 1:].contiguous()))
        return (features * self.channel_dropout(torch.ones_like(features[:, :1]))).relu_()


class Grid(NamedTuple):
    """The local features of a batch of images, with their lengths."""

    features: Tensor  # [B, N, H]
    lengths: Tensor  # [B, N]

    @classmethod
    def of(cls, features: Tensor) -> "Grid":
        return cls(features, features.norm(dim=-1).clamp(min=1e-12))


def compare(image: Grid, partner: Grid) -> tuple[Tensor, Tensor, Tensor]:
    """[B, H] each: what the image shares with its partner, what the partner shares with it, and what it does not."""
    with torch.autocast(image.features.device.type, enabled=False):  # the dot products may overflow float16
        # Dividing the N x N products is far cheaper than normalising the N x H grids.
        products = image.features @ partner.features.mT
        affinity = SHARPNESS * products / image.lengths[:, :, None] / partner.lengths[:, None]
        own = affinity.softmax(dim=1).mean(dim=2)[:, None] @ image.features
        weights = torch.stack([affinity, -affinity], dim=1).softmax(dim=3).mean(dim=2)
        shared, differs = (weights @ partner.features).unbind(1)
    return own[:, 0], shared, differs


def _rectified(width: int, out_width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, out_width), nn.ReLU())


class Composer(nn.Module):
    """Layers on [w_o; c]. For `linear`, c is the attribute's vector; otherwise the object has gated it."""

    def __init__(self, width: int, composition: Composition, dropout: float) -> None:
        super().__init__()
        is_deep = composition == "deep"
        inner = 2 * width if is_deep else width
        self.gates = nn.ModuleList([] if composition == "linear" else [_rectified(width, inner) for _ in range(2)])
        self.mixer = _rectified(inner, inner) if is_deep else nn.Identity()
        layers = (
            [_rectified(width + inner, inner), nn.Linear(inner, width)] if is_deep else [nn.Linear(2 * width, width)]
        )
        self.output = nn.Sequential(nn.Dropout(dropout), *layers)

    def forward(self, attributes: Tensor, objects: Tensor, pairs: Tensor) -> Tensor:
        """[A, W], [O, W], [P, 2] -> [P, W]"""
        if self.gates:
            parts = zip(self.gates, (attributes, objects), pairs.T, strict=True)
            attribute, obj = (full_precision(gate(words)).index_select(0, rows) for gate, words, rows in parts)
            conditioned = self.mixer(attribute * obj)
        else:
            conditioned = attributes.index_select(0, pairs[:, 0])
        return self.output(torch.cat([objects.index_select(0, pairs[:, 1]), conditioned], dim=1))


class UnseenClasses(PairClasses):
    """The pairs of `negatives` without the seen ones."""

    def __init__(self, vocabulary: Vocabulary, negatives: Negatives) -> None:
        super().__init__(vocabulary, negatives)
        self.pairs = self.pairs[~torch.from_numpy(vocabulary.seen)[self.pairs.unbind(1)]]
        self.index.fill_(NO_TARGET)[self.pairs.unbind(1)] = torch.arange(len(self.pairs))
