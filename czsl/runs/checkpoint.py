"""A checkpoint: all that a trained model needs but its pretrained backbone. docs/reference.md describes the format."""

import io
import pickle
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from czsl.backbones.base import Backbone
from czsl.config.migrations import upgraded
from czsl.config.schema import DatasetSettings, RunSettings
from czsl.config.validation import parse
from czsl.data.checks import check_dataset
from czsl.data.digests import memory_file
from czsl.data.layout import read_layout
from czsl.data.vocabulary import Vocabulary, World
from czsl.evaluation.calibration import Calibration
from czsl.evaluation.familiarity import Familiarity
from czsl.models.base import Model
from czsl.runs.folder import PUBLISHED_WEIGHTS, RunFolder, checkpoint_file
from czsl.runs.identity import Identity, differ, image_digests
from czsl.runs.published import read_published
from czsl.runs.training_record import TrainingRecord, seen_pairs
from czsl.utils.errors import CzslError, brief, first_few
from czsl.utils.files import atomic_write

FORMAT = "czsl-checkpoint"
FORMAT_VERSION = 3
FOLDER_ATTRIBUTE = 0x10  # torch.load fills a tensor whose entry has this bit with arbitrary memory

SIGNATURE_TOLERANCE = 0.04  # a share of its norm; devices and library versions differ by far less


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """The content of best.pt or last.pt. It holds only tensors and plain values, so reading one runs no code."""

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
    # From version 3 on. `with_training_record` finds out what it can of an earlier version's.
    input_digests: dict[str, str] = field(default_factory=dict)
    trained_on: TrainingRecord = field(default_factory=TrainingRecord)
    familiarity: Familiarity | None = None  # only in best.pt, once its run has finished

    @property
    def identity(self) -> Identity:
        return Identity(self.input_digests, self.source_digests)

    def to_dict(self) -> dict[str, Any]:
        """Tensors and plain values, as the file stores them."""
        content = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        content["vocabulary"] = self.vocabulary.to_dict()
        content["calibration"] = {world: asdict(calibration) for world, calibration in self.calibration.items()}
        content["trained_on"] = self.trained_on.to_dict()
        content["familiarity"] = self.familiarity and self.familiarity.to_dict()
        return {"format": FORMAT, "format_version": FORMAT_VERSION, **content}

    def write(self, path: Path) -> None:
        """Saves it in the current format. A crash leaves the earlier file whole."""
        packed = io.BytesIO()  # torch.save would report a full disk as an obscure RuntimeError
        torch.save(self.to_dict(), packed)
        with atomic_write(path) as file:
            file.write(packed.getbuffer())

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        """Reads any format version up to the current one. Raises CzslError for a damaged or foreign file."""
        is_published = path.name == PUBLISHED_WEIGHTS and RunFolder(path.parent).is_published
        content = read_published(path.parent) if is_published else _load(path)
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
            if version >= 3:
                content["trained_on"] = TrainingRecord.from_dict(content["trained_on"])
            if content.get("familiarity"):
                content["familiarity"] = Familiarity.from_dict(content["familiarity"])
            return cls(**content)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise _damaged(path, f"its content is incomplete: {brief(error)}") from error


def with_training_record(
    checkpoint: Checkpoint, file: Path, settings: RunSettings, later: Sequence[Path] = ()
) -> Checkpoint:
    """Migrates a checkpoint of version 1 or 2, which holds neither its inputs' digests nor its training images.

    Its run's provenance.json may have the digests. The images are those of a dataset with its split and those digests,
    if there is one at the run's own `dataset.root` or at that of `settings`. `later` are the files that led here by
    `init_from`.
    """
    if len(checkpoint.trained_on.images):
        return checkpoint
    recorded = checkpoint.input_digests
    if file.parent.name == "checkpoints" and file.name in ("best.pt", "last.pt"):
        with suppress(CzslError):
            recorded = Identity.recorded_in(RunFolder(file.parents[1]).provenance()).input_digests
    earlier = TrainingRecord(is_complete=True)
    if origin := checkpoint.config["init_from"]:
        earlier = TrainingRecord()
        with suppress(CzslError):
            if (source := checkpoint_file(Path(origin))) not in later:
                earlier = with_training_record(Checkpoint.read(source), source, settings, [*later, source]).trained_on
    own = parse(DatasetSettings, checkpoint.config["dataset"])
    for root in dict.fromkeys([own.root, settings.dataset.root]):
        with suppress(CzslError):  # the dataset, or one of its images, is not there
            there = own.model_copy(update={"root": root})
            dataset = read_layout(there)
            if own.skip_bad_images:
                dataset = check_dataset(dataset, there, memory_file(settings.cache_dir, dataset.root))
            if dataset.fingerprint() == checkpoint.split_fingerprint:
                images = image_digests(dataset)
                if not differ(images, recorded):
                    trained_on = TrainingRecord.of(dataset, earlier)
                    return replace(checkpoint, input_digests=recorded | images, trained_on=trained_on)
    known = TrainingRecord(earlier.images, earlier.pairs | seen_pairs(checkpoint.vocabulary))
    return replace(checkpoint, input_digests=recorded, trained_on=known)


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


def require_backbone(checkpoint: Checkpoint, backbone: Backbone, name: object) -> None:
    """Raises CzslError unless `backbone`, called `name`, gives the outputs that the checkpoint recorded."""
    for part, stored in checkpoint.backbone_signature.items():
        found = backbone.signature_part(part)
        if (
            found is None
            or found.shape != stored.shape
            or not (found - stored).norm() <= SIGNATURE_TOLERANCE * stored.norm()
        ):
            key = "name" if "name" in checkpoint.config["backbone"] else "file"
            raise CzslError(
                f"{name} is not the backbone that this checkpoint was trained on: its {part} "
                f"differs. Set backbone.{key} to a copy of the original, {checkpoint.config['backbone'].get(key)}."
            )


def require_sound_weights(state: Mapping[str, Any], model: Model) -> None:
    """Raises CzslError if a weight is NaN or infinite. A buffer may be a mask, so it may be infinite."""
    parameters = dict(model.named_parameters())
    tensors = {name: value for name, value in state.items() if isinstance(value, Tensor)}
    if broken := [name for name, t in tensors.items() if (~t.isfinite() if name in parameters else t.isnan()).any()]:
        raise CzslError(
            f"The checkpoint's weights are NaN or infinite: {first_few(broken, 3)}. "
            "Use the run's other checkpoint, or train again with a lower trainer.lr."
        )
