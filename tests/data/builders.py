"""Small datasets for tests, written without the package's own writer."""

import io
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from czsl.data.dataset import Dataset

METADATA = "metadata_compositional-split-natural.t7"
SPLITS = ("train", "val", "test")

# Two attributes x three objects, with an unseen and a seen pair in each of val and test.
LABELS = [
    ("red", "hat", "train"),
    ("red", "shoe", "train"),
    ("blue", "hat", "train"),
    ("blue", "bag", "train"),
    ("red", "hat", "val"),
    ("blue", "shoe", "val"),
    ("blue", "hat", "test"),
    ("red", "bag", "test"),
]


@cache
def picture(number: int, kind: str = "JPEG") -> bytes:
    """A different image for each number."""
    content = io.BytesIO()
    Image.fromarray(np.random.default_rng(number).integers(0, 256, (12, 16, 3), dtype=np.uint8)).save(content, kind)
    return content.getvalue()


def write_files(root: Path, files: dict[str, bytes]) -> Path:
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def read_files(root: Path) -> dict[str, bytes]:
    return {file.relative_to(root).as_posix(): file.read_bytes() for file in root.rglob("*") if file.is_file()}


def records_of(labels: Sequence[tuple[str, str, str]] = LABELS) -> list[dict[str, str]]:
    return [{"image": f"{a}_{o}/{n}.jpg", "attr": a, "obj": o, "set": s} for n, (a, o, s) in enumerate(labels)]


def split_files(records: Sequence[dict[str, str]], separator: str = " ") -> dict[str, bytes]:
    """The metadata and the three pair files."""
    metadata = io.BytesIO()
    torch.save(list(records), metadata)
    files = {METADATA: metadata.getvalue()}
    for split in SPLITS:
        lines = sorted({f"{r['attr']}{separator}{r['obj']}\n" for r in records if r["set"] == split})
        files[f"compositional-split-natural/{split}_pairs.txt"] = "".join(lines).encode()
    return files


def write_dataset(root: Path, labels: Sequence[tuple[str, str, str]] = LABELS) -> Path:
    records = records_of(labels)
    images = {f"images/{record['image']}": picture(number) for number, record in enumerate(records)}
    return write_files(root, {**images, **split_files(records)})


def contents(dataset: Dataset) -> list[tuple[str, str, str, bytes]]:
    """Attribute, object, split and bytes of every image, sorted."""
    attributes, objects = dataset.vocabulary.attributes, dataset.vocabulary.objects
    return sorted(
        (attributes[a], objects[o], split, Path(file).read_bytes())
        for split, samples in dataset.splits.items()
        for file, (a, o) in zip(samples.files, samples.pairs, strict=True)
    )


def expected_contents(labels: Sequence[tuple[str, str, str]] = LABELS) -> list[tuple[str, str, str, bytes]]:
    return sorted((*label, picture(number)) for number, label in enumerate(labels))


@contextmanager
def logged() -> Iterator[list[str]]:
    """The package's messages, filled in when the block ends. `caplog` misses them once a command has run."""
    logger, handler, messages = logging.getLogger("czsl"), BufferingHandler(10_000), []
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield messages
    finally:
        messages += [record.getMessage() for record in handler.buffer]
        logger.removeHandler(handler)
        logger.setLevel(level)
