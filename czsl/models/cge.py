"""CGE: a graph over attributes, objects and pairs turns word vectors into pair classifiers."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.backbones.base import Backbone
from czsl.config.validation import Count, Dropout
from czsl.data.vocabulary import World
from czsl.labels.base import Labels
from czsl.models.base import Batch, Losses
from czsl.models.layers.graph import PairGraph
from czsl.models.layers.pair_classifier import ImageForm, PairClassifier, image_embedder, require_bare_words
from czsl.models.parts import Negatives, PairClasses
from czsl.models.scoring import dot_products

IMAGE_HIDDEN_WIDTHS = (768, 1024)


class Cge(PairClassifier):
    """CGE: Naeem et al., "Learning Graph Embeddings for Compositional Zero-shot Learning", CVPR 2021.

    Two graph layers over the word vectors give each pair a unit vector [P, E]. Its score is the dot product with the
    image embedding [B, E], which is not normalised. A pair outside the graph can be scored too.

    Args:
        negatives: the pairs of the graph. The loss always chooses among the seen pairs.
        hidden_width: the first graph layer's output.
        embedding_width: E.
        dropout: before each graph layer, and in the image's MLP.
        image_form: `frozen` puts an MLP on the global token, and `tuned` does not. `auto` follows the backbone.
    """

    normalises_images = False  # an embedding's length changes no ranking, but it does change the calibration curve

    def __init__(
        self,
        backbone: Backbone,
        labels: Labels,
        *,
        negatives: Negatives = "seen",
        hidden_width: Count = 4096,
        embedding_width: Count = 512,
        dropout: Dropout = 0.5,
        image_form: ImageForm = "auto",
    ) -> None:
        super().__init__(backbone, labels)
        require_bare_words(labels)
        self.embedder = image_embedder(backbone, image_form, IMAGE_HIDDEN_WIDTHS, embedding_width, dropout)
        widths = labels.width, hidden_width, embedding_width
        self.graph = PairGraph(self.vocabulary, negatives, widths, dropout, dropout)
        self.classes = PairClasses(self.vocabulary)

    def pair_table(self, world: World) -> Callable[[Tensor], Tensor]:
        return self.graph.pair_table(torch.cat(self.labels.primitive_tables()))

    def losses(self, batch: Batch) -> Losses:
        table = self.graph(torch.cat(self.labels.primitive_tables()), self.classes.pairs)
        logits = dot_products(self.embed(batch.tokens).get("pair"), table)
        return Losses({"pair": F.cross_entropy(logits, self.classes.targets(batch.pairs))})
