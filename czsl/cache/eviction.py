"""What `cache_dir` holds, and keeping it within a limit. A file's time of modification is that of its last use."""

import logging
import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, nullcontext, suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate
from tqdm import tqdm

from czsl.utils.files import clear_partials, in_use, unused

log = logging.getLogger(__name__)

GB = 10**9
_DEMO = "demo"
# What can be made again. Anything else in the folder is not czsl's to delete.
_KINDS = {
    "tokens-v*/*/*.f16": "frozen tokens",
    "checked_images/*.v[0-9]": "checked images",
    "file_digests/*.v[0-9]": "file digests",
    "word_vectors/" + "[0-9a-f]" * 16 + ".*": "word vectors",
    "downloads/" + "[0-9a-f]" * 8 + "-*": "downloads",
    _DEMO: "demo dataset",
}
_used: set[Path] = set()  # by the present run, apart from its tokens
_held = ExitStack()


class _Entry(NamedTuple):
    last_use: float
    path: Path
    size: int
    kind: str


def listing(cache_dir: Path) -> str:
    """A table of what the cache holds, with sizes and last use, the most recent first."""
    groups: dict[Path, list[_Entry]] = defaultdict(list)
    for entry in reversed(_entries(cache_dir)):
        groups[entry.path if entry.kind in ("downloads", "demo dataset") else entry.path.parent].append(entry)
    if not groups:
        return f"The cache in {cache_dir} is empty."
    rows = [
        (
            group[0].kind,
            path.relative_to(cache_dir).as_posix(),
            format_size(_total(group)),
            f"{datetime.fromtimestamp(group[0].last_use):%Y-%m-%d %H:%M}",
        )
        for path, group in groups.items()
    ]
    table = tabulate(rows, ("What", "Where", "Size", "Last use"), colalign=("left", "left", "right", "left"))
    return f"{table}\n\n{format_size(sum(map(_total, groups.values())))} in {cache_dir}"


def trim(cache_dir: Path, limit_gb: float) -> None:
    """Drops what was used longest ago, until the cache is within the limit."""
    _drop_oldest(cache_dir, _entries(cache_dir), limit_gb * GB, ())


def make_room(cache_dir: Path, limit_gb: float, needed: int, keep: Collection[Path]) -> bool:
    """As `trim`, sparing `keep` and all else that this run uses. Says whether `needed` more bytes then fit."""
    entries = _entries(cache_dir)
    keep = {*keep, *_used}
    fits = _total(entry for entry in entries if entry.path in keep) + needed <= limit_gb * GB
    _drop_oldest(cache_dir, entries, limit_gb * GB - (needed if fits else 0), keep)
    return fits


def begin_run(cache_dir: Path, images: Iterable[str]) -> None:
    """Clears what killed commands left, and keeps every process from dropping the demo while it holds `images`."""
    _used.clear()
    _held.close()
    _clear_partials(cache_dir)
    demo = cache_dir / _DEMO
    if any(Path(image).is_relative_to(folder) for image in images for folder in (demo, os.path.realpath(demo))):
        mark_used(demo)
        _held.enter_context(in_use(demo))


def mark_used(path: Path) -> None:
    """Makes a file the last to be dropped, and safe from this run."""
    _used.add(path)
    touch(path)


def touch(path: Path) -> None:
    """Records that a file was used just now."""
    with suppress(OSError):  # a read-only cache
        os.utime(path)


def format_size(count: float) -> str:
    """A number of bytes, as in `1.50GB`."""
    return tqdm.format_sizeof(count, suffix="B")


def _drop_oldest(cache_dir: Path, entries: list[_Entry], limit: float, keep: Collection[Path]) -> None:
    _clear_partials(cache_dir)
    before = size = _total(entries)
    for entry in entries:
        if size > limit and entry.path not in keep:
            with suppress(OSError):  # in use by another process, or not this user's to delete
                _delete(entry)
                size -= entry.size
    if size < before:
        log.info(f"Dropped the {format_size(before - size)} used longest ago from {cache_dir}, for cache_limit_gb.")


def _delete(entry: _Entry) -> None:
    path = entry.path
    if path.is_dir():
        with unused(path):
            aside = path.rename(path.with_name(f".{path.name}.replaced"))  # half a dataset must not pass for one
        shutil.rmtree(aside)
        return
    download = path.with_name(f".{path.name.removesuffix('.part').removesuffix('.version')}.lock")
    with unused(download) if download.exists() else nullcontext():
        path.unlink(missing_ok=True)


def _entries(cache_dir: Path) -> list[_Entry]:
    """The least recently used first."""
    entries = []
    for path, kind in _found(cache_dir):
        with suppress(OSError):  # another process dropped it
            files = filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path]
            entries.append(_Entry(path.stat().st_mtime, path, sum(file.stat().st_size for file in files), kind))
    return sorted(entries)


def _found(cache_dir: Path) -> Iterator[tuple[Path, str]]:
    for pattern, kind in _KINDS.items():
        with suppress(OSError):
            yield from ((path, kind) for path in cache_dir.glob(pattern) if _is_ours(path))


def _is_ours(path: Path) -> bool:
    """A folder of the user's may be called demo too."""
    return not path.is_symlink() and (path.name != _DEMO or b'"source": "demo"' in (path / "czsl.json").read_bytes())


def _clear_partials(cache_dir: Path) -> None:
    with suppress(OSError):
        for folder in (cache_dir, *cache_dir.glob("*/"), *cache_dir.glob("tokens-v*/*/")):
            clear_partials(folder)


def _total(entries: Iterable[_Entry]) -> int:
    return sum(entry.size for entry in entries)
