"""SymNet: an image has an attribute if adding it moves the embedding less than removing it does.

Shapes: B images, A attributes, O objects, W the width of word vectors and embeddings.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.base import Backbone
from czsl.config.validation import Count, Dropout, Weight
from czsl.data.vocabulary import World
from czsl.labels.base import Labels, Paths
from czsl.models.base import Batch, Losses, Model
from czsl.models.fusion import Fusion
from czsl.models.parts import full_precision
from czsl.models.scoring import Scoring
from czsl.utils.errors import CzslError

MOVES_AT_A_TIME = 2**13  # images x attributes, when scoring


def two_layers(width: int, hidden_width: int, out_width: int, dropout: float) -> nn.Sequential:
    """An MLP with one hidden layer, and no norm."""
    return nn.Sequential(
        nn.Linear(width, hidden_width), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden_width, out_width)
    )


class Transformation(nn.Module):
    """T(z, k), which adds or removes attribute k."""

    def __init__(self, width: int, gate_width: int, hidden_width: int, dropout: float) -> None:
        super().__init__()
        self.gate = two_layers(width, gate_width, width, dropout)
        self.hidden = nn.Linear(2 * width, hidden_width)  # of [gated z; w_k]
        self.output = nn.Sequential(nn.Dropout(dropout), nn.Linear(hidden_width, width))

    def conditions(self, words: Tensor) -> tuple[Tensor, Tensor]:
        """All that depends on the attribute alone: its gate [A, W], and its part of the hidden layer [A, hidden]."""
        shifts = F.linear(words, self.hidden.weight[:, words.shape[1] :], self.hidden.bias)
        return 1 + full_precision(self.gate(words)).sigmoid(), full_precision(shifts)

    def forward(self, embeddings: Tensor, gates: Tensor, shifts: Tensor) -> Tensor:
        hidden = F.linear(embeddings * gates, self.hidden.weight[:, : gates.shape[-1]])
        return full_precision(self.output((hidden + shifts).relu_()))


class Moves(NamedTuple):
    """A transformation, with its conditions for one step or one evaluation."""

    transformation: Transformation
    gates: Tensor
    shifts: Tensor

    def by_all(self, embeddings: Tensor) -> Tensor:
        """[B, W] -> [B, A, W]"""
        return self.transformation(embeddings[:, None], self.gates, self.shifts)

    def by(self, *steps: tuple[Tensor, Tensor]) -> tuple[Tensor, ...]:
        """[B, W] for each step of embeddings [B, W] and attributes [B], in one pass."""
        embeddings, attributes = map(torch.cat, zip(*steps, strict=True))
        conditions = (table.index_select(0, attributes) for table in (self.gates, self.shifts))
        return self.transformation(embeddings, *conditions).chunk(len(steps))


class Moved(NamedTuple):
    """Embeddings [B, W] after one attribute each was added, and after it was removed."""

    attributes: Tensor
    added: Tensor
    removed: Tensor


def relative_distances(embeddings: Tensor, added: Tensor, removed: Tensor) -> Tensor:
    """R [B, A]: by how much removing each attribute moves an embedding further than adding it."""
    return (removed - embeddings[:, None]).norm(dim=-1) - (added - embeddings[:, None]).norm(dim=-1)


class SymNet(Model):
    """SymNet: Li et al., "Symmetry and Group in Attribute-Object Compositions", CVPR 2020.

    One network adds an attribute to an image embedding [B, W], and one removes it. How much further removing moves the
    embedding than adding gives the attribute's logit, and a classifier gives the object's. A pair's score is
    p(attribute) p(object). SymNet embeds no names, so it cannot search by text.

    Args:
        hidden_width: the hidden layer of the classifiers and the gates.
        transformation_width: the hidden layer of the two networks.
        dropout: in all of them.
        object_weight: the weight of the object's classification loss.
        symmetry_weight: the weight of the loss that adding a present attribute, or removing an absent one, changes
            nothing.
        axiom_weight: the weight of the group axioms' loss.
        triplet_weight: the weight of the triplet loss on the moving distances.
        margin: its margin.
    """

    paths = ("pair",)
    pairs_per_attribute: Tensor  # [A], among the seen pairs

    def __init__(
        self,
        backbone: Backbone,
        labels: Labels,
        *,
        hidden_width: Count = 512,
        transformation_width: Count = 768,
        dropout: Dropout = 0.5,
        object_weight: Weight = 1.0,
        symmetry_weight: Weight = 0.01,
        axiom_weight: Weight = 0.03,
        triplet_weight: Weight = 0.5,
        margin: Weight = 1.0,
    ) -> None:
        super().__init__(backbone, labels)
        counts = self.vocabulary.seen.sum(axis=1)
        width = labels.width
        if np.count_nonzero(counts) < 2:
            raise CzslError("SymNet compares attributes, and training has only one. Add images of a second attribute.")
        self.register_buffer("pairs_per_attribute", torch.from_numpy(counts), persistent=False)
        self.embedder = nn.Linear(backbone.width, width)
        self.attribute_classifier = two_layers(width, hidden_width, len(self.vocabulary.attributes), dropout)
        self.object_classifier = two_layers(width, hidden_width, len(self.vocabulary.objects), dropout)
        self.adding = Transformation(width, hidden_width, transformation_width, dropout)
        self.removing = Transformation(width, hidden_width, transformation_width, dropout)
        self.object_weight = object_weight
        self.symmetry_weight = symmetry_weight
        self.axiom_weight = axiom_weight
        self.triplet_weight = triplet_weight
        self.margin = margin

    def embed(self, tokens: Tensor) -> Paths:
        return Paths(pair=full_precision(self.embedder(tokens[:, 0])))

    def losses(self, batch: Batch) -> Losses:
        z = self.embed(batch.tokens).get("pair")
        attributes, objects = batch.pairs.T
        add, remove = self._moves()
        added = add.by_all(z)
        removed = remove.by_all(z)
        distances = relative_distances(z, added, removed)

        # R has already moved each image by every attribute, so by its own and by the absent one too.
        both = torch.stack([attributes, self.absent_attributes(attributes)], dim=1)
        picked = (moved.take_along_dim(both[..., None], dim=1).unbind(1) for moved in (added, removed))
        own, absent = map(Moved, both.T, *picked)

        logits, logits_without = full_precision(self.attribute_classifier(torch.cat([z, own.removed]))).chunk(2)
        recognised = F.cross_entropy(logits, attributes) + F.cross_entropy(distances, attributes)
        object_logits = self.object_classifier(torch.cat([z, own.removed, absent.added]))
        own_distance, absent_distance = distances.gather(1, both).T
        triplets = F.relu(self.margin - own_distance) + F.relu(self.margin + absent_distance)
        return Losses(
            {
                "attribute": recognised + self.removal_loss(logits_without, attributes),
                "object": self.object_weight * 3 * F.cross_entropy(object_logits, objects.repeat(3)),
                "symmetry": self.symmetry_weight * (F.mse_loss(own.added, z) + F.mse_loss(absent.removed, z)),
                "axioms": self.axiom_weight * self.axiom_loss(z, own, absent, add, remove),
                "triplet": self.triplet_weight * triplets.mean(),
            }
        )

    def absent_attributes(self, attributes: Tensor) -> Tensor:
        """b [B]: for each image, the attribute of a random seen pair that lacks the image's own."""
        weights = self.pairs_per_attribute.float().repeat(len(attributes), 1).scatter_(1, attributes[:, None], 0.0)
        return torch.multinomial(weights, 1)[:, 0]

    def removal_loss(self, logits: Tensor, attributes: Tensor) -> Tensor:
        """-log(1 - p(a)), from the other attributes' probabilities: the difference would round to 0."""
        others = logits.softmax(dim=1).scatter(1, attributes[:, None], 0.0).sum(dim=1)
        return -others.clamp(min=1e-8).log().mean()

    def axiom_loss(self, z: Tensor, own: Moved, absent: Moved, add: Moves, remove: Moves) -> Tensor:
        """Closure, invertibility and commutativity, for the embeddings `z` [B, W]."""
        a = own.attributes
        b = absent.attributes
        closed_a, inverted_b, added_first = remove.by((own.added, a), (absent.added, b), (own.added, b))
        closed_b, inverted_a, removed_first = add.by((absent.removed, b), (own.removed, a), (absent.removed, a))
        closure = F.mse_loss(closed_a, own.removed) + F.mse_loss(closed_b, absent.added)
        return closure + F.mse_loss(inverted_a, z) + F.mse_loss(inverted_b, z) + F.mse_loss(added_first, removed_first)

    def scoring(self, world: World) -> Scoring:
        add, remove = self._moves()
        chunk = max(MOVES_AT_A_TIME // len(add.gates), 1)

        def images(tokens: Tensor) -> tuple[Tensor, Tensor]:
            z = self.embed(tokens).get("pair")
            distances = [relative_distances(part, add.by_all(part), remove.by_all(part)) for part in z.split(chunk)]
            return torch.cat(distances), self.object_classifier(z)

        return Scoring(images, primitives=lambda logits: logits)

    def fusions(self) -> list[Fusion]:
        return [Fusion("probability", primitive_weight=1.0)]

    def label_tables(self, pairs: np.ndarray) -> Paths:
        raise CzslError("SymNet embeds no names to compare images with. Use a model that does, such as RAPR or ADE.")

    def _moves(self) -> tuple[Moves, Moves]:
        words = self.labels.primitive_tables()[0]
        add, remove = (Moves(network, *network.conditions(words)) for network in (self.adding, self.removing))
        return add, remove
