"""Prompts of the real words through CLIP's text tower. Nothing is trained."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from czsl.backbones.base import text_backbone
from czsl.backbones.text_tower import ChunkSize, TextTower
from czsl.data.vocabulary import as_words
from czsl.labels.base import LabelContext, Labels

_PAD = -1  # 0, CLIP's own padding, is also the token "!"


def name_ids(tower: TextTower, names: Sequence[str]) -> Tensor:
    """The token ids [N, L] of N names, padded for `encode_prompts`."""
    rows = [torch.tensor(tower.token_ids(as_words(name)), dtype=torch.long) for name in names]
    return pad_sequence(rows, batch_first=True, padding_value=_PAD)


@torch.no_grad()
def encode_prompts(tower: TextTower, prefix: str, parts: Sequence[Tensor], chunk_size: ChunkSize) -> Tensor:
    """The embeddings [N, E] of `prefix` followed by `parts`, each [N, L] from `name_ids`.

    Words are tokenised singly, so their ids can be joined. At most `chunk_size` prompts run at once.
    """
    count = len(parts[0])
    opening = parts[0].new_tensor([*tower.start_ids, *tower.token_ids(prefix, first=True)]).expand(count, -1)
    ids = torch.cat([opening, *parts, parts[0].new_full((count, 1), tower.end_id)], dim=1)
    ids = ids.gather(1, (ids == _PAD).byte().argsort(dim=1, stable=True))  # the padding goes last
    chunks = (chunk[:, : int((chunk != _PAD).sum(dim=1).max())] for chunk in ids.split(tower.chunk_size(chunk_size)))
    return torch.cat([tower.encode_ids(chunk.masked_fill(chunk == _PAD, tower.pad_id)) for chunk in chunks])


class PlainPrompts(Labels):
    """Zero-shot CLIP: "a photo of red hat", "a photo of red object" and "a photo of hat".

    Args:
        prefix: the words before the names.
        chunk_size: the most prompts that run at once. `auto` goes by the free memory of a GPU.
    """

    uses_text_tower = True
    attribute_ids: Tensor
    object_ids: Tensor

    def __init__(self, context: LabelContext, *, prefix: str = "a photo of", chunk_size: ChunkSize = "auto") -> None:
        backbone = text_backbone(context.backbone)
        super().__init__(context, backbone.embedding_width)
        self.tower = backbone.text_tower
        self.prefix = prefix
        self.chunk_size = chunk_size
        self.register_buffer("attribute_ids", name_ids(self.tower, self.vocabulary.attributes), persistent=False)
        self.register_buffer("object_ids", name_ids(self.tower, self.vocabulary.objects), persistent=False)

    def pair_table(self, pairs: Tensor) -> Tensor:
        return self._encode(self.attribute_ids[pairs[:, 0]], self.object_ids[pairs[:, 1]])

    def primitive_tables(self) -> tuple[Tensor, Tensor]:
        object_word = self.attribute_ids.new_tensor(self.tower.token_ids("object")).expand(len(self.attribute_ids), -1)
        return self._encode(self.attribute_ids, object_word), self._encode(self.object_ids)

    def _encode(self, *parts: Tensor) -> Tensor:
        return encode_prompts(self.tower, self.prefix, parts, self.chunk_size)
