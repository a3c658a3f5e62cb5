"""A checkpoint: all that a trained model needs but its pretrained backbone. docs/runs.md describes the format."""

import io
import pickle
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from czsl.config.stored import upgraded
from czsl.data.vocabulary import Vocabulary, World
from czsl.errors import CzslError, brief
from czsl.evaluation.calibration import Calibration
from czsl.files import atomic_write
from czsl.runs.folder import RunFolder

FORMAT = "czsl-checkpoint"
FORMAT_VERSION = 2
FOLDER_ATTRIBUTE = 0x10  # torch.load fills a tensor whose entry has this bit with arbitrary memory


@dataclass(frozen=True, eq=False)
class Checkpoint:
    config: dict[str, Any]
    vocabulary: Vocabulary
    split_fingerprint: str
    backbone_signature: dict[str, Tensor]
    label_width: int
    feasibility: Tensor | None  # [A, O]
    epoch: int
    model: dict[str, Any]  # trained tensors, and RAPR's databases
    calibration: dict[World, Calibration]  # until a run has finished, only of the world that picks the epoch
    trainer: dict[str, Any] | None = None  # only in last.pt
    # From version 2 on.
    spellings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # as `Dataset.spellings`
    source_digests: dict[str, str] = field(default_factory=dict)  # of the classes that are not czsl's

    def write(self, path: Path) -> None:
        content = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        content["vocabulary"] = self.vocabulary.to_dict()
        content["calibration"] = {world: asdict(calibration) for world, calibration in self.calibration.items()}
        packed = io.BytesIO()  # torch.save would report a full disk as an obscure RuntimeError
        torch.save({"format": FORMAT, "format_version": FORMAT_VERSION, **content}, packed)
        with atomic_write(path) as file:
            file.write(packed.getbuffer())

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        content = _load(path)
        if not isinstance(content, dict) or content.pop("format", None) != FORMAT:
            raise CzslError(f"{path} is not a czsl checkpoint. Give a run folder, or a file in its checkpoints/.")
        version = content.pop("format_version", None)
        if version not in range(1, FORMAT_VERSION + 1):
            raise CzslError(
                f"{path} has checkpoint format {version}, and this czsl reads up to {FORMAT_VERSION}. Upgrade czsl."
            )
        try:
            content["config"] = upgraded(content["config"])
            content["vocabulary"] = Vocabulary.from_dict(content["vocabulary"])
            content["calibration"] = {world: Calibration.from_dict(c) for world, c in content["calibration"].items()}
            return cls(**content)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise _damaged(path, f"its content is incomplete: {brief(error)}") from error


def checkpoint_file(given: Path, key: str = "checkpoint") -> Path:
    """A run folder means its best checkpoint."""
    if given.is_file():
        return given
    for candidate in RunFolder(given).best_checkpoint, given / "best.pt":
        if candidate.is_file():
            return candidate
    if not given.exists():
        raise CzslError(f"There is no run folder or checkpoint at {given}. Check {key}=.")
    runs = sorted(given.glob("*/checkpoints/best.pt"))
    fix = f"Give one of its runs, such as {runs[0].parents[1]}." if runs else "Give a run that has finished an epoch."
    raise CzslError(f"{given} has no checkpoints/best.pt. {fix}")


def _load(path: Path) -> Mapping[str, Any] | object:
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                failed = archive.testzip()  # torch.load does not verify the checksums
                has_folders = any(entry.external_attr & FOLDER_ATTRIBUTE for entry in archive.infolist())
        except Exception as error:  # a damaged header can raise almost anything
            raise _damaged(path, "it is cut off, or not a checkpoint at all") from error
        if failed is not None:
            raise _damaged(path, "a checksum does not match")
        if has_folders:
            raise _damaged(path, "an entry is marked as a folder, so it is changed or not a checkpoint at all")
        file.seek(0)
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError):
            return None  # another program's archive, or pickled code, which is never run


def _damaged(path: Path, cause: str) -> CzslError:
    return CzslError(f"{path} is damaged: {cause}. Copy it again, or use the run's other checkpoint.")
