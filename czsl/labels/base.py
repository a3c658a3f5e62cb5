"""What a model may ask of its labels. Shapes: A attributes, O objects, P pairs, E embedding width."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, NamedTuple

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from czsl.backbones.base import Backbone
from czsl.data.vocabulary import Vocabulary
from czsl.utils.errors import CzslError

PRIMITIVES = ("attribute", "object")  # in the order of a pair's two columns
WordSource = Literal["text_encoder", "clip", "word2vec", "glove", "fasttext", "random"]
WordSources = WordSource | Annotated[list[WordSource], Field(min_length=1)]  # several lie side by side


class Paths(NamedTuple):
    """One tensor per path, be it image embeddings or label tables. None for a path that the model lacks."""

    pair: Tensor | None = None
    attribute: Tensor | None = None
    object: Tensor | None = None

    def get(self, path: str) -> Tensor:
        """The tensor of `path`, which is `pair`, `attribute` or `object`. An error if the model lacks that path."""
        tensor = getattr(self, path)
        if tensor is None:
            raise CzslError(f"This model has no {path} path. Use a model that has one, such as RAPR or ADE.")
        return tensor

    def normalised(self) -> "Paths":
        """Each tensor in float32, with rows of unit length."""
        return Paths(*(None if tensor is None else F.normalize(tensor.float(), dim=-1) for tensor in self))


@dataclass(frozen=True)
class LabelContext:
    """The first argument of every `Labels` class: what it may build its embeddings from."""

    vocabulary: Vocabulary
    backbone: Backbone
    paths: Collection[str]  # those that the model reads; no parameter is made for another
    word_vectors: Callable[[WordSources], Tensor]  # -> [A + O, width], attributes first


class Labels(nn.Module):
    """Embeddings of attributes, objects and pairs. A model calls `labels(pairs)`.

    A subclass takes a `LabelContext`, then its config keys as keyword-only arguments, and defines `pair_table`,
    `primitive_tables` or both.

    Args:
        context: the vocabulary, the backbone and the word vectors.
        width: E.
    """

    uses_text_tower: ClassVar[bool] = False  # if so, the tables lie in the space of CLIP's image embeddings

    def __init__(self, context: LabelContext, width: int) -> None:
        super().__init__()
        self.vocabulary = context.vocabulary
        self.paths = context.paths
        self.width = width

    def forward(self, pairs: Tensor) -> Paths:
        """The tables [P, E] for `pairs` [P, 2], [A, E] and [O, E]."""
        pair = self.pair_table(pairs) if "pair" in self.paths else None
        return Paths(pair, *(self.primitive_tables() if "attribute" in self.paths else ()))

    def pair_table(self, pairs: Tensor) -> Tensor:
        """The embeddings [P, E] of `pairs` [P, 2], whose columns are attribute and object indices."""
        raise CzslError(f"The model needs pair embeddings, which {type(self).__name__} lacks. Use labels=word_tables.")

    def primitive_tables(self) -> tuple[Tensor, Tensor]:
        """The embeddings [A, E] of all attributes, and [O, E] of all objects."""
        raise CzslError(f"The model needs word vectors, which {type(self).__name__} lacks. Use labels=word_vectors.")

    def pair_ingredients(self) -> tuple[Tensor, Tensor]:
        """The vectors per attribute and per object that pairs are composed from."""
        return self.primitive_tables()


class NoLabels(Labels):
    """For a model that embeds no names."""

    def __init__(self, context: LabelContext) -> None:
        super().__init__(context, width=1)
