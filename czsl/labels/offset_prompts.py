"""CLIP's own prompts, each moved by learnt vectors for its attribute and its object."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.text_tower import ChunkSize
from czsl.labels.base import LabelContext
from czsl.labels.plain_prompts import PlainPrompts


class OffsetPrompts(PlainPrompts):
    """A pair is the unit embedding of "a photo of red hat", plus an offset for "red" and one for "hat".

    The offsets are added after the text tower, so training needs no gradient of it. The arguments are `PlainPrompts`'.
    """

    def __init__(self, context: LabelContext, *, prefix: str = "a photo of", chunk_size: ChunkSize = "auto") -> None:
        super().__init__(context, prefix=prefix, chunk_size=chunk_size)
        attributes, objects = self.vocabulary.shape
        self.attribute_offsets = nn.Parameter(torch.zeros(attributes, self.width))
        self.object_offsets = nn.Parameter(torch.zeros(objects, self.width))

    def prompts(self, pairs: Tensor) -> Tensor:
        """[P, E]: the part of the pair table that never changes."""
        return F.normalize(super().pair_table(pairs).float(), dim=-1)

    def offsets(self, pairs: Tensor) -> Tensor:
        """[P, E]: the part that is learnt."""
        return self.attribute_offsets.index_select(0, pairs[:, 0]) + self.object_offsets.index_select(0, pairs[:, 1])

    def pair_table(self, pairs: Tensor) -> Tensor:
        return self.prompts(pairs) + self.offsets(pairs)
