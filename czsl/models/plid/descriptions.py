"""Sentences about each pair: PLID's descriptions file, and frozen CLIP's embeddings of them.

Shapes: P pairs, M descriptions, E embedding width.
"""

import json
import logging
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, reduce
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, ValidationError
from torch import Tensor, nn

from czsl.data.text import as_label, open_text
from czsl.data.vocabulary import Vocabulary, as_words
from czsl.labels.plain_prompts import encode_prompts, name_ids
from czsl.labels.soft_prompts import SoftPrompts
from czsl.utils.errors import CzslError, first_few

log = logging.getLogger(__name__)

STORED_BYTES = 2**26  # a checkpoint holds the compressed sentences up to this size
PAIRS_AT_ONCE = 2048
SENTENCES_AT_ONCE = 1024
SPARE_TOKENS = 3  # for the start, the end and a first word's mark
TEMPLATES = (  # each is followed by the attribute and the object
    *("a photo of", "an image of", "a picture of", "a close-up photo of", "a product photo of", "a cropped photo of"),
    *("a bright photo of", "a dark photo of", "a sharp picture of", "a blurry picture of", "a snapshot of"),
    *("a side view of", "a distant view of", "an indoor photo of", "an outdoor photo of", "a scene with"),
)

EXAMPLE = '{"attribute": "red", "object": "car", "descriptions": ["a red car in a street."]}'


class Descriptions(nn.Module):
    """Frozen CLIP's embeddings of the sentences about each pair.

    The file is read at first use, so that a checkpoint can first say where it was, or stand in for it.

    Args:
        labels: the prompts, for their text tower and vocabulary.
        file: the JSON Lines file, or None for `TEMPLATES`.
        count: M.
    """

    def __init__(self, labels: SoftPrompts, file: str | None, count: int) -> None:
        super().__init__()
        self.tower = labels.tower
        self.vocabulary = labels.vocabulary
        self.count = count
        self.given = file
        self.path = None if file is None else Path(file).expanduser().absolute()
        self._packed: list[bytes] = []
        self._stored: dict[str, Any] = {}
        self._name_ids: list[Tensor] = []

    @torch.no_grad()
    def forward(self, pairs: Tensor) -> Tensor:
        """F [P, M, E] in float16, the same at any `precision`. A pair's sentences repeat if it has fewer than M."""
        embed = self._templates if self.path is None else self._sentences
        parts = []
        for part in pairs.split(PAIRS_AT_ONCE):
            with torch.autocast(pairs.device.type, torch.float16, enabled=pairs.is_cuda):
                parts.append(embed(part).half())
        with torch.autocast(pairs.device.type, enabled=False):  # under bf16, cat refuses float16
            return torch.cat(parts)

    def check(self) -> None:
        """Refuses a faulty file, also where only the open world would read the fault."""
        if self.path is None:
            return
        packed = self._read()
        room = self.tower.text.context_length - SPARE_TOKENS
        with self._naming_the_file():
            for sentence in chain.from_iterable(map(unpacked, packed)):
                if len(sentence.encode()) > room:  # a token is at least a byte, and tokenising all is slow
                    self.tower.sentence_ids(sentence)

    def _templates(self, pairs: Tensor) -> Tensor:
        if not self._name_ids:
            log.warning(
                "Without model.descriptions, fixed templates describe the pairs, which is not PLID as published. "
                "scripts/describe_pairs.py writes such a file."
            )
            self._name_ids = [
                name_ids(self.tower, self.vocabulary.attributes),
                name_ids(self.tower, self.vocabulary.objects),
            ]
        names = [ids.to(pairs.device)[rows] for ids, rows in zip(self._name_ids, pairs.T, strict=True)]
        distinct = [
            encode_prompts(self.tower, opening, names, SENTENCES_AT_ONCE) for opening in TEMPLATES[: self.count]
        ]
        return torch.stack([distinct[index % len(distinct)] for index in range(self.count)], dim=1)

    def _sentences(self, pairs: Tensor) -> Tensor:
        packed = self._read()
        rows = []
        places = dict[str, int]()
        for attribute, obj in pairs.tolist():
            sentences = unpacked(packed[attribute * len(self.vocabulary.objects) + obj])
            rows.append([places.setdefault(sentences[at % len(sentences)], len(places)) for at in range(self.count)])
        with self._naming_the_file():
            return self.tower.encode_sentences(list(places), SENTENCES_AT_ONCE)[pairs.new_tensor(rows)]

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except CzslError as error:
            raise CzslError(f"{self.path}: {error}") from error

    def _read(self) -> list[bytes]:
        assert self.path is not None
        if self._packed:
            return self._packed
        if self.path.exists():
            log.info("Reading the descriptions in %s.", self.path)
            self._packed = read_descriptions(self.path, self.vocabulary, self.count)
            if self._stored and self._stored["checksum"] != self._checksum:
                log.warning("%s has changed since this run was trained, so its figures may differ.", self.path)
        elif "packed" in self._stored:
            ends = self._stored["sizes"].numpy().cumsum()[:-1]
            self._packed = [part.tobytes() for part in np.split(self._stored["packed"].numpy(), ends)]
        else:
            raise CzslError(
                f"There is no descriptions file at {self.path}. Set model.descriptions to where it is, or write one "
                "with scripts/describe_pairs.py."
            )
        return self._packed

    @cached_property
    def _checksum(self) -> int:
        """Of the text, since libraries compress differently."""
        return reduce(lambda checksum, packed: zlib.crc32(zlib.decompress(packed), checksum), self._packed, 0)

    def _identity(self) -> list[Any]:
        return [self.given, self.count, list(self.vocabulary.attributes), list(self.vocabulary.objects)]

    def get_extra_state(self) -> dict[str, Any]:
        if not self._packed:
            return self._stored
        state = {"identity": self._identity(), "path": str(self.path), "checksum": self._checksum}
        if sum(sizes := [len(packed) for packed in self._packed]) > STORED_BYTES:
            return state
        joined = torch.frombuffer(bytearray().join(self._packed), dtype=torch.uint8)
        return state | {"packed": joined, "sizes": torch.tensor(sizes)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """What is stored counts only while `model.descriptions` is as it was."""
        if state.get("identity") == self._identity():
            self._stored = state
            self.path = Path(state["path"])


class Entry(BaseModel):
    """One line of a descriptions file."""

    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    attribute: str
    object: str
    descriptions: list[str]


def _entries(path: Path) -> Iterator[tuple[int, Entry]]:
    """Each with the number of its line."""
    with open_text(path) as file:
        for number, line in enumerate(file, start=1):
            if not line.strip():
                continue
            try:
                yield number, Entry.model_validate_json(line)
            except ValidationError as error:
                problem = error.errors()[0]
                cause = ": ".join([*map(str, problem["loc"][:1]), problem["msg"]])
                raise CzslError(f"{path}, line {number}: {cause}. Write each line as {EXAMPLE}") from None


def described_pairs(path: Path, vocabulary: Vocabulary, count: int) -> dict[int, bytes]:
    """attribute * objects + object -> its first `count` sentences. Names that the vocabulary lacks are passed over.

    Each pair's are compressed, since C-GQA has 18 million in all.
    """
    attributes = _indices(vocabulary.attributes)
    objects = _indices(vocabulary.objects)
    width = len(vocabulary.objects)
    found = dict[int, bytes]()
    for number, entry in _entries(path):
        attribute = attributes.get(entry.attribute, attributes.get(_spelling(entry.attribute)))
        obj = objects.get(entry.object, objects.get(_spelling(entry.object)))
        sentences = [sentence for sentence in entry.descriptions if sentence][:count]
        if attribute is None or obj is None or not sentences:
            continue
        packed = zlib.compress(json.dumps(sentences).encode())
        if found.setdefault(attribute * width + obj, packed) != packed:
            name = vocabulary.pair_name(attribute, obj)
            raise CzslError(f"{path}, line {number}: an earlier line has other descriptions of {name}. Keep only one.")
    return found


def read_descriptions(path: Path, vocabulary: Vocabulary, count: int) -> list[bytes]:
    """The compressed sentences of every attribute with every object, row by row. A missing pair is an error."""
    found = described_pairs(path, vocabulary, count)
    width = len(vocabulary.objects)
    rows = range(len(vocabulary.attributes) * width)
    if missing := [vocabulary.pair_name(*divmod(row, width)) for row in rows if row not in found]:
        raise CzslError(
            f"{path} has no descriptions of {first_few(missing)}. The open world needs them for every attribute with "
            "every object. scripts/describe_pairs.py adds those that a file lacks."
        )
    return [found[row] for row in rows]


def unpacked(packed: bytes) -> list[str]:
    """One pair's sentences, from their compressed form."""
    return json.loads(zlib.decompress(packed))


def _spelling(name: str) -> str:
    return as_words(as_label(name))


def _indices(names: Sequence[str]) -> dict[str, int]:
    """By any spelling. Where two names differ only in that, each is still found as it is written."""
    return {_spelling(name): at for at, name in enumerate(names)} | {name: at for at, name in enumerate(names)}
