"""Prompts through CLIP's text tower in which each attribute and object is one trainable token."""

from collections.abc import Callable
from typing import Literal, TypeVar

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from czsl.backbones.base import text_backbone
from czsl.backbones.text_tower import ChunkSize, Context, TextTower
from czsl.config.validation import Dropout
from czsl.data.vocabulary import Vocabulary, as_words
from czsl.labels.base import LabelContext, Labels, Paths
from czsl.utils.errors import CzslError

T = TypeVar("T")
Names = tuple[Tensor, Tensor]  # the tokens of the attributes [A, W] and of the objects [O, W]


def _add(module: nn.Module, name: str, tokens: Tensor, trained: bool) -> None:
    if trained:
        module.register_parameter(name, nn.Parameter(tokens))
    else:
        module.register_buffer(name, tokens, persistent=False)


def _mean_token(tower: TextTower, name: str) -> Tensor:
    if not (ids := tower.token_ids(as_words(name))):
        raise CzslError(f'The text tower reads no word in the name "{name}". Rename it, or use labels=word_tables.')
    return tower.embed(ids).mean(dim=0)


class PromptTokens(nn.Module):
    """The tokens of a prefix [L, W], the attributes [A, W] and the objects [O, W].

    A name's token is initialised to the mean embedding of its words.
    """

    attributes: Tensor
    objects: Tensor
    prefix: Tensor

    def __init__(
        self, tower: TextTower, vocabulary: Vocabulary, prefix: str, train_prefix: bool, train_names: bool = True
    ) -> None:
        super().__init__()
        for kind in "attributes", "objects":
            _add(self, kind, torch.stack([_mean_token(tower, name) for name in getattr(vocabulary, kind)]), train_names)
        _add(self, "prefix", tower.embed(tower.token_ids(prefix, first=True)), train_prefix)


class SoftPrompts(Labels):
    """Trainable prompts, as in CSP (Nayak et al., 2023). A pair's is "a photo of [attribute] [object]".

    Args:
        prefix: the words from which the prefix tokens are initialised.
        train_prefix, train_names: which tokens are trained. CoOp trains only the prefix, and CSP only the names.
        layout: the attribute and object prompts. `separate` (RAPR) is "a photo of [attribute] object" and
            "a photo of [object]", with a second prefix and name table. `shared` (Troika) is "a photo of [attribute]"
            and "a photo of [object]", with the pairs' names and a prefix each.
        dropout: on the name tokens.
        object_placeholder: makes the object prompt "a photo of x [object]", as RAPR's released code does.
        chunk_size: the most prompts that run at once. `auto` goes by the free memory of a GPU.
    """

    uses_text_tower = True
    start: Tensor
    end: Tensor
    padding: Tensor
    placeholder: Tensor
    object_word: Tensor
    attribute_prefix: Tensor
    object_prefix: Tensor

    def __init__(
        self,
        context: LabelContext,
        *,
        prefix: str = "a photo of",
        train_prefix: bool = True,
        train_names: bool = True,
        layout: Literal["separate", "shared"] = "separate",
        dropout: Dropout = 0.3,
        object_placeholder: bool = False,
        chunk_size: ChunkSize = "auto",
    ) -> None:
        backbone = text_backbone(context.backbone)
        super().__init__(context, backbone.embedding_width)
        tower = backbone.text_tower
        self.tower = tower
        self.chunk_size = chunk_size
        self.dropout = nn.Dropout(dropout)  # on a whole table, so that all pairs share their attribute's token
        for name, ids in ("start", tower.start_ids), ("end", [tower.end_id]), ("padding", [tower.pad_id]):
            _add(self, name, tower.embed(ids), trained=False)
        self.end_position = len(tower.start_ids) + len(tower.token_ids(prefix, first=True)) + 2  # in a pair prompt
        has_pairs = "pair" in self.paths
        has_primitives = "attribute" in self.paths
        self.shares_names = has_primitives and layout == "shared"
        if has_pairs or self.shares_names:
            self.pair_tokens = PromptTokens(tower, self.vocabulary, prefix, train_prefix and has_pairs, train_names)
        if self.shares_names:
            for name in "attribute_prefix", "object_prefix":
                _add(self, name, self.pair_tokens.prefix.detach().clone(), train_prefix)
        elif has_primitives:
            self.primitive_tokens = PromptTokens(tower, self.vocabulary, prefix, train_prefix, train_names)
            _add(self, "object_word", tower.embed(tower.token_ids("object")), train_names)
        if has_primitives:
            _add(self, "placeholder", tower.embed(tower.token_ids("x") if object_placeholder else []), trained=False)

    def forward(self, pairs: Tensor) -> Paths:
        if not (self.shares_names and "pair" in self.paths):
            return super().forward(pairs)
        names = self._dropped(self.pair_tokens)  # one mask for the three tables
        return Paths(self._pair_table(names, pairs), *self._primitive_tables(names))

    def pair_table(self, pairs: Tensor) -> Tensor:
        return self._pair_table(self._dropped(self.pair_tokens), pairs)

    def primitive_tables(self) -> tuple[Tensor, Tensor]:
        return self._primitive_tables(self._dropped(self.pair_tokens if self.shares_names else self.primitive_tokens))

    def pair_ingredients(self) -> tuple[Tensor, Tensor]:
        return self.pair_tokens.attributes, self.pair_tokens.objects

    def map_pair_states(self, pairs: Tensor, use: Callable[[Tensor, Tensor], T]) -> list[T]:
        """`use(states, chunk)` for each chunk [N, 2] of `pairs`, under one dropout mask.

        `states` [N, end_position + 2, W] is the last block's output for the pair prompt and one padding token. `use`
        may be run again in the backward pass, so it must return its results, and change nothing.
        """
        attributes, objects = self._dropped(self.pair_tokens)
        opening = self._opening(self.pair_tokens.prefix, keep_states=True)
        beginnings = self.tower.extend(attributes[:, None], opening, keep_states=True)
        ending = torch.cat([self.end, self.padding])

        def encode(chunk: Tensor) -> T:
            tokens = _followed(objects.index_select(0, chunk[:, 1]), ending)
            return use(self.tower.states(tokens, beginnings, chunk[:, 0]), chunk)

        return self._in_chunks(encode, pairs)

    def _pair_table(self, names: Names, pairs: Tensor) -> Tensor:
        attributes, objects = names
        beginnings = self.tower.extend(attributes[:, None], self._opening(self.pair_tokens.prefix))

        def encode(chunk: Tensor) -> Tensor:
            return self.tower.finish(_followed(objects.index_select(0, chunk[:, 1]), self.end), beginnings, chunk[:, 0])

        return torch.cat(self._in_chunks(encode, pairs))

    def _primitive_tables(self, names: Names) -> tuple[Tensor, Tensor]:
        if self.shares_names:
            opening = self._opening(self.attribute_prefix)
            ending = self.end
            object_opening = self._opening(torch.cat([self.object_prefix, self.placeholder]))
        else:
            opening = self._opening(self.primitive_tokens.prefix)
            ending = torch.cat([self.object_word, self.end])
            object_opening = self.tower.extend(self.placeholder[None], opening) if len(self.placeholder) else opening
        return self._table(opening, names[0], ending), self._table(object_opening, names[1], self.end)

    def _table(self, opening: Context, words: Tensor, ending: Tensor) -> Tensor:
        return torch.cat(self._in_chunks(lambda chunk: self.tower.finish(_followed(chunk, ending), opening), words))

    def _dropped(self, tokens: PromptTokens) -> Names:
        return self.dropout(tokens.attributes), self.dropout(tokens.objects)

    def _opening(self, prefix: Tensor, keep_states: bool = False) -> Context:
        return self.tower.extend(torch.cat([self.start, prefix])[None], keep_states=keep_states)

    def _in_chunks(self, encode: Callable[[Tensor], T], items: Tensor) -> list[T]:
        """Keeps the activations of at most `chunk_size` prompts: more are recomputed in the backward pass."""
        chunks = items.split(self.tower.chunk_size(self.chunk_size))
        if len(chunks) > 1 and torch.is_grad_enabled():
            return [checkpoint(encode, chunk, use_reentrant=False) for chunk in chunks]
        return [encode(chunk) for chunk in chunks]


def _followed(words: Tensor, ending: Tensor) -> Tensor:
    """Each of `words` [N, W], then `ending` [L, W]."""
    return torch.cat([words[:, None], ending.expand(len(words), -1, -1)], dim=1)
