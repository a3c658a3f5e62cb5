"""SCEN: an attribute head and an object head, trained by contrast with partner images.

Shapes: B images, W the width of word vectors and embeddings.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.base import Backbone
from czsl.config.validation import Count, Dropout, Positive, Weight
from czsl.data.vocabulary import World
from czsl.labels.base import Labels, Paths
from czsl.models.base import Batch, Losses, Model
from czsl.models.fusion import Fusion
from czsl.models.parts import Negatives, PairClasses, cosine_cross_entropy, embedder, full_precision
from czsl.models.scoring import Scoring, dot_products

ATTRIBUTE_SHARE = 0.4  # of the primitive loss


class Scen(Model):
    """SCEN: Li et al., "Siamese Contrastive Embedding Network for Compositional Zero-Shot Learning", CVPR 2022.

    Each head puts an image [B, W] nearer to the partner that shares its primitive than to the other partner. The two
    outputs are joined, and scored by their cosine with composed word vectors. The paper's generator of virtual pairs
    was never released, and is left out.

    Args:
        hidden_width: the hidden layer of the shared MLP on the global token.
        head_width: the hidden layer of each head.
        dropout: in all three MLPs.
        logit_scale: the factor on all logits in the losses.
        negatives: the pairs among which the pair loss chooses.
        primitive_loss_weight: the weight of the heads' classification losses (alpha).
        contrast_weight: the weight of the two triplet losses (gamma).
        margin: their margin.
    """

    needs_partners = True

    def __init__(
        self,
        backbone: Backbone,
        labels: Labels,
        *,
        hidden_width: Count = 768,
        head_width: Count = 1024,
        dropout: Dropout = 0.5,
        logit_scale: Positive = 100.0,
        negatives: Negatives = "seen",
        primitive_loss_weight: Weight = 1.0,
        contrast_weight: Weight = 3.98,
        margin: Weight = 1.0,
    ) -> None:
        super().__init__(backbone, labels)
        width = labels.width
        self.embedder = embedder(backbone.width, hidden_width, width, dropout)
        self.attribute_head = embedder(width, head_width, width, dropout).append(nn.ReLU())
        self.object_head = embedder(width, head_width, width, dropout).append(nn.ReLU())
        self.joiner = nn.Linear(2 * width, width)
        self.classes = PairClasses(self.vocabulary, negatives)
        self.scale = logit_scale
        self.margin = margin
        self.primitive_loss_weight = primitive_loss_weight
        self.contrast_weight = contrast_weight

    def embed(self, tokens: Tensor) -> Paths:
        attribute, obj = self._heads(tokens[:, 0])
        return Paths(self._join(attribute, obj), attribute, obj)

    def losses(self, batch: Batch) -> Losses:
        heads = self._heads(batch.views[:, :, 0])
        tables = self.labels(self.classes.pairs)
        pair = self._join(*(views[0] for views in heads))
        attribute, obj = (F.normalize(full_precision(views), dim=-1) for views in heads)
        attribute_loss, object_loss = map(
            F.cross_entropy, self.primitive_logits(attribute[0], obj[0], tables), batch.pairs.T
        )
        primitives = ATTRIBUTE_SHARE * attribute_loss + (1 - ATTRIBUTE_SHARE) * object_loss
        # The same-attribute partner is the attribute head's positive and the object head's negative.
        contrast = self._triplet(*attribute) + self._triplet(obj[0], obj[2], obj[1])
        return Losses(
            {
                "pair": cosine_cross_entropy(pair, tables.pair, self.classes.targets(batch.pairs), self.scale),
                "primitives": self.primitive_loss_weight * primitives,
                "contrast": self.contrast_weight * contrast,
            }
        )

    def primitive_logits(self, attribute: Tensor, obj: Tensor, tables: Paths) -> tuple[Tensor, Tensor]:
        """[B, A] and [B, O], from unit embeddings. The word vectors keep their lengths."""
        return (
            self.scale * dot_products(attribute, tables.get("attribute")),
            self.scale * dot_products(obj, tables.get("object")),
        )

    def scoring(self, world: World) -> Scoring:
        """The pair's cosine alone. The other two paths serve searches."""
        return replace(super().scoring(world), primitives=None)

    def fusions(self) -> list[Fusion]:
        return [Fusion()]

    def _heads(self, features: Tensor) -> tuple[Tensor, Tensor]:
        shared = self.embedder(features)
        return self.attribute_head(shared), self.object_head(shared)

    def _join(self, attribute: Tensor, obj: Tensor) -> Tensor:
        return self.joiner(torch.cat([obj, attribute], dim=-1))

    def _triplet(self, image: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return F.relu((image - positive).norm(dim=-1) - (image - negative).norm(dim=-1) + self.margin).mean()
