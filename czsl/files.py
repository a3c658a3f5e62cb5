"""Writing files so that a crash or a full disk never leaves half of one."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from uuid import uuid4

from czsl.errors import CzslError


class WriteError(CzslError):
    """The disk is full or the folder is read-only."""


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that replaces `path` once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.{uuid4().hex[:8]}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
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
    finally:
        if os.path.exists(partial):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def refuse_inside(dataset_root: Path, **folders: Path) -> None:
    """Datasets are shared and often read-only, so no output may land in one. Keywords name the config keys."""
    for key, folder in folders.items():
        if folder.resolve().is_relative_to(dataset_root.resolve()):
            raise CzslError(f"{key}={folder} lies inside the dataset {dataset_root}. Choose a {key} outside it.")
