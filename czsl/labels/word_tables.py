"""A word vector per attribute and object, and pairs composed from them by one linear layer."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.config.validation import Count, Positive
from czsl.labels.base import LabelContext, Labels, WordSources


class WordVectors(Labels):
    """The vectors alone, for a model that composes pairs in its own way."""

    attributes: Tensor  # [A, W]
    objects: Tensor  # [O, W]

    def __init__(
        self,
        context: LabelContext,
        *,
        vectors: WordSources = "text_encoder",
        trained: bool = True,
        random_width: Count = 300,
        random_deviation: Positive = 1.0,
    ) -> None:
        sizes = list(context.vocabulary.shape)
        start = torch.zeros(sum(sizes), random_width) if vectors == "random" else context.word_vectors(vectors).clone()
        super().__init__(context, start.shape[1])
        # A name without a vector (already reported) starts random, at the scale of the others.
        unknown = ~start.any(dim=1)
        deviation = random_deviation if unknown.all() else start[~unknown].std()
        start[unknown] = deviation * torch.randn(int(unknown.sum()), self.width)
        for name, table in zip(("attributes", "objects"), start.split(sizes), strict=True):
            if trained:
                self.register_parameter(name, nn.Parameter(table.clone()))
            else:
                self.register_buffer(name, table.clone())

    def primitive_tables(self) -> tuple[Tensor, Tensor]:
        return self.attributes, self.objects


class WordTables(WordVectors):
    def __init__(self, context: LabelContext, *, vectors: WordSources = "text_encoder", trained: bool = True) -> None:
        super().__init__(context, vectors=vectors, trained=trained)
        if "pair" in self.paths:
            self.composer = nn.Linear(2 * self.width, self.width)

    def pair_table(self, pairs: Tensor) -> Tensor:
        # A Linear on two vectors side by side is a sum of two terms, each needed once per primitive and not per pair.
        attribute_weight, object_weight = self.composer.weight.chunk(2, dim=1)
        # Back in full precision, since the lookup's gradient adds up hundreds of rows in its input's type.
        attributes = F.linear(self.attributes, attribute_weight, self.composer.bias).to(self.attributes.dtype)
        objects = F.linear(self.objects, object_weight).to(self.objects.dtype)
        return attributes.index_select(0, pairs[:, 0]) + objects.index_select(0, pairs[:, 1])
