"""Prompts through CLIP's text tower in which each attribute and object is one trainable token."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from czsl.backbones.base import text_backbone
from czsl.backbones.text_tower import Context, TextTower
from czsl.config.validation import Count, Dropout
from czsl.data.vocabulary import Vocabulary, as_words
from czsl.labels.base import LabelContext, Labels


class PromptTokens(nn.Module):
    """One set of tokens, each started at the mean embedding of its name."""

    prefix: Tensor

    def __init__(self, tower: TextTower, vocabulary: Vocabulary, prefix: str, train_prefix: bool) -> None:
        super().__init__()
        self.attributes, self.objects = (
            nn.Parameter(torch.stack([tower.embed(tower.token_ids(as_words(name))).mean(dim=0) for name in names]))
            for names in (vocabulary.attributes, vocabulary.objects)
        )
        words = tower.embed(tower.token_ids(prefix))
        if train_prefix:
            self.prefix = nn.Parameter(words)
        else:
            self.register_buffer("prefix", words, persistent=False)


class SoftPrompts(Labels):
    """ "a photo of [attribute] [object]", "a photo of [attribute] object" and "a photo of [object]"."""

    uses_text_tower = True
    start: Tensor
    end: Tensor
    placeholder: Tensor

    def __init__(
        self,
        context: LabelContext,
        *,
        prefix: str = "a photo of",
        train_prefix: bool = True,
        dropout: Dropout = 0.3,
        object_placeholder: bool = False,
        chunk_size: Count = 2048,
    ) -> None:
        backbone = text_backbone(context.backbone)
        super().__init__(context, backbone.embedding_width)
        self.tower = tower = backbone.text_tower
        self.chunk_size = chunk_size
        self.dropout = nn.Dropout(dropout)  # on a whole table, so that all pairs share their attribute's token
        self.register_buffer("start", tower.embed([tower.start_id]), persistent=False)
        self.register_buffer("end", tower.embed([tower.end_id]), persistent=False)
        if "pair" in self.paths:
            self.pair_tokens = PromptTokens(tower, self.vocabulary, prefix, train_prefix)
        if "attribute" in self.paths:
            self.primitive_tokens = PromptTokens(tower, self.vocabulary, prefix, train_prefix)
            self.object_word = nn.Parameter(tower.embed(tower.token_ids("object")))
            placeholder = tower.embed(tower.token_ids("x") if object_placeholder else [])
            self.register_buffer("placeholder", placeholder, persistent=False)

    def pair_table(self, pairs: Tensor) -> Tensor:
        tokens = self.pair_tokens
        attributes, objects = self.dropout(tokens.attributes), self.dropout(tokens.objects)
        beginnings = self.tower.extend(attributes[:, None], self._opening(tokens.prefix))
        return self._in_chunks(
            lambda chunk: self._finish(objects.index_select(0, chunk[:, 1]), self.end, beginnings, chunk[:, 0]), pairs
        )

    def primitive_tables(self) -> tuple[Tensor, Tensor]:
        tokens = self.primitive_tokens
        attributes, objects = self.dropout(tokens.attributes), self.dropout(tokens.objects)
        opening = self._opening(tokens.prefix)
        object_opening = self.tower.extend(self.placeholder[None], opening) if len(self.placeholder) else opening
        attribute_ending = torch.cat([self.object_word, self.end])
        return (
            self._in_chunks(lambda chunk: self._finish(chunk, attribute_ending, opening), attributes),
            self._in_chunks(lambda chunk: self._finish(chunk, self.end, object_opening), objects),
        )

    def pair_ingredients(self) -> tuple[Tensor, Tensor]:
        return self.pair_tokens.attributes, self.pair_tokens.objects

    def _opening(self, prefix: Tensor) -> Context:
        return self.tower.extend(torch.cat([self.start, prefix])[None])

    def _finish(self, words: Tensor, ending: Tensor, context: Context, parents: Tensor | None = None) -> Tensor:
        """Prompts that go on with one of `words` [N, W] and close with `ending` [L, W]."""
        return self.tower.finish(
            torch.cat([words[:, None], ending.expand(len(words), -1, -1)], dim=1), context, parents
        )

    def _in_chunks(self, encode: Callable[[Tensor], Tensor], items: Tensor) -> Tensor:
        """Keeps the activations of at most `chunk_size` prompts: more are recomputed in the backward pass."""
        chunks = items.split(self.chunk_size)
        if len(chunks) > 1 and torch.is_grad_enabled():
            return torch.cat([checkpoint(encode, chunk, use_reentrant=False) for chunk in chunks])
        return torch.cat([encode(chunk) for chunk in chunks])
