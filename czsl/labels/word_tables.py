"""Label embeddings that are initialised from word vectors, and the look-up of those. W is their width."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.base import Backbone, TextBackbone, loading_weights
from czsl.backbones.transformers_models import load_pretrained
from czsl.config.validation import Count, Positive
from czsl.data.vocabulary import Vocabulary, as_words
from czsl.labels.base import LabelContext, Labels, WordSources
from czsl.labels.plain_prompts import encode_prompts, name_ids
from czsl.labels.word_vectors import read_word_vectors
from czsl.utils.errors import CzslError

RANDOM_WIDTH = 300
NAMES_AT_A_TIME = 256
GLOVE_ALIASES = dict.fromkeys(("Nubuck", "nubuck"), "grainy leather")  # as the field looks it up, in GloVe alone


class WordVectors(Labels):
    """A vector per attribute [A, W] and per object [O, W], for a model that composes pairs in its own way.

    Args:
        vectors: the source of their initial values, or several, which are concatenated.
        trained: if not, they keep those values.
        random_width, random_deviation: W and the standard deviation for `vectors=random`.
    """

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
        initial = (
            torch.zeros(sum(sizes), random_width) if vectors == "random" else context.word_vectors(vectors).clone()
        )
        super().__init__(context, initial.shape[1])
        # A name without a vector (already reported) is initialised at random, at the scale of the others.
        unknown = ~initial.any(dim=1)
        deviation = random_deviation if unknown.all() else initial[~unknown].std()
        initial[unknown] = deviation * torch.randn(int(unknown.sum()), self.width)
        for name, table in zip(("attributes", "objects"), initial.split(sizes), strict=True):
            if trained:
                self.register_parameter(name, nn.Parameter(table.clone()))
            else:
                self.register_buffer(name, table.clone())

    def primitive_tables(self) -> tuple[Tensor, Tensor]:
        return self.attributes, self.objects


class WordTables(WordVectors):
    """Word vectors, and pairs [P, W] from one linear layer on both vectors, as in CompCos (Mancini et al., 2021).

    `vectors` and `trained` are those of `WordVectors`.
    """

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


@dataclass(frozen=True)
class WordLookup:
    """The word vectors of a vocabulary's names, from any source: `lookup("glove")`.

    `aliases` maps a name to the words to look up for it. The backbone is needed only for the source `clip`.
    """

    vocabulary: Vocabulary
    aliases: Mapping[str, str]
    backbone: Backbone
    files: Mapping[str, Path]  # by source
    text_encoder: str
    cache_dir: Path

    def __call__(self, sources: str | Sequence[str]) -> Tensor:
        """[A + O, width], attributes first. A name without a vector gets zeros."""
        return torch.cat([self._vectors(s) for s in ([sources] if isinstance(sources, str) else sources)], dim=1)

    def _vectors(self, source: str) -> Tensor:
        names = [*self.vocabulary.attributes, *self.vocabulary.objects]
        if source == "random":
            return torch.zeros(len(names), RANDOM_WIDTH)
        if source in self.files:
            aliases = {**(GLOVE_ALIASES if source == "glove" else {}), **self.aliases}
            return torch.from_numpy(read_word_vectors(self.files[source], names, aliases, self.cache_dir))
        phrases = [as_words(self.aliases.get(name, name)) for name in names]
        if source == "text_encoder":
            return encode_sentences(self.text_encoder, phrases)
        if not isinstance(self.backbone, TextBackbone):
            raise CzslError("vectors=clip needs a CLIP backbone. Use vectors=text_encoder.")
        tower = self.backbone.text_tower
        ids = name_ids(tower, phrases).to(self.backbone.mean.device)
        return F.normalize(encode_prompts(tower, "", [ids], NAMES_AT_A_TIME), dim=1).cpu()


@torch.no_grad()
def encode_sentences(encoder_name: str, phrases: Sequence[str]) -> Tensor:
    """[N, W]: the mean token state of each phrase in a sentence encoder of transformers, at unit length."""
    from transformers import AutoTokenizer

    with loading_weights(encoder_name, "word_vectors.text_encoder"):
        tokenizer = AutoTokenizer.from_pretrained(encoder_name)
        encoder = load_pretrained(encoder_name)
    vectors = []
    for start in range(0, len(phrases), NAMES_AT_A_TIME):
        chunk = list(phrases[start : start + NAMES_AT_A_TIME])
        inputs = tokenizer(chunk, padding=True, truncation=True, return_tensors="pt")
        vectors.append((encoder(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(dim=1))
    return F.normalize(torch.cat(vectors), dim=1)
