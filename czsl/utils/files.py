"""Writing so that a crash or a full disk never leaves half a file, locks between processes, and paths of models."""

import hashlib
import json
import logging
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO
from uuid import uuid4

from filelock import FileLock, Timeout

from czsl.utils.errors import CzslError

if sys.platform != "win32":
    import fcntl

log = logging.getLogger(__name__)

FOLDER_SCHEME = "local-dir:"  # how open_clip and timm name a folder
HUB_SCHEME = "hf-hub:"  # and a repository of the Hugging Face Hub
_PARTIAL = re.compile(r"\..+\.[0-9a-f]{8}\.partial", re.DOTALL)
unwritable_caches: set[Path] = set()  # that a warning has named


class WriteError(CzslError):
    """The disk is full or the folder is read-only."""


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that replaces `path` once it is whole and on disk."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        clear_partials(path.parent)
        with _partial_beside(path, Path.touch) as partial:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    except OSError as error:
        raise WriteError(
            f"Cannot write {path}: {error.strerror or error}. Earlier files are intact. "
            "Free some space or choose a folder you can write to."
        ) from error


def write_text(path: Path, text: str) -> None:
    """Writes UTF-8, through `atomic_write`."""
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: Path, content: Any) -> None:
    """Writes indented JSON, through `atomic_write`."""
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def write_to_cache(cache_dir: Path, path: Path, *parts: bytes | memoryview) -> bool:
    """For a file under `cache_dir` that only saves time. Says whether it was written, and warns once if not."""
    try:
        with atomic_write(path) as file:
            file.writelines(parts)
    except WriteError as error:
        if cache_dir not in unwritable_caches:
            unwritable_caches.add(cache_dir)
            log.warning(
                f"Going on without the cache: cannot write in {cache_dir} "
                f"({getattr(error.__cause__, 'strerror', error)}). Results are the same, only slower. "
                "Set cache_dir to a folder that you can write to, with free space."
            )
        return False
    return True


@contextmanager
def partial_folder(path: Path) -> Iterator[Path]:
    """Yields a hidden folder beside `path`, and deletes it afterwards."""
    path.parent.mkdir(parents=True, exist_ok=True)
    clear_partials(path.parent)
    with _partial_beside(path, Path.mkdir) as partial:
        yield partial


def clear_partials(folder: Path) -> None:
    """Deletes the unfinished files of writers that were killed."""
    with suppress(OSError):
        for name in filter(_PARTIAL.fullmatch, os.listdir(folder)):
            with suppress(OSError), unused(folder / name):
                _delete(folder / name)


@contextmanager
def staged(root: Path) -> Iterator[Path]:
    """Yields an empty folder that replaces `root` if the block succeeds. Call it under `locked(root)`."""
    root = root.resolve()  # through a link, so that the dataset lands on the disk that it points to
    partial = _beside(root, "partial")
    replaced = _beside(root, "replaced")
    shutil.rmtree(partial, ignore_errors=True)  # left by a killed run
    partial.mkdir()
    try:
        yield partial
        if root.exists():
            shutil.rmtree(replaced, ignore_errors=True)
            os.rename(root, replaced)
        os.rename(partial, root)
        shutil.rmtree(replaced, ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def locked(target: Path) -> Iterator[None]:
    """One process at a time may make `target`. The lock dies with its process."""
    lock = FileLock(_beside(target, "lock"))
    try:
        target.resolve().parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        log.info(f"Waiting for another process that is making {target}.")
        lock.acquire()
    except OSError as error:
        raise CzslError(
            f"Cannot write in {target.parent}: {error.strerror}. Choose a folder you can write to."
        ) from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def in_use(path: Path) -> Iterator[None]:
    """Makes `unused(path)` fail in every process, until the block ends or this process dies."""
    with ExitStack() as stack:
        with suppress(OSError):  # on a file system without locks, `unused` always fails
            stack.enter_context(_flock(path, exclusive=False))
        yield


@contextmanager
def unused(path: Path) -> Iterator[None]:
    """Raises OSError if a process holds a lock on the file or folder."""
    with _flock(path, exclusive=True):
        yield


def file_sha256(path: Path) -> str:
    """The hash of a file's content, in hex."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_vacant(root: Path) -> bool:
    """Whether `root` is absent, or an empty folder."""
    return not root.exists() or (root.is_dir() and all(entry.name == ".DS_Store" for entry in root.iterdir()))


def refuse_inside(dataset_root: Path, **folders: Path) -> None:
    """Datasets are shared and often read-only, so no output may land in one. Keywords name the config keys."""
    for key, folder in folders.items():
        if folder.resolve().is_relative_to(dataset_root.resolve()):
            raise CzslError(f"{key}={folder} lies inside the dataset {dataset_root}. Choose a {key} outside it.")


def as_path(name: str) -> str:
    """A model's name taken as a path: without `local-dir:`, and with `~` expanded."""
    return os.path.expanduser(name.removeprefix(FOLDER_SCHEME))


def local_path(name: str) -> Path | None:
    """The absolute path that a model's name stands for. None for the name of a library's or a hub's model."""
    path = as_path(name)
    is_model = any(os.path.isfile(os.path.join(path, file)) for file in ("config.json", "open_clip_config.json"))
    is_path = name.startswith((FOLDER_SCHEME, "./", "../")) or os.path.isabs(path) or os.path.isfile(path)
    return Path(os.path.abspath(path)) if is_model or is_path or (os.sep in path and os.path.exists(path)) else None


def weights_file(pretrained: str | None) -> Path | None:
    """The absolute path that `backbone.pretrained` stands for. None for a tag, which has no dot and no separator."""
    if pretrained and (re.search(r"[./\\]", pretrained) or os.path.isfile(pretrained)):
        return Path(os.path.abspath(as_path(pretrained)))
    return None


def absolute_name(name: str) -> str:
    """A model's name that means the same from any working folder."""
    path = local_path(name)
    return name if path is None else f"{FOLDER_SCHEME if name.startswith(FOLDER_SCHEME) else ''}{path}"


@contextmanager
def _partial_beside(path: Path, create: Callable[[Path], None]) -> Iterator[Path]:
    while True:
        partial = path.with_name(f".{path.name}.{uuid4().hex[:8]}.partial")
        try:
            create(partial)
            with in_use(partial):
                if partial.exists():  # or another process cleared it in the instant before it was locked
                    yield partial
                    return
        finally:
            with suppress(OSError):
                _delete(partial)


def _delete(partial: Path) -> None:
    if partial.is_dir():
        shutil.rmtree(partial)
    else:
        partial.unlink()


@contextmanager
def _flock(path: Path, exclusive: bool) -> Iterator[None]:
    with ExitStack() as stack:
        if sys.platform != "win32":  # Windows itself refuses to delete an open file
            descriptor = os.open(path, os.O_RDWR if exclusive and path.is_file() else os.O_RDONLY)  # as NFS wants it
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)
        yield


def _beside(target: Path, suffix: str) -> Path:
    target = target.resolve()
    return target.with_name(f".{target.name}.{suffix}")
