"""KG-SP: two independent classifiers, with outside knowledge of which pairs are feasible."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.base import Backbone
from czsl.config.validation import Count, Dropout
from czsl.data.vocabulary import World
from czsl.labels.base import PRIMITIVES, Labels, Paths
from czsl.models.base import Batch, Losses, Model
from czsl.models.fusion import Fusion
from czsl.models.parts import embedder
from czsl.models.scoring import Scoring, dot_products


class KgSp(Model):
    """KG-SP: Karthik et al., CVPR 2022.

    "KG-SP: Knowledge Guided Simple Primitives for Open World Compositional Zero-Shot Learning". Two MLPs on the global
    token classify the attribute and the object, and a pair's score is p(attribute) p(object). The knowledge is the
    run's filter: `feasibility.vectors=numberbatch feasibility.measure=relatedness feasibility.threshold=0.0`.

    Args:
        hidden_width: each MLP's hidden layer.
        embedding_width: each MLP's output, which its classifier reads.
        dropout: in both MLPs.
    """

    paths = PRIMITIVES

    def __init__(
        self,
        backbone: Backbone,
        labels: Labels,
        *,
        hidden_width: Count = 768,
        embedding_width: Count = 1024,
        dropout: Dropout = 0.5,
    ) -> None:
        super().__init__(backbone, labels)
        self.embedders = nn.ModuleDict(
            {path: embedder(backbone.width, hidden_width, embedding_width, dropout) for path in PRIMITIVES}
        )
        self.attribute_classifier = nn.Linear(embedding_width, len(self.vocabulary.attributes))
        self.object_classifier = nn.Linear(embedding_width, len(self.vocabulary.objects))

    def embed(self, tokens: Tensor) -> Paths:
        return Paths(**{path: layers(tokens[:, 0]).relu() for path, layers in self.embedders.items()})

    def logits(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Tokens [B, T, D] -> the attribute logits [B, A] and the object logits [B, O]."""
        embeddings = self.embed(tokens)
        classifiers = (self.attribute_classifier, self.object_classifier)
        attribute, obj = (
            dot_products(embeddings.get(path), classifier.weight) + classifier.bias
            for path, classifier in zip(PRIMITIVES, classifiers, strict=True)
        )
        return attribute, obj

    def losses(self, batch: Batch) -> Losses:
        paths = zip(PRIMITIVES, self.logits(batch.tokens), batch.pairs.T, strict=True)
        return Losses({path: F.cross_entropy(logits, labels) for path, logits, labels in paths})

    def scoring(self, world: World) -> Scoring:
        return Scoring(self.logits, primitives=lambda logits: logits)

    def fusions(self) -> list[Fusion]:
        return [Fusion("probability", pair_weight=0.0, primitive_weight=1.0)]

    @torch.no_grad()
    def label_tables(self, pairs: np.ndarray) -> Paths:
        """A search by text takes a class's row of its classifier."""
        return Paths(None, self.attribute_classifier.weight, self.object_classifier.weight).normalised()
