"""The digests of a dataset's images. Each is decoded once, and remembered so that the next start-up is fast."""

import hashlib
import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import xxhash
from tqdm import tqdm

from czsl.cache import eviction
from czsl.data.images import BadImage, file_digest, file_digests, file_pixel_digest, map_threaded, verify_image
from czsl.utils.files import write_to_cache

log = logging.getLogger(__name__)

_HASH = 16  # bytes
_ENTRY = 3 * _HASH  # the memory is a checksum, then for each file the hashes of its state, its content and its pixels
_latest: dict[bytes, bytes] = {}  # state -> both digests, of the images that this process inspected last


@dataclass
class Inspection:
    """Which image files can be decoded, and which cannot."""

    digests: dict[str, bytes] = field(default_factory=dict)  # good file -> hash of its content
    bad: dict[str, str] = field(default_factory=dict)  # bad file -> why


def memory_file(cache_dir: Path, root: Path) -> Path:
    """The file in the cache that remembers the checked images of the dataset at `root`."""
    return cache_dir / "checked_images" / f"{hashlib.sha256(os.fsencode(root.resolve())).hexdigest()[:16]}.v3"


def inspect_images(files: Iterable[str], memory: Path) -> Inspection:
    """Decodes and hashes each file that `memory` does not know as it is now. `memory` comes from `memory_file`."""
    unique = list(dict.fromkeys(files))
    cache_dir = memory.parent.parent
    eviction.begin_run(cache_dir, unique[:1])
    known = _recall(memory) if unique else {}
    remembered = len(known)
    _latest.clear()

    def inspect(file: str) -> bytes | str:
        state = _state(file)
        if state in known:
            _latest[state] = known[state]
            return known[state][:_HASH]
        try:
            verify_image(file)
            digests = file_digest(file) + file_pixel_digest(file)
        except BadImage as error:
            return error.cause
        if state:
            known[state] = _latest[state] = digests
        return digests[:_HASH]

    inspection = Inspection()
    outcomes = map_threaded(inspect, unique)
    progress = tqdm(outcomes, "Checking images", len(unique), leave=False, unit="image", delay=1, disable=None)
    for file, outcome in zip(unique, progress, strict=True):
        if isinstance(outcome, bytes):
            inspection.digests[file] = outcome
        else:
            inspection.bad[file] = outcome
    if len(known) > remembered:
        entries = b"".join(state + digest for state, digest in known.items())
        write_to_cache(cache_dir, memory, xxhash.xxh3_128_digest(entries), entries)
    eviction.mark_used(memory)
    return inspection


def content_digests(files: Sequence[str]) -> list[bytes]:
    """As `file_digests`, but a file that is unchanged since the latest inspection is not read again."""
    known = [_latest.get(_state(file), b"")[:_HASH] for file in files]
    read = iter(file_digests([file for file, digest in zip(files, known, strict=True) if not digest]))
    return [digest or next(read) for digest in known]


def pixel_digests(files: Sequence[str]) -> list[bytes]:
    """Each file's `pixel_digest`, likewise."""
    return list(map_threaded(lambda file: _latest.get(_state(file), b"")[_HASH:] or file_pixel_digest(file), files))


def inspected_digests() -> list[bytes]:
    """The pixel digests of the dataset that was opened last, in all its splits."""
    return [digests[_HASH:] for digests in _latest.values()]


def _state(file: str) -> bytes:
    """Changes with the file, but not when a folder above it is renamed. Empty for a file that is not there."""
    try:
        status = os.stat(file)
    except (OSError, ValueError):
        return b""
    state = (os.path.basename(file), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return hashlib.sha256(ascii(state).encode()).digest()[:_HASH]


def _recall(memory: Path) -> dict[bytes, bytes]:
    try:
        stored = memory.read_bytes()
    except OSError:
        return {}
    checksum = stored[:_HASH]
    content = stored[_HASH:]
    if checksum != xxhash.xxh3_128_digest(content):
        log.warning(f"{memory} is damaged, so the images are checked again.")
        return {}
    entries = (content[start : start + _ENTRY] for start in range(0, len(content), _ENTRY))
    return {entry[:_HASH]: entry[_HASH:] for entry in entries}
