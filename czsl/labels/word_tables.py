"""Trainable word vectors, composed into pairs by one linear layer."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.labels.base import LabelContext, Labels, WordSource


class WordTables(Labels):
    def __init__(self, context: LabelContext, *, vectors: WordSource = "text_encoder") -> None:
        start = context.word_vectors(vectors).clone()
        super().__init__(context, start.shape[1])
        # A name without a vector (already reported) starts random, at the scale of the others.
        unknown = ~start.any(dim=1)
        scale = 1.0 if unknown.all() else start[~unknown].std()
        start[unknown] = scale * torch.randn(int(unknown.sum()), self.width)
        attributes, objects = start.split(list(self.vocabulary.shape))
        self.attributes, self.objects = nn.Parameter(attributes.clone()), nn.Parameter(objects.clone())
        if "pair" in self.paths:
            self.composer = nn.Linear(2 * self.width, self.width)

    def pair_table(self, pairs: Tensor) -> Tensor:
        # A Linear on two vectors side by side is a sum of two terms, each needed once per primitive and not per pair.
        attribute_weight, object_weight = self.composer.weight.chunk(2, dim=1)
        # Back in full precision, since the lookup's gradient adds up hundreds of rows in its input's type.
        attributes = F.linear(self.attributes, attribute_weight, self.composer.bias).to(self.attributes.dtype)
        objects = F.linear(self.objects, object_weight).to(self.objects.dtype)
        return attributes.index_select(0, pairs[:, 0]) + objects.index_select(0, pairs[:, 1])

    def primitive_tables(self) -> tuple[Tensor, Tensor]:
        return self.attributes, self.objects
