"""The baseline of independent attribute and object classifiers."""

from torch import Tensor, nn

from czsl.backbones.base import Backbone
from czsl.config.validation import Positive
from czsl.labels.base import PRIMITIVES, Labels, Paths
from czsl.models.base import Batch, Losses, Model
from czsl.models.fusion import Fusion
from czsl.models.parts import cosine_cross_entropy


class Primitives(Model):
    """Two linear probes on the global token. A pair's score is p(attribute) p(object).

    Each probe's output [B, E] is compared with the attributes' or the objects' embeddings by cosine.

    Args:
        logit_scale: the factor on the cosines.
    """

    paths = PRIMITIVES

    def __init__(self, backbone: Backbone, labels: Labels, *, logit_scale: Positive = 20.0) -> None:
        super().__init__(backbone, labels)
        self.probes = nn.ModuleDict({path: nn.Linear(backbone.width, labels.width) for path in self.paths})
        self.scale = logit_scale

    def embed(self, tokens: Tensor) -> Paths:
        return Paths(**{path: probe(tokens[:, 0]) for path, probe in self.probes.items()})

    def losses(self, batch: Batch) -> Losses:
        embeddings = self.embed(batch.tokens)
        terms = {}
        for path, table, targets in zip(self.paths, self.labels.primitive_tables(), batch.pairs.T, strict=True):
            terms[path] = cosine_cross_entropy(embeddings.get(path), table, targets, self.scale)
        return Losses(terms)

    def fusions(self) -> list[Fusion]:
        return [Fusion("probability", self.scale, pair_weight=0.0, primitive_weight=1.0)]
