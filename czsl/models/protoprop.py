"""ProtoProp: prototypes learned from local features are joined into pair classifiers by a graph.

Shapes: B images, T grid positions, K classes of one primitive, C prototype width, E embedding width.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.base import Backbone
from czsl.config.validation import Count, Weight
from czsl.data.vocabulary import World
from czsl.labels.base import PRIMITIVES, Labels
from czsl.models.base import Batch, Losses
from czsl.models.layers.pair_classifier import PairClassifier
from czsl.models.parts import BatchNorm, Negatives, PairClasses
from czsl.models.scoring import dot_products

LEAST_BANDWIDTH = 0.01


class ProtoProp(PairClassifier):
    """ProtoProp: Ruis et al., "Independent Prototype Propagation for Zero-Shot Compositionality", NeurIPS 2021.

    Each attribute and object has a prototype that pools the image's grid, and HSIC keeps what it pools independent of
    the other primitive. Two linear graph layers turn the prototypes into a vector per pair, whose score is its dot
    product with the global token [B, E]. It needs no word vectors.

    Args:
        negatives: the pairs of the graph, which are also the classes of the pair loss.
        prototype_width: C.
        embedding_width: E. A backbone of another width gets a projection.
        independence_weight: the weight of HSIC.
        cluster_weight: the weight of the loss that pulls an image towards its own prototypes.
        separation_weight: the weight of the loss that pushes it from the other objects' prototypes.
    """

    reads_patches = True
    normalises_images = False
    degrees: Tensor  # [A + O, 1]: one more than each primitive's number of pairs

    def __init__(
        self,
        backbone: Backbone,
        labels: Labels,
        *,
        negatives: Negatives = "seen",
        prototype_width: Count = 256,
        embedding_width: Count = 512,
        independence_weight: Weight = 10.0,
        cluster_weight: Weight = 0.01,
        separation_weight: Weight = 0.01,
    ) -> None:
        super().__init__(backbone, labels)
        width = backbone.width
        self.embedder = nn.Identity()
        if width != embedding_width:
            self.embedder = nn.Sequential(nn.Linear(width, embedding_width), nn.ReLU(), BatchNorm(embedding_width))
        self.attribute_head = PrototypeHead(width, len(self.vocabulary.attributes), prototype_width)
        self.object_head = PrototypeHead(width, len(self.vocabulary.objects), prototype_width)
        self.first = nn.Linear(prototype_width, embedding_width)
        self.second = nn.Linear(embedding_width, embedding_width)
        for layer in self.first, self.second:
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
        self.classes = PairClasses(self.vocabulary, negatives)
        linked = self.classes.index >= 0
        self.register_buffer("degrees", 1.0 + torch.cat([linked.sum(1), linked.sum(0)])[:, None], persistent=False)
        self.independence_weight = independence_weight
        self.cluster_weight = cluster_weight
        self.separation_weight = separation_weight

    def pair_table(self, world: World) -> Callable[[Tensor], Tensor]:
        attributes, objects = self._primitive_terms()
        return lambda pairs: attributes.index_select(0, pairs[:, 0]) + objects.index_select(0, pairs[:, 1])

    def losses(self, batch: Batch) -> Losses:
        embeddings = self.embed(batch.tokens).get("pair")
        grid = batch.tokens[:, 1:].contiguous()
        attribute, obj = (
            dot_products(embeddings, terms).index_select(1, rows)
            for terms, rows in zip(self._primitive_terms(), self.classes.pairs.T, strict=True)
        )
        terms = {"pair": F.cross_entropy(attribute + obj, self.classes.targets(batch.pairs))}
        for side, head in enumerate((self.attribute_head, self.object_head)):
            path = PRIMITIVES[side]
            labels = batch.pairs[:, side]
            logits, pooled = head(grid, labels)
            others = F.one_hot(batch.pairs[:, 1 - side], self.vocabulary.shape[1 - side]).to(pooled.dtype)
            loss = F.cross_entropy(logits, labels)
            loss = loss + self.cluster_weight * (logits.max() - logits.gather(1, labels[:, None]).relu().mean())
            if path == "object":  # the zero in the true class's place is also the floor of this maximum
                loss = loss + self.separation_weight * logits.scatter(1, labels[:, None], 0.0).amax(dim=1).mean()
            terms |= {path: loss / 2, f"{path}_independence": self.independence_weight * hsic(pooled, others) / 2}
        return Losses(terms)

    def _primitive_terms(self) -> tuple[Tensor, Tensor]:
        """[A, E] and [O, E]. The two graph layers have no activation, so a pair's vector is the sum of two of these."""
        prototypes = torch.cat([self.attribute_head.prototypes, self.object_head.prototypes])
        with torch.autocast(prototypes.device.type, enabled=False):  # nothing normalises these vectors' rounding away
            links = (3 * self.degrees).rsqrt()  # c, between a primitive and each of its pairs
            projected = F.linear(prototypes, self.first.weight)
            hidden = projected / self.degrees + self.first.bias
            half_of_pair = links * projected + self.first.bias / 2  # the pair's hidden state is the sum of two halves
            terms = F.linear(half_of_pair / 3 + links * hidden, self.second.weight, self.second.bias / 2)
        attributes, objects = terms.split(list(self.vocabulary.shape))
        return attributes, objects


def hsic(first: Tensor, second: Tensor) -> Tensor:
    """How much the rows of [B, m] and [B, n] depend on each other, in [0, 1]. It is 0 if either has only equal rows."""
    with torch.autocast(first.device.type, enabled=False):
        kernels = [F.normalize(_centred_kernel(rows).flatten(), dim=0) for rows in (first, second)]
        return kernels[0] @ kernels[1]


def _centred_kernel(rows: Tensor) -> Tensor:
    products = rows @ rows.T
    squared = (products.diagonal()[:, None] + products.diagonal() - 2 * products).clamp(min=0)
    # The kernel is close to 1 everywhere. Centring removes that 1, so expm1 keeps the digits that matter.
    kernel = torch.expm1(-squared / (2 * _bandwidth(squared.detach()) ** 2))
    kernel = kernel - kernel.mean(dim=0)
    return kernel - kernel.mean(dim=1, keepdim=True)


def _bandwidth(squared: Tensor) -> Tensor:
    """The median squared distance in the batch listed twice, where each occurs four times, beside B zeros."""
    count = len(squared)
    distinct = squared[torch.triu_indices(count, count, 1, device=squared.device).unbind()]
    ordered = F.pad(distinct.sort().values.repeat_interleave(4), (count, 0))
    median = ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1].mean()
    return torch.where(median > 0, median, ordered.mean()).clamp(min=LEAST_BANDWIDTH)


class PrototypeHead(nn.Module):
    """The prototypes [K, C] of the attributes or of the objects, and the layer that makes local features for them."""

    def __init__(self, width: int, classes: int, prototype_width: int) -> None:
        super().__init__()
        self.local = nn.Sequential(nn.Linear(width, prototype_width), nn.ReLU(inplace=True), BatchNorm(prototype_width))
        self.prototypes = nn.Parameter(torch.rand(classes, prototype_width))

    def forward(self, grid: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """[B, T, D], [B] -> the logits [B, K], and the features [B, C] that each image's own prototype pools."""
        features = self.local(grid).to(self.prototypes.dtype)
        with torch.autocast(grid.device.type, enabled=False):
            similarity = features @ self.prototypes.T  # [B, T, K]
            weights = similarity.softmax(dim=1)
            own_weights = weights.take_along_dim(labels[:, None, None], dim=2)
            # A pooled feature's product with its prototype is the pooled similarity, so only one class is pooled.
            return (weights * similarity).sum(dim=1), (own_weights.mT @ features)[:, 0]
