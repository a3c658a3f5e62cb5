"""From a checkpoint back to a model."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from czsl.config.compose import flatten
from czsl.config.migrations import settings_here
from czsl.config.schema import FeasibilitySettings, RunSettings
from czsl.data.checks import open_dataset
from czsl.data.dataset import Dataset
from czsl.data.loader import Loader
from czsl.data.vocabulary import SPLITS, Vocabulary
from czsl.evaluation.evaluator import Evaluator, Translation
from czsl.labels.feasibility import Feasibility
from czsl.models.base import Model
from czsl.models.build import ModelBuilder
from czsl.runs.checkpoint import Checkpoint, checkpoint_file, require_backbone, require_sound_weights, with_history
from czsl.runs.identity import Identity, agree, differ, file_digests, input_files
from czsl.runs.trust import allow_imports
from czsl.runs.vocabulary_resize import widened
from czsl.utils.device import Runtime
from czsl.utils.errors import CzslError, brief, first_few
from czsl.utils.files import is_vacant

log = logging.getLogger(__name__)

SPEED_KEYS = ("device", "workers", "cache_", "trust_code", "labels.chunk_size")  # prefixes; they change no result


@dataclass(frozen=True, eq=False)
class LoadedModel:
    """A model on its device, with all that goes with it."""

    settings: RunSettings
    model: Model
    feasibility: Feasibility | None
    runtime: Runtime

    def loader(self) -> Loader:
        settings, model = self.settings, self.model
        caches = settings.cache_tokens and model.backbone.has_frozen_part and not model.reads_pixels
        cache = settings.cache_dir if caches else None, settings.cache_limit_gb, settings.cache_memory_gb
        return Loader(model.backbone, model.reads_patches, self.runtime, *cache, token_sets=model.token_sets)

    def evaluator(self, dataset: Dataset, translation: Translation | None = None) -> Evaluator:
        return Evaluator(self.model, dataset, self.loader(), self.feasibility, self.settings.topk, translation)


@dataclass(frozen=True, eq=False)
class StoredRun:
    """A checkpoint with its settings on this machine. The weights are loaded when `trained` is first read."""

    folder: Path
    file: Path
    checkpoint: Checkpoint
    settings: RunSettings
    changes: Mapping[str, Any]

    @cached_property
    def runtime(self) -> Runtime:
        return runtime_for(self.settings)

    @cached_property
    def trained(self) -> LoadedModel:
        return self._restored(self.settings, None)

    def widened(self, vocabulary: Vocabulary, filtered: bool = True) -> LoadedModel:
        """On a vocabulary from `with_pairs`. Without its filter, it needs no word vectors for that."""
        files = input_files(self.settings) if vocabulary.shape != self.checkpoint.vocabulary.shape else {}
        for key in self.label_vectors & files.keys():
            if differ(self._digests(key), self.checkpoint.identity.about(key)):
                raise CzslError(
                    f"{files[key]} holds other word vectors than the model was trained with, so a new name's would "
                    f"mean nothing to it. Set {key} to the original file."
                )
        unfiltered = self.settings.model_copy(update={"feasibility": FeasibilitySettings()})
        return self._restored(self.settings if filtered else unfiltered, vocabulary)

    @cached_property
    def with_history(self) -> Checkpoint:
        """The checkpoint, with what can be known of its inputs and its training images if it is of an early version."""
        return with_history(self.checkpoint, self.file, self.settings)

    @property
    def is_scored_differently(self) -> bool:
        """If so, the stored results and calibration may be those of other scores."""
        stored, now = flatten(self.checkpoint.config), flatten(self.settings.to_dict())
        keys = (key for key in self.changes if not key.startswith(SPEED_KEYS))
        return any(stored.get(key) != now.get(key) or key == "dataset.root" for key in keys) or bool(self.other_vectors)

    @property
    def label_vectors(self) -> set[str]:
        """The keys of the word vectors that the labels started from."""
        wanted = self.settings.labels.get("vectors")
        return {f"word_vectors.{source}" for source in (wanted if isinstance(wanted, list) else [wanted]) if source}

    @cached_property
    def other_vectors(self) -> set[str]:
        """The user's `word_vectors.` keys, but for those that are known to name the run's own vectors."""
        keys = (key for key in self.changes if key.startswith("word_vectors."))
        return {key for key in keys if not agree(self._digests(key), self.with_history.identity.about(key))}

    def _digests(self, key: str) -> dict[str, str]:
        path = input_files(self.settings).get(key)
        return file_digests(key, path, self.settings.cache_dir) if path else {}

    def _restored(self, settings: RunSettings, wider: Vocabulary | None) -> LoadedModel:
        checkpoint = self.checkpoint
        if f"word_vectors.{settings.feasibility.vectors}" in self.other_vectors:
            checkpoint = replace(checkpoint, feasibility=None)
        trained = restore(checkpoint, settings, self.runtime, wider)
        now = Identity.of(settings, {}, trained.model.backbone, without=input_files(settings))
        if changes := now.describe_changes(checkpoint.identity):
            log.warning("%s since this run was trained, so its figures may differ.", changes)
        return trained

    def dataset(self, checked_splits: Sequence[str]) -> Dataset:
        """The one at `dataset.root`, whatever its vocabulary."""
        refuse_generating(self.settings, self.changes)
        return open_dataset(self.settings.dataset, self.settings.cache_dir, checked_splits)


def open_run(given: Path, changes: Mapping[str, Any]) -> StoredRun:
    """`given` is a run folder or a checkpoint. `changes` maps dotted keys to values that replace the stored ones."""
    file = checkpoint_file(given)
    checkpoint, parent = Checkpoint.read(file), file.absolute().parent
    folder = parent.parent if parent.name == "checkpoints" else parent
    return StoredRun(folder, file, checkpoint, stored_settings(checkpoint.config, changes, folder), changes)


def stored_settings(config: Mapping[str, Any], changes: Mapping[str, Any], folder: Path) -> RunSettings:
    """The one way from a stored config to settings that may be acted on."""
    settings = settings_here(config, changes)
    if "dataset.root" not in changes and settings.dataset.root == Path(str(config.get("cache_dir")), "demo"):
        settings = settings_here(config, {**changes, "dataset.root": settings.cache_dir / "demo"})
    allow_imports(settings, folder)
    return settings


def refuse_generating(settings: RunSettings, changes: Mapping[str, Any]) -> None:
    """The demo dataset is made where it is missing, but never at a path that only a stored config names."""
    root = settings.dataset.root
    is_named = "dataset.root" in changes or root == settings.cache_dir / "demo"
    if settings.dataset.name == "demo" and not is_named and is_vacant(root):
        raise CzslError(f"The run's dataset is not in {root}. Set dataset.root to where it is, or is to be generated.")


def runtime_for(settings: RunSettings) -> Runtime:
    return Runtime.choose(settings.device, settings.precision, settings.workers)


def restore(
    checkpoint: Checkpoint, settings: RunSettings, runtime: Runtime, wider: Vocabulary | None = None
) -> LoadedModel:
    """Needs the pretrained backbone and not the dataset; word vectors only for another filter or for new names."""
    builder = ModelBuilder(settings)
    model = builder.build_blank(checkpoint.vocabulary, checkpoint.label_width)
    require_backbone(checkpoint, model.backbone, settings.backbone.get("name"))
    try:
        model.load_trained_state(checkpoint.model)
    except RuntimeError as error:
        raise CzslError(f"The checkpoint's tensors do not fit the model of its config: {brief(error)}") from error
    require_sound_weights(checkpoint.model, model)
    vocabulary, stored = wider or checkpoint.vocabulary, checkpoint.feasibility
    if wider is not None:
        model = widened(model, checkpoint, builder, wider, runtime)
    wanted, had = settings.feasibility, checkpoint.config["feasibility"]
    is_same_filter = (wanted.vectors, wanted.measure) == (had["vectors"], had["measure"])
    if stored is not None and is_same_filter and stored.shape == vocabulary.shape:
        feasibility: Feasibility | None = Feasibility(stored.numpy(), wanted.threshold)
    else:
        feasibility = builder.feasibility(vocabulary, model.backbone)
    return LoadedModel(settings, model.to(runtime.device).eval(), feasibility, runtime)


def require_vocabulary(dataset: Dataset, trained_on: Vocabulary) -> None:
    if difference := _first_difference(dataset.vocabulary, trained_on):
        raise CzslError(
            f"The checkpoint is for another vocabulary than {dataset.root}: {difference}. "
            "Set dataset.root to the dataset that it was trained on. czsl.evaluate takes any other that is named so."
        )


def _first_difference(ours: Vocabulary, theirs: Vocabulary) -> str | None:
    for kind in "attributes", "objects":
        if names := sorted(set(getattr(ours, kind)) ^ set(getattr(theirs, kind))):
            return f"only one of them has the {kind} {first_few(names)}"
    for split in SPLITS:
        if len(pairs := np.argwhere(ours.grid(split) != theirs.grid(split))):
            return f"only one of them has the {split} pairs {first_few([ours.pair_name(*pair) for pair in pairs])}"
    return None
