"""Where a new run's first weights come from: the model's own initialisation, or another run through `init_from`."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any
from uuid import uuid4

import numpy as np
import torch

from czsl.cache.digests import digest_of, file_digests
from czsl.config.schema import RunSettings
from czsl.data.dataset import Dataset
from czsl.data.layout import read_manifest
from czsl.data.vocabulary import Vocabulary
from czsl.models.base import Model
from czsl.models.builder import ModelBuilder
from czsl.runs.checkpoint import Checkpoint, require_backbone, require_sound_weights, with_training_record
from czsl.runs.folder import RunFolder, checkpoint_file
from czsl.runs.identity import Identity, image_digests
from czsl.runs.provenance import describe_run
from czsl.runs.stored_run import LoadedModel
from czsl.runs.training_record import UNKNOWN_IMAGES, TrainingRecord
from czsl.runs.vocabulary_resize import new_names, places_of, remap_weights
from czsl.utils.device import Runtime
from czsl.utils.errors import CzslError, first_few
from czsl.utils.files import file_sha256
from czsl.utils.output import printable

log = logging.getLogger(__name__)

WEIGHT_KEYS = "name", "second", "pretrained", "file", "random_weights"  # of a backbone


@dataclass(frozen=True)
class Start:
    """What a run begins with."""

    loaded: LoadedModel
    dataset: Dataset  # without the val and test images that the weights were trained on
    identity: Identity
    trained_on: TrainingRecord  # once this run has trained
    last: Checkpoint | None = None  # of a resumed run


class Initialization:
    """A new model on its pretrained backbone. A subclass takes the weights from elsewhere."""

    def __init__(self, checkpoint: Checkpoint | None = None) -> None:
        self.checkpoint = checkpoint  # whose weights the run starts with
        self.origin: dict[str, Any] = {}  # what provenance.json records of them

    def start(self, settings: RunSettings, dataset: Dataset, runtime: Runtime) -> Start:
        """Builds the model on its device, and finds what its results will depend on."""
        trained_on, dataset = self.held_out(dataset)
        loaded = self.build(ModelBuilder(settings), dataset.vocabulary, runtime)
        return Start(loaded, dataset, Identity.of(settings, image_digests(dataset), loaded.model.backbone), trained_on)

    def held_out(self, dataset: Dataset) -> tuple[TrainingRecord, Dataset]:
        """All that the weights will have been trained on, and `dataset` without those among its val and test images."""
        trained_on = TrainingRecord.of(dataset, self.checkpoint.trained_on if self.checkpoint else None)
        return trained_on, trained_on.held_out(dataset, dataset.vocabulary)

    def build(self, builder: ModelBuilder, vocabulary: Vocabulary, runtime: Runtime) -> LoadedModel:
        """The model with its first weights."""
        torch.manual_seed(builder.settings.seed)
        model, feasibility = builder.build_new(vocabulary)
        return LoadedModel(builder.settings, model.to(runtime.device), feasibility, runtime)

    def record(self, start: Start, folder: RunFolder) -> str:
        """Writes config.yaml and provenance.json, and returns the run's id."""
        loaded = start.loaded
        # A run that was stopped in its first epoch starts anew under its old id.
        run_id = folder.provenance()["run_id"] if folder.is_taken else uuid4().hex[:12]
        provenance = {
            "run_id": run_id,
            **self.origin,
            "knows_training_images": start.trained_on.is_complete,
            **describe_run(loaded.settings, loaded.model, start.dataset, loaded.runtime),
            **asdict(start.identity),
        }
        folder.write_history([])  # first, so that a folder that counts as taken can always be resumed
        folder.write_config(loaded.settings.to_dict(), provenance)
        return run_id


class WarmStart(Initialization):
    """`init_from`: another run's weights, wherever the two models have them alike."""

    checkpoint: Checkpoint

    def __init__(self, settings: RunSettings, folder: RunFolder) -> None:
        assert settings.init_from is not None
        self.given = settings.init_from
        copy = folder.initial_checkpoint
        self.file = copy if copy.is_file() else checkpoint_file(self.given, "init_from")
        super().__init__(with_training_record(Checkpoint.read(self.file), self.file, settings))

    def start(self, settings: RunSettings, dataset: Dataset, runtime: Runtime) -> Start:
        start = super().start(settings, dataset, runtime)
        fetched = Identity(file_digests("init_from", self.file, settings.cache_dir))  # a hub's name has no digest
        return replace(start, identity=fetched | start.identity)

    def held_out(self, dataset: Dataset) -> tuple[TrainingRecord, Dataset]:
        same_splits = dataset.fingerprint(), read_manifest(dataset.root).kept_fingerprint
        if not self.checkpoint.trained_on.is_complete and self.checkpoint.split_fingerprint not in same_splits:
            log.warning(UNKNOWN_IMAGES, self.given)
        return super().held_out(dataset)

    def build(self, builder: ModelBuilder, vocabulary: Vocabulary, runtime: Runtime) -> LoadedModel:
        # With the earlier run's seed, a new name would draw the very vector that the name in its row drew then.
        torch.manual_seed(int(digest_of([builder.settings.seed, vocabulary.attributes, vocabulary.objects]), 16))
        model, feasibility = builder.build_new(vocabulary)
        self.origin = self._load_weights(model, builder)
        return LoadedModel(builder.settings, model.to(runtime.device), feasibility, runtime)

    def record(self, start: Start, folder: RunFolder) -> str:
        run_id = super().record(start, folder)
        if self.file != folder.initial_checkpoint:
            self.checkpoint.write(folder.initial_checkpoint)
        return run_id

    def _load_weights(self, model: Model, builder: ModelBuilder) -> dict[str, Any]:
        """Returns what provenance.json records of them."""
        checkpoint, wanted = self.checkpoint, builder.settings.backbone
        had = checkpoint.config["backbone"]
        # A signature is of the frozen part, which is another if the same weights are tuned to another depth.
        if wanted == had or any(wanted.get(key) != had.get(key) for key in WEIGHT_KEYS):
            require_backbone(checkpoint, model.backbone, wanted.get("name") or wanted.get("file"))
        require_sound_weights(checkpoint.model, model)

        remapped = remap_weights(checkpoint, model, builder)
        # Whole numbers may be indices of the old names or images.
        taken = {name: t for name, t in remapped.tensors.items() if t.is_floating_point() or t.ndim == 0}
        taken = {name: t for name, t in taken.items() if not (name in remapped.is_new and remapped.is_new[name].all())}
        if not taken:
            raise CzslError(
                f"init_from={self.given} has no weights that fit model={builder.settings.model_name} on this "
                "dataset. Give a run of the same model, with the same widths, or remove init_from."
            )
        model.load_trained_state(model.trained_state() | taken)

        anew = sorted({*remapped.mismatched, *remapped.unmappable, *remapped.tensors} - taken.keys())
        unused = sorted(checkpoint.model.keys() - model.trained_state().keys())
        new, dropped = (
            new_names(model.vocabulary, checkpoint.vocabulary),
            new_names(checkpoint.vocabulary, model.vocabulary),
        )
        log.info("Starting from epoch %d of %s. Tensors taken: %d.", checkpoint.epoch, self.given, len(taken))
        _tell("Not taken, so they start as usual", anew)
        _tell("Not taken, as this model lacks them", unused)
        for kind in new:
            _tell(f"New {kind}s, which start as usual", new[kind])
            _tell(f"Left behind, as the dataset lacks these {kind}s", dropped[kind])
        leaked = _trained_on_held_out(checkpoint.vocabulary, model.vocabulary)
        origin = {"run": str(self.given), "checkpoint_sha256": file_sha256(self.file), "epoch": checkpoint.epoch}
        origin |= {
            "split_fingerprint": checkpoint.split_fingerprint,
            "taken": sorted(taken),
            "not_taken": anew + unused,
        }
        return {"init_from": origin | {"new_names": new, "trained_on_held_out_pairs": leaked}}


def _tell(heading: str, names: Sequence[str]) -> None:
    if names:
        log.info("%s: %s.", heading, printable(first_few(names)))


def _trained_on_held_out(old: Vocabulary, new: Vocabulary) -> list[str]:
    places = np.ix_(places_of(new.attributes, old.attributes), places_of(new.objects, old.objects))
    was_seen = np.pad(old.seen, (0, 1))[places]  # a new name has the place -1
    return [new.pair_name(*pair) for pair in np.argwhere(was_seen & new.grid("val", "test") & ~new.seen)]
