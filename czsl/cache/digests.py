"""Digests of values, tensors and the files that a config names, for cache keys and a run's identity.

Runs store these digests, so the way that one is computed must never change.
"""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xxhash

from czsl.cache import eviction
from czsl.utils.files import as_path, write_to_cache

if TYPE_CHECKING:
    from torch import Tensor

Digests = dict[str, str]

END_BYTES = 2**22
REMEMBERED_BYTES = 2**26  # a larger file is read once, and then known by its size and times


def digest_of(value: object) -> str:
    """16 hex digits for a plain value, from its `ascii` form."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def tensor_digest(tensor: "Tensor") -> str:
    """Of a tensor's bytes, whatever its device and layout."""
    import torch

    values = tensor.detach().cpu().to_dense().flatten().clone(memory_format=torch.contiguous_format)
    return xxhash.xxh3_128_hexdigest(values.view(torch.uint8).numpy().data)


def named_files(options: Mapping[str, Any]) -> dict[str, Path]:
    """The files and folders on this machine that nested `options` name, by dotted key. A hub's name is none."""
    files = {}
    for key, text in _texts(options, ""):
        path = as_path(text)
        # `labels.vectors=clip` does not mean a folder called clip, but `backbone.name=clip` may.
        may_be_folder = re.search(r"[/\\]\w", path) or key.startswith("backbone.")
        if os.path.isfile(path) or (may_be_folder and os.path.isdir(path)):
            files[key] = Path(path)
    return files


def file_digests(key: str, path: Path, cache_dir: Path) -> Digests:
    """Of a file, or of the files directly in a folder. Version 0.2 recorded only the digest of their ends."""
    files = [file for file in (sorted(path.glob("[!.]*")) if path.is_dir() else [path]) if file.is_file()]
    ends = hashlib.sha256()
    for file in files:
        with file.open("rb") as content:
            ends.update(content.read(END_BYTES))
            ends.update(str(content.seek(max(file.stat().st_size - END_BYTES, 0))).encode() + content.read())
    return {key: ends.hexdigest()[:16], f"{key}/whole": digest_of([_whole_digest(file, cache_dir) for file in files])}


def _whole_digest(file: Path, cache_dir: Path) -> str:
    status = file.stat()
    state = file.name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    memory = cache_dir / "file_digests" / f"{digest_of(state)}.v1"
    is_large = status.st_size > REMEMBERED_BYTES
    if is_large:
        eviction.mark_used(memory)
        with suppress(OSError):
            return memory.read_text()
    with file.open("rb") as content:
        digest = hashlib.file_digest(content, xxhash.xxh3_128).hexdigest()
    if is_large:
        write_to_cache(cache_dir, memory, digest.encode())
    return digest


def _texts(value: object, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str | os.PathLike):
        yield key, str(value)
    elif isinstance(value, Mapping | list):
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _texts(item, f"{key}.{name}" if key else str(name))
