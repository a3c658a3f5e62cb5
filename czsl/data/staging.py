"""Building a dataset beside its place and moving it in whole, so that half of one never passes for a dataset."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from czsl.errors import CzslError

log = logging.getLogger(__name__)


def is_vacant(root: Path) -> bool:
    return not root.exists() or (root.is_dir() and all(entry.name == ".DS_Store" for entry in root.iterdir()))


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
def staged(root: Path) -> Iterator[Path]:
    """Yields an empty folder that replaces `root` if the block succeeds. Call it under `locked(root)`."""
    root = root.resolve()  # through a link, so that the dataset lands on the disk that it points to
    partial, replaced = _beside(root, "partial"), _beside(root, "replaced")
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


def _beside(target: Path, suffix: str) -> Path:
    target = target.resolve()
    return target.with_name(f".{target.name}.{suffix}")
