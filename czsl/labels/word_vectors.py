"""Label vectors from a GloVe, word2vec, fastText or Numberbatch file. Only the words needed are parsed and cached."""

import gzip
import hashlib
import io
import json
import logging
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

import numpy as np

from czsl.cache.eviction import mark_used
from czsl.data.text import text_encoding
from czsl.utils.errors import CzslError, brief, first_few
from czsl.utils.files import write_to_cache

log = logging.getLogger(__name__)

Vectors = dict[str, np.ndarray]

_HEADER = re.compile(rb"(\d+) (\d+) ?\r?\n")  # word2vec's first line: words, width
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19\x1b]")
_FIELD = re.compile(r"[^ \t\r\n]+")  # not `str.split`: a token may be or hold a Unicode space
_BLOCK = 1 << 20
_HEAD = 1 << 22  # the bytes that tell the encoding; a file may have gigabytes
_CACHE_VERSION = 2
_MARKS = {"glove": "glove", "googlenews": "word2vec", "cc.en.300": "fasttext"}  # in a file's name -> its kind


def read_word_vectors(path: Path, names: Sequence[str], aliases: Mapping[str, str], cache_dir: Path) -> np.ndarray:
    """float32 [len(names), width], with zeros for a name that has no vector.

    A name, or its entry in `aliases`, is looked up whole, then as the mean of its words, then as the name itself.
    Failing those, it gets the mean of the words that the file has. What was read is kept under `cache_dir`.
    """
    if not path.is_file():
        kind = next((kind for mark, kind in _MARKS.items() if mark in path.name.lower()), None)
        command = f"vectors={kind}" if kind else "vectors=glove (or word2vec, or fasttext)"
        raise CzslError(f"There are no word vectors at {path}. Fetch them with: czsl prepare {command}")
    readings = [_readings(name, aliases.get(name, name)) for name in names]
    wanted = {form for choices in readings for words in choices for word in words for form in _forms(word)}
    vectors, width = _cached_scan(path, wanted, cache_dir)

    def look_up(word: str) -> np.ndarray | None:
        return next((vectors[form] for form in _forms(word) if form in vectors), None)

    table = np.zeros((len(names), width), dtype=np.float32)
    unknown = []
    partial = []
    for row, (whole, parts, label) in enumerate(readings):
        complete = (words for words in (whole, parts, label) if words and all(look_up(w) is not None for w in words))
        words = next(complete, parts)
        if found := [vector for vector in map(look_up, words) if vector is not None]:
            table[row] = np.mean(found, axis=0)
        if not found:
            unknown.append(names[row])
        elif len(found) < len(words):
            partial.append(names[row])
    if unknown:
        log.warning(
            f"{path.name} has no vector for {first_few(unknown, 100)}. Their embeddings start at random, and their "
            "pairs are never filtered out; dataset.aliases can give them other words."
        )
    if partial:
        log.warning(f"{path.name} has only some words of {first_few(partial, 100)}, which get the mean of those.")
    return table


def scan_vectors(path: Path, wanted: Set[str]) -> tuple[Vectors, int]:
    """The vectors of the `wanted` words and their width. Reads to the end, so that a cut-off file is noticed."""
    try:
        with _open(path) as file:
            head = file.read(4096)
            header = _HEADER.match(head)
            if header and not _looks_like_text(head[header.end() :]):
                file.seek(header.end())
                return _scan_binary(file, wanted, words=int(header[1]), width=int(header[2]))
            head += file.read(_HEAD)
            while not head[-1:].isascii() and (more := file.read(4)):  # so as not to end inside a character
                head += more
            if (encoding := text_encoding(head, path)) is None:
                raise ValueError("it is neither text nor word2vec's binary form")
            file.seek(0)
            with io.TextIOWrapper(file, encoding, errors="replace") as lines:
                return _scan_text(lines, wanted)
    except (ValueError, EOFError, OSError, zlib.error) as error:
        raise CzslError(
            f"Cannot read the word vectors in {path}: {brief(error)}. "
            "It must be a whole GloVe, word2vec or fastText (.vec) file, plain or gzipped: repair it or fetch it again."
        ) from error


def _readings(label: str, alias: str) -> tuple[list[str], list[str], list[str]]:
    """The alias whole, its parts, and the label. If a file has none in full, the parts that it has must do."""
    return [alias], [part for part in re.split(r"[_.\-\s]+", alias) if part], [label]


def _forms(phrase: str) -> tuple[str, str]:
    """Vector files join the words of a phrase by underscores."""
    joined = "_".join(phrase.split())
    return joined, joined.lower()


def _cached_scan(path: Path, wanted: Set[str], cache_dir: Path) -> tuple[Vectors, int]:
    status = path.stat()
    key = json.dumps([_CACHE_VERSION, str(path.resolve()), status.st_size, status.st_mtime_ns, sorted(wanted)])
    cache = cache_dir / "word_vectors" / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json.gz"
    mark_used(cache)
    with suppress(OSError, ValueError, EOFError, zlib.error):  # absent, or damaged, as the checksum of gzip tells
        content = json.loads(gzip.decompress(cache.read_bytes()))
        return {word: np.array(row, np.float32) for word, row in content["vectors"].items()}, content["width"]
    log.info(f"Reading word vectors from {path}.")
    vectors, width = scan_vectors(path, wanted)
    content = {"width": width, "vectors": {word: row.tolist() for word, row in vectors.items()}}
    write_to_cache(cache_dir, cache, gzip.compress(json.dumps(content).encode(), compresslevel=1))
    return vectors, width


def is_gzipped(path: Path) -> bool:
    """Judged by the content, whatever the suffix."""
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def _open(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if is_gzipped(path) else path.open("rb")


def _looks_like_text(entries: bytes) -> bool:
    return not _CONTROL.search(entries) and re.match(rb"\s*\S+\s+[-+.\deE]+\s", entries) is not None


def _scan_binary(file: IO[bytes], wanted: Set[str], words: int, width: int) -> tuple[Vectors, int]:
    """Each entry is a word, a space and `width` floats; some writers add a newline."""
    spellings = {word.encode(): word for word in wanted}
    vectors: Vectors = {}
    buffer = b""
    start = 0
    for number in range(words):
        while (space := buffer.find(b" ", start)) < 0 or space + 1 + 4 * width > len(buffer):
            block = file.read(_BLOCK)
            if not block or len(buffer) - start > _BLOCK:
                raise ValueError(f"it is cut off after {number:,} of {words:,} words")
            buffer = buffer[start:] + block
            start = 0
        word = spellings.get(buffer[start:space].lstrip(b"\n"))
        if word is not None and word not in vectors:
            vectors[word] = _finite(np.frombuffer(buffer, "<f4", width, space + 1).copy(), word)
        start = space + 1 + 4 * width
    file.read(_BLOCK)  # gzip verifies its checksum only at the end
    return vectors, width


def _scan_text(lines: Iterator[str], wanted: Set[str]) -> tuple[Vectors, int]:
    vectors: Vectors = {}
    width = 0
    entries = 0
    promised = 0
    last = (0, "")
    for number, line in enumerate(lines, start=1):
        if not (first := _FIELD.search(line)) or line.isspace():
            continue
        if not width:
            fields = _FIELD.findall(line)
            if len(fields) == 2 and all(map(str.isdecimal, fields)):
                promised, width = map(int, fields)
                continue
            width = len(fields) - 1
            _parse_line(number, line, width)
        entries = entries + 1
        last = (number, line)
        word = first[0]
        if word in wanted and word not in vectors and not _is_phrase(line, width):
            vectors[word] = _finite(_parse_line(number, line, width), word)
    if not entries or entries < promised:
        raise ValueError(f"it is cut off after {entries:,} of {promised:,} words" if promised else "it is empty")
    if not _is_phrase(last[1], width):
        _parse_line(*last, width)
    return vectors, width


def _is_phrase(line: str, width: int) -> bool:
    """The larger GloVe files have a few entries with spaces inside, such as `. . .`."""
    fields = _FIELD.findall(line)
    return len(fields) > width + 1 and not re.fullmatch(r"[-+]?[\d.]*\d[-+\deE]*", fields[-width - 1])


def _parse_line(number: int, line: str, width: int) -> np.ndarray:
    fields = _FIELD.findall(line)[1:]
    if width and len(fields) == width:
        with suppress(ValueError):
            return np.array(fields, dtype=np.float32)
    numbers = f"{width} numbers" if width > 1 and number > 1 else "its numbers"
    raise ValueError(f"line {number} is not a word and {numbers}, separated by spaces: {line.strip()[:40]!r}")


def _finite(vector: np.ndarray, word: str) -> np.ndarray:
    if not np.isfinite(vector).all():
        raise ValueError(f"the vector of '{word}' holds NaN or infinity")
    return vector
