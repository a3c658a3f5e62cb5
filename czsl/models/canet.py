"""CANet: attribute embeddings generated for each image and the object recognised in it.

Shapes: B images, P pairs, A attributes, O objects, W the width of word vectors and embeddings.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.base import Backbone
from czsl.config.validation import Dropout, Fraction, Positive
from czsl.data.vocabulary import World
from czsl.labels.base import Labels, Paths
from czsl.models.base import Batch, Losses, Model
from czsl.models.fusion import Fusion
from czsl.models.parts import Negatives, PairClasses, cosine_cross_entropy, cosines, embedder, full_precision
from czsl.models.scoring import Scoring, dot_products

ROWS_AT_A_TIME = 2**13  # images x attributes, when scoring


class CaNet(Model):
    """CANet: Wang et al., "Learning Conditional Attributes for Compositional Zero-Shot Learning", CVPR 2023.

    It recognises the object from the global token, and then generates attribute embeddings [B, A, W] for that object
    and that image. The pair, attribute and object cosines are mapped to [0, 1], and the score mixes the pair's with the
    product of the other two.

    Args:
        dropout: in every MLP.
        logit_scale: the factor on the cosines in the losses.
        negatives: the pairs among which the pair loss chooses.
        primitive_weight: the product's share of the score (alpha).
    """

    paths = ("pair",)  # an attribute has no vector apart from an image

    def __init__(
        self,
        backbone: Backbone,
        labels: Labels,
        *,
        dropout: Dropout = 0.5,
        logit_scale: Positive = 50.0,
        negatives: Negatives = "seen",
        primitive_weight: Fraction = 0.4,
    ) -> None:
        super().__init__(backbone, labels)
        features = backbone.width
        width = labels.width
        self.embedders = nn.ModuleDict({path: embedder(features, features, width, dropout) for path in Paths._fields})
        self.context = embedder(width + features, width, width, dropout).append(nn.ReLU())
        self.generator = AttributeGenerator(width, dropout)
        self.composer = embedder(2 * width, 2 * width, width, dropout).append(nn.ReLU())
        self.classes = PairClasses(self.vocabulary, negatives)
        self.scale = logit_scale
        self.primitive_weight = primitive_weight

        scales = self.generator.hidden_scales, self.generator.output_scales
        for part in self.embedders, self.context, self.generator, self.composer:
            for layer in part.modules():
                if isinstance(layer, nn.Linear):
                    nn.init.normal_(layer.weight, std=(2 / width) ** 0.5 if layer in scales else 0.001)
                    nn.init.zeros_(layer.bias)

    def embed(self, tokens: Tensor) -> Paths:
        return Paths(pair=self.embedders["pair"](tokens[:, 0]))

    def losses(self, batch: Batch) -> Losses:
        pair = self.embed(batch.tokens).get("pair")
        table = self.pair_table(self.classes.pairs)
        attribute, obj = self.primitive_cosines(batch.tokens[:, 0], *self.labels.primitive_tables())
        return Losses(
            {
                "pair": cosine_cross_entropy(pair, table, self.classes.targets(batch.pairs), self.scale),
                "attribute": F.cross_entropy(self.scale * attribute, batch.pairs[:, 0]) / 2,
                "object": F.cross_entropy(self.scale * obj, batch.pairs[:, 1]) / 2,
            }
        )

    def primitive_cosines(self, features: Tensor, attributes: Tensor, objects: Tensor) -> tuple[Tensor, Tensor]:
        """c_a [B, A] and c_o [B, O], from global features and the word vectors."""
        object_cosines = cosines(self.embedders["object"](features), objects)
        recognised = objects.index_select(0, object_cosines.argmax(dim=1))
        tables = self.generator(attributes, self.context(torch.cat([recognised, features], dim=1)))
        unit = F.normalize(full_precision(self.embedders["attribute"](features)))
        return (tables * unit[:, None]).sum(dim=-1) / tables.norm(dim=-1).clamp(min=1e-12), object_cosines

    def pair_table(self, pairs: Tensor) -> Tensor:
        """The embeddings [P, W] of `pairs` [P, 2]."""
        # The first layer is a sum of two terms, each needed once per primitive and not per pair.
        first, *rest = self.composer
        assert isinstance(first, nn.Linear)
        parts = zip(self.labels.primitive_tables(), first.weight.chunk(2, dim=1), pairs.T, strict=True)
        attribute, obj = (full_precision(F.linear(words, half)).index_select(0, rows) for words, half, rows in parts)
        table = attribute + obj + first.bias
        for layer in rest:
            table = layer(table)
        return table

    def scoring(self, world: World) -> Scoring:
        words = self.labels.primitive_tables()
        chunk = max(ROWS_AT_A_TIME // len(words[0]), 1)

        def images(tokens: Tensor) -> Paths:
            parts = [self.primitive_cosines(features, *words) for features in tokens[:, 0].split(chunk)]
            both = (to_unit_interval(torch.cat(path)) for path in zip(*parts, strict=True))
            return Paths(self._unit_embeddings(tokens).pair, *both)

        return Scoring(
            images,
            pair=lambda state, table: to_unit_interval(dot_products(state.pair, table)),
            table=lambda pairs: F.normalize(self.pair_table(pairs).float()),
            primitives=lambda state: (state.attribute, state.object),
        )

    def fusions(self) -> list[Fusion]:
        return [Fusion("product", pair_weight=1 - self.primitive_weight, primitive_weight=self.primitive_weight)]

    @torch.no_grad()
    def label_tables(self, pairs: np.ndarray) -> Paths:
        return Paths(pair=self.pair_table(torch.from_numpy(pairs).to(self.device))).normalised()


def to_unit_interval(cosine: Tensor) -> Tensor:
    """From [-1, 1] to [0, 1]."""
    return (cosine + 1).div_(2)


class AttributeGenerator(nn.Module):
    """Two layers on the attributes' word vectors, each scaled per channel by a function of the context (H1, H2)."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, 2 * width)
        self.hidden_scales = nn.Linear(width, 2 * width)
        self.activation = nn.Sequential(nn.LayerNorm(2 * width), nn.ReLU(), nn.Dropout(dropout))
        self.output = nn.Linear(2 * width, width)
        self.output_scales = nn.Linear(width, width)

    def forward(self, words: Tensor, context: Tensor) -> Tensor:
        """[A, W], [B, W] -> [B, A, W]. Outside mixed precision: the entries start near 1e-7, below float16's range."""
        words = full_precision(words)
        context = full_precision(context)[:, None]
        with torch.autocast(words.device.type, enabled=False):
            hidden = self.activation(self.hidden(words) * self.hidden_scales(context))
            return self.output(hidden) * self.output_scales(context)
