"""Putting a user's images into the field's layout."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from czsl.data.layout import Record, write_layout
from czsl.data.staging import staged
from czsl.errors import CzslError
from czsl.preparation.custom.entries import Entry

_UNPORTABLE = re.compile(r'[<>:"/\\|?*\x00-\x1f\ud800-\udfff]|^\.|\.$')
_LONGEST_NAME = 200  # bytes; file systems allow 255


def write_dataset(
    root: Path, entries: Sequence[Entry], digests: Mapping[str, bytes], link: bool, **provenance: Any
) -> None:
    """Replaces `root` once the dataset is whole. Call it under `locked(root)`."""
    names = image_names(entries)
    records: list[Record] = []
    try:
        with staged(root) as folder:
            images = os.path.join(folder, "images")
            for pair_folder in {os.path.dirname(name) for name in names}:
                os.makedirs(os.path.join(images, pair_folder), exist_ok=True)
            progress = tqdm(entries, "Writing images", leave=False, unit="image", delay=1, disable=None)
            for entry, name in zip(progress, names, strict=True):
                (os.symlink if link else shutil.copyfile)(entry.file, os.path.join(images, name))
                labels = {"attr": entry.attribute, "obj": entry.obj, "set": str(entry.split)}
                records.append({"image": name, **labels, "czsl_digest": digests[entry.file].hex()})
            write_layout(folder, records, **provenance)
    except OSError as error:
        raise CzslError(
            f"Cannot write the dataset {root}: {error.strerror or error}. Nothing was changed. "
            "Free some space, or choose another dataset.root."
        ) from error


def image_names(entries: Sequence[Entry]) -> list[str]:
    """`attr_obj/file.jpg` for each, numbered where names would clash, even on a disk that ignores case."""
    names = []
    uses: Counter[str] = Counter()
    for entry in entries:
        stem, suffix = os.path.splitext(os.path.basename(entry.file))
        stem = f"{_portable(f'{entry.attribute}_{entry.obj}')}/{_portable(stem)}"
        suffix = f".{_portable(suffix[1:10])}" if suffix[1:] else ""
        name = plain = stem + suffix
        while uses[name.casefold()]:
            uses[plain.casefold()] += 1
            name = f"{stem}_{uses[plain.casefold()]}{suffix}"
        uses[name.casefold()] = 1
        names.append(name)
    return names


def _portable(name: str) -> str:
    return _UNPORTABLE.sub("-", name).encode()[:_LONGEST_NAME].decode(errors="ignore")
