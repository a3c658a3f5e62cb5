"""PLID's descriptions file: JSON Lines, with one {"attribute", "object", "descriptions"} per pair."""

import json
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from czsl.data.text import as_label, open_text
from czsl.data.vocabulary import Vocabulary, as_words
from czsl.errors import CzslError, first_few

EXAMPLE = '{"attribute": "red", "object": "car", "descriptions": ["a red car in a street."]}'


class Entry(BaseModel):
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
    attributes, objects = _indices(vocabulary.attributes), _indices(vocabulary.objects)
    width, found = len(vocabulary.objects), dict[int, bytes]()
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
    """Those of every attribute with every object, row by row."""
    found, width = described_pairs(path, vocabulary, count), len(vocabulary.objects)
    rows = range(len(vocabulary.attributes) * width)
    if missing := [vocabulary.pair_name(*divmod(row, width)) for row in rows if row not in found]:
        raise CzslError(
            f"{path} has no descriptions of {first_few(missing)}. The open world needs them for every attribute with "
            "every object. scripts/describe_pairs.py adds those that a file lacks."
        )
    return [found[row] for row in rows]


def unpacked(packed: bytes) -> list[str]:
    return json.loads(zlib.decompress(packed))


def _spelling(name: str) -> str:
    return as_words(as_label(name))


def _indices(names: Sequence[str]) -> dict[str, int]:
    """By any spelling. Where two names differ only in that, each is still found as it is written."""
    return {_spelling(name): at for at, name in enumerate(names)} | {name: at for at, name in enumerate(names)}
