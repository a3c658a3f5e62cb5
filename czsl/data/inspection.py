"""Decoding every image once, and remembering the good ones so that the next start-up is fast."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from czsl.data.images import BadImage, file_digest, map_threaded, verify_image
from czsl.files import atomic_write

_HASH = 16  # bytes. The memory is a run of (hash of a file's state, hash of its content) entries.


@dataclass
class Inspection:
    digests: dict[str, bytes] = field(default_factory=dict)  # good file -> hash of its content
    bad: dict[str, str] = field(default_factory=dict)  # bad file -> why


def memory_file(cache_dir: Path, root: Path) -> Path:
    return cache_dir / "checked_images" / f"{hashlib.sha256(os.fsencode(root.resolve())).hexdigest()[:16]}.v1"


def inspect_images(files: Iterable[str], memory: Path) -> Inspection:
    unique = list(dict.fromkeys(files))
    known = _recall(memory) if unique else {}
    remembered = len(known)

    def inspect(file: str) -> bytes | str:
        state = _state(file)
        if state in known:
            return known[state]
        try:
            verify_image(file)
            digest = file_digest(file)
        except BadImage as error:
            return error.cause
        if state:
            known[state] = digest
        return digest

    inspection = Inspection()
    outcomes = map_threaded(inspect, unique)
    progress = tqdm(outcomes, "Checking images", len(unique), leave=False, unit="image", delay=1, disable=None)
    for file, outcome in zip(unique, progress, strict=True):
        if isinstance(outcome, bytes):
            inspection.digests[file] = outcome
        else:
            inspection.bad[file] = outcome
    if len(known) > remembered:
        with atomic_write(memory) as output:
            output.writelines(state + digest for state, digest in known.items())
    return inspection


def _state(file: str) -> bytes:
    """Changes with the file, but not when a folder above it is renamed. Empty for a file that is not there."""
    try:
        status = os.stat(file)
    except (OSError, ValueError):
        return b""
    state = (os.path.basename(file), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return hashlib.sha256(ascii(state).encode()).digest()[:_HASH]


def _recall(memory: Path) -> dict[bytes, bytes]:
    content = memory.read_bytes() if os.path.isfile(memory) else b""
    middles = range(_HASH, len(content) - _HASH + 1, 2 * _HASH)
    return {content[middle - _HASH : middle]: content[middle : middle + _HASH] for middle in middles}
