"""Digests of the files that a run reads, since the same path can come to hold something else."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from czsl.config.schema import RunSettings
from czsl.data.dataset import Dataset
from czsl.data.inspection import content_digests
from czsl.files import as_path
from czsl.runs.folder import RunFolder

SAMPLED_BYTES = 2**22  # of each end of a file, as weights and word vectors can take gigabytes


def input_digests(settings: RunSettings, dataset: Dataset) -> dict[str, str]:
    """By the key that names each. A name that is no path on this machine, such as a hub's, has none."""
    images = content_digests([file for samples in dataset.splits.values() for file in samples.files])
    named = {f"word_vectors.{source}": getattr(settings.word_vectors, source, "") for source in settings.word_sources}
    named |= {f"backbone.{key}": settings.backbone.get(key) for key in ("name", "pretrained")}
    named["model.descriptions"] = settings.model.get("descriptions")
    if (earlier := settings.init_from) is not None:
        named["init_from"] = earlier if earlier.is_file() else RunFolder(earlier).best_checkpoint
    paths = {key: as_path(str(value)) for key, value in named.items()}
    found = {key: Path(path) for key, path in paths.items() if os.path.isabs(path) and os.path.exists(path)}
    return {"dataset.root": hashlib.sha256(b"".join(images)).hexdigest()[:16]} | {
        k: _digest(p) for k, p in found.items()
    }


def changed_inputs(provenance: Mapping[str, Any], settings: RunSettings, dataset: Dataset) -> list[str]:
    recorded = provenance.get("input_digests", {})
    return [key for key, now in input_digests(settings, dataset).items() if recorded.get(key, now) != now]


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    for file in sorted(path.glob("[!.]*")) if path.is_dir() else [path]:
        if file.is_file():
            with file.open("rb") as content:
                digest.update(content.read(SAMPLED_BYTES))
                digest.update(str(content.seek(max(file.stat().st_size - SAMPLED_BYTES, 0))).encode() + content.read())
    return digest.hexdigest()[:16]
