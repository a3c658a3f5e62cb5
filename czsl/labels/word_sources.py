"""A vector for every name in a vocabulary, from a file or a text encoder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.backbones.base import Backbone, TextBackbone, loading_weights
from czsl.backbones.transformers_models import load_pretrained
from czsl.data.vocabulary import Vocabulary, as_words
from czsl.errors import CzslError
from czsl.labels.plain_prompts import encode_prompts, name_ids
from czsl.labels.word_vectors import read_word_vectors

RANDOM_WIDTH = 300
NAMES_AT_A_TIME = 256
GLOVE_ALIASES = dict.fromkeys(("Nubuck", "nubuck"), "grainy leather")  # as the field looks it up, in GloVe alone


@dataclass(frozen=True)
class WordLookup:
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
    """The mean of a sentence encoder's token states, at unit length."""
    from transformers import AutoTokenizer

    with loading_weights(encoder_name, "word_vectors.text_encoder"):
        tokenizer, encoder = AutoTokenizer.from_pretrained(encoder_name), load_pretrained(encoder_name)
    vectors = []
    for start in range(0, len(phrases), NAMES_AT_A_TIME):
        chunk = list(phrases[start : start + NAMES_AT_A_TIME])
        inputs = tokenizer(chunk, padding=True, truncation=True, return_tensors="pt")
        vectors.append((encoder(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(dim=1))
    return F.normalize(torch.cat(vectors), dim=1)
