"""From a checkpoint back to a model: `open_run(path, changes).load_model()`."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from czsl.backbones.features import FeatureBackbone
from czsl.cache.digests import file_digests
from czsl.config.composition import flatten
from czsl.config.migrations import settings_here
from czsl.config.schema import FeasibilitySettings, RunSettings
from czsl.data.checks import open_dataset
from czsl.data.dataset import Dataset
from czsl.data.loader import Loader
from czsl.data.tokens import FileFeatures
from czsl.data.vocabulary import SPLITS, Vocabulary
from czsl.evaluation.evaluator import Evaluator, Translation
from czsl.evaluation.kinds import KindsEvaluator
from czsl.labels.base import Paths
from czsl.labels.feasibility import Feasibility
from czsl.models.base import Model
from czsl.models.builder import ModelBuilder
from czsl.runs.checkpoint import Checkpoint, require_backbone, require_sound_weights, with_training_record
from czsl.runs.folder import RunFolder, checkpoint_file
from czsl.runs.identity import Identity, agree, differ, input_files
from czsl.runs.trust import allow_imports
from czsl.runs.vocabulary_resize import resize_vocabulary
from czsl.utils.device import Runtime
from czsl.utils.errors import CzslError, brief, first_few
from czsl.utils.files import is_vacant

log = logging.getLogger(__name__)

SPEED_KEYS = ("device", "workers", "cache_", "trust_code", "labels.chunk_size")  # prefixes; they change no result


@dataclass(frozen=True, eq=False)
class LoadedModel:
    """A model on its device, with its settings and its feasibility filter."""

    settings: RunSettings
    model: Model
    feasibility: Feasibility | None
    runtime: Runtime

    @torch.no_grad()
    def tokens(self, inputs: Tensor) -> Tensor:
        """Pixels or cached tokens of B images -> [B, T, D] on the model's device."""
        with self.runtime.autocast():
            return self.model.tokens(inputs.to(self.runtime.device))

    @torch.no_grad()
    def embed(self, tokens: Tensor) -> Paths:
        """Tokens [B, T, D] -> unit vectors [B, E] for each of the model's paths."""
        with self.runtime.autocast():
            return self.model.embed(tokens).normalised()

    def loader(self, dataset: Dataset) -> Loader:
        """A loader of the dataset's images for the model, with the token cache where the backbone allows one."""
        settings = self.settings
        model = self.model
        if isinstance(backbone := model.backbone, FeatureBackbone):
            features = partial(FileFeatures, backbone.file, dataset.names_by_file(), model.reads_patches)
            memory = settings.cache_memory_gb
            return Loader(backbone, model.reads_patches, self.runtime, None, cache_memory_gb=memory, features=features)
        caches = settings.cache_tokens and model.backbone.has_frozen_part and not model.reads_pixels
        cache = settings.cache_dir if caches else None, settings.cache_limit_gb, settings.cache_memory_gb
        return Loader(model.backbone, model.reads_patches, self.runtime, *cache, token_sets=model.token_sets)

    def evaluator(
        self, dataset: Dataset, translation: Translation | None = None, loader: Loader | None = None
    ) -> Evaluator:
        """An evaluator on `dataset`. `translation` is needed if its vocabulary is not the model's."""
        loader = loader or self.loader(dataset)
        kind = KindsEvaluator if dataset.vocabulary.kinds else Evaluator
        return kind(self.model, dataset, loader, self.feasibility, self.settings.topk, translation)


class StoredRun:
    """A checkpoint with its settings on this machine. No weights are in a model until `load_model` is called.

    Args:
        file: the checkpoint file.
        changes: dotted keys, with values that replace the stored ones.
    """

    def __init__(self, file: Path, changes: Mapping[str, Any]) -> None:
        parent = file.absolute().parent
        self.file = file
        self.folder = parent.parent if parent.name == "checkpoints" else parent
        self.changes = changes
        self.checkpoint = Checkpoint.read(file)
        self.settings = stored_settings(self.checkpoint.config, changes, self.folder)
        self._runtime: Runtime | None = None
        self._loaded: LoadedModel | None = None
        self._with_training_record: Checkpoint | None = None

    def choose_runtime(self) -> Runtime:
        """The device and precision for this run. They are chosen once, so a GPU that fails is reported once."""
        self._runtime = self._runtime or runtime_for(self.settings)
        return self._runtime

    def load_model(self) -> LoadedModel:
        """Loads the backbone and the weights onto the device. A second call returns the same model."""
        if self._loaded is None:
            self._loaded = self._load(self.settings, None)
        return self._loaded

    def load_resized_model(self, vocabulary: Vocabulary, filtered: bool = True) -> LoadedModel:
        """Loads the model on a larger vocabulary, which `with_pairs` made.

        Unless `filtered`, it has no feasibility filter, and so needs no word vectors for one.
        """
        files = input_files(self.settings) if vocabulary.shape != self.checkpoint.vocabulary.shape else {}
        sources = self.settings.labels.get("vectors")
        for source in sources if isinstance(sources, list) else [sources]:
            key = f"word_vectors.{source}"
            if key in files and differ(self._digests(key), self.checkpoint.identity.about(key)):
                raise CzslError(
                    f"{files[key]} holds other word vectors than the model was trained with, so a new name's would "
                    f"mean nothing to it. Set {key} to the original file."
                )
        unfiltered = self.settings.model_copy(update={"feasibility": FeasibilitySettings()})
        return self._load(self.settings if filtered else unfiltered, vocabulary)

    def open_dataset(self, checked_splits: Sequence[str]) -> Dataset:
        """The dataset at `dataset.root`, whatever its vocabulary. The images of `checked_splits` are verified."""
        refuse_generating(self.settings, self.changes)
        return open_dataset(self.settings.dataset, self.settings.cache_dir, checked_splits, self.settings.feature_file)

    def read_training_record(self) -> Checkpoint:
        """The checkpoint with its input digests and training images. For version 1 or 2, this reads its dataset."""
        if self._with_training_record is None:
            self._with_training_record = with_training_record(self.checkpoint, self.file, self.settings)
        return self._with_training_record

    def train_minutes(self) -> float | None:
        """None for a checkpoint that lies outside its run's folder."""
        folder = RunFolder(self.folder)
        with suppress(CzslError):
            return folder.train_minutes() if self.file in (folder.best_checkpoint, folder.last_checkpoint) else None
        return None

    def find_changed_vectors(self) -> set[str]:
        """The `word_vectors.` keys among the changes, but for those whose files are known to be the run's own."""
        keys = (key for key in self.changes if key.startswith("word_vectors."))
        return {key for key in keys if not agree(self._digests(key), self.read_training_record().identity.about(key))}

    def may_score_differently(self) -> bool:
        """Whether the changes can alter a score. If so, the stored results and calibration may not hold."""
        stored = flatten(self.checkpoint.config)
        now = flatten(self.settings.to_dict())
        keys = (key for key in self.changes if not key.startswith(SPEED_KEYS))
        has_other_values = any(stored.get(key) != now.get(key) or key == "dataset.root" for key in keys)
        return has_other_values or bool(self.find_changed_vectors())

    def _digests(self, key: str) -> dict[str, str]:
        path = input_files(self.settings).get(key)
        return file_digests(key, path, self.settings.cache_dir) if path else {}

    def _load(self, settings: RunSettings, resized: Vocabulary | None) -> LoadedModel:
        checkpoint = self.checkpoint
        if f"word_vectors.{settings.feasibility.vectors}" in self.find_changed_vectors():
            checkpoint = replace(checkpoint, feasibility=None)
        loaded = restore(checkpoint, settings, self.choose_runtime(), resized)
        now = Identity.of(settings, {}, loaded.model.backbone, without=input_files(settings))
        if changes := now.describe_changes(checkpoint.identity):
            log.warning("%s since this run was trained, so its figures may differ.", changes)
        return loaded


def open_run(given: Path, changes: Mapping[str, Any]) -> StoredRun:
    """Reads a checkpoint file, or the best checkpoint of a run folder. `changes` are as in `StoredRun`."""
    return StoredRun(checkpoint_file(given), changes)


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
    """The device, precision and workers that the settings mean on this machine."""
    return Runtime.choose(settings.device, settings.precision, settings.workers)


def restore(
    checkpoint: Checkpoint, settings: RunSettings, runtime: Runtime, resized: Vocabulary | None = None
) -> LoadedModel:
    """Builds the checkpoint's model and loads its weights, on the vocabulary `resized` if one is given.

    Needs the pretrained backbone and not the dataset; word vectors only for another filter or for new names.
    """
    builder = ModelBuilder(settings)
    model = builder.build_blank(checkpoint.vocabulary, checkpoint.label_width)
    require_backbone(checkpoint, model.backbone, settings.backbone.get("name") or settings.feature_file)
    try:
        model.load_trained_state(checkpoint.model)
    except RuntimeError as error:
        raise CzslError(f"The checkpoint's tensors do not fit the model of its config: {brief(error)}") from error
    require_sound_weights(checkpoint.model, model)
    vocabulary = resized or checkpoint.vocabulary
    stored = checkpoint.feasibility
    if resized is not None:
        model = resize_vocabulary(model, checkpoint, builder, resized, runtime)
    wanted = settings.feasibility
    had = checkpoint.config["feasibility"]
    is_same_filter = (wanted.vectors, wanted.measure) == (had["vectors"], had["measure"])
    if stored is not None and is_same_filter and stored.shape == vocabulary.shape:
        feasibility: Feasibility | None = Feasibility(stored.numpy(), wanted.threshold)
    else:
        feasibility = builder.feasibility(vocabulary, model.backbone)
    return LoadedModel(settings, model.to(runtime.device).eval(), feasibility, runtime)


def require_vocabulary(dataset: Dataset, trained_on: Vocabulary) -> None:
    """Raises CzslError unless the dataset has the same names and pairs as `trained_on`."""
    if difference := _first_difference(dataset.vocabulary, trained_on):
        raise CzslError(
            f"The checkpoint is for another vocabulary than {dataset.root}: {difference}. "
            "Set dataset.root to the dataset that it was trained on. czsl evaluate takes any other that is named so."
        )


def _first_difference(ours: Vocabulary, theirs: Vocabulary) -> str | None:
    for kind in "attributes", "objects":
        if names := sorted(set(getattr(ours, kind)) ^ set(getattr(theirs, kind))):
            return f"only one of them has the {kind} {first_few(names)}"
    if ours.to_dict().get("kinds") != theirs.to_dict().get("kinds"):
        return "their attributes are of other kinds"
    for split in SPLITS:
        if len(pairs := np.argwhere(ours.grid(split) != theirs.grid(split))):
            return f"only one of them has the {split} pairs {first_few([ours.pair_name(*pair) for pair in pairs])}"
    return None
