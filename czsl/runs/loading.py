"""From a checkpoint back to a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from czsl.building import Blueprint
from czsl.config.composition import with_changes
from czsl.config.schema import RunSettings
from czsl.data.dataset import Dataset
from czsl.data.feeding import Feeder
from czsl.data.vocabulary import SPLITS, Vocabulary
from czsl.errors import CzslError, brief, first_few
from czsl.evaluation.evaluator import Feasibility
from czsl.models.base import Model
from czsl.runs.checkpoint import Checkpoint, checkpoint_file
from czsl.runtime import Runtime

SIGNATURE_TOLERANCE = 0.04  # a share of its norm; devices and library versions differ by far less


@dataclass(frozen=True, eq=False)
class Trained:
    """A model on its device, with all that goes with it."""

    settings: RunSettings
    model: Model
    feasibility: Feasibility | None
    runtime: Runtime

    def feeder(self) -> Feeder:
        settings, backbone = self.settings, self.model.backbone
        cache_dir = settings.cache_dir if settings.cache_tokens and backbone.has_frozen_part else None
        limits = settings.cache_limit_gb, settings.cache_memory_gb
        return Feeder(backbone, self.model.reads_patches, self.runtime, cache_dir, *limits)


def open_checkpoint(given: Path, changes: Mapping[str, Any]) -> tuple[Checkpoint, RunSettings]:
    """`changes` maps dotted keys, such as `dataset.root`, to values that replace the stored ones."""
    checkpoint = Checkpoint.read(checkpoint_file(given))
    return checkpoint, RunSettings.of(with_changes(checkpoint.config, changes))


def restore(checkpoint: Checkpoint, settings: RunSettings, runtime: Runtime) -> Trained:
    """Needs the pretrained backbone and not the dataset; word vectors only if `settings` asks for another filter."""
    blueprint = Blueprint(settings)
    with torch.random.fork_rng(devices=[]):
        model = blueprint.build_blank(checkpoint.vocabulary, checkpoint.label_width)
    signature = model.backbone.signature()
    for part, stored in checkpoint.backbone_signature.items():
        found = signature[part]
        if found.shape != stored.shape or not (found - stored).norm() <= SIGNATURE_TOLERANCE * stored.norm():
            raise CzslError(
                f"{settings.backbone['name']} is not the backbone that this checkpoint was trained on: its {part} "
                f"differs. Set backbone.name to a copy of the original, {checkpoint.config['backbone']['name']}."
            )
    try:
        model.load_trained_state(checkpoint.model)
    except RuntimeError as error:
        raise CzslError(f"The checkpoint's tensors do not fit the model of its config: {brief(error)}") from error
    if checkpoint.feasibility is None or settings.feasibility.vectors != checkpoint.config["feasibility"]["vectors"]:
        feasibility = blueprint.feasibility(checkpoint.vocabulary, model.backbone)
    else:
        feasibility = Feasibility(checkpoint.feasibility.numpy(), settings.feasibility.threshold)
    return Trained(settings, model.to(runtime.device).eval(), feasibility, runtime)


def require_vocabulary(dataset: Dataset, trained_on: Vocabulary) -> None:
    if difference := _first_difference(dataset.vocabulary, trained_on):
        raise CzslError(
            f"The checkpoint is for another vocabulary than {dataset.root}: {difference}. "
            "Set dataset.root to the dataset that it was trained on; czsl.predict labels any other images."
        )


def _first_difference(ours: Vocabulary, theirs: Vocabulary) -> str | None:
    for kind in "attributes", "objects":
        if names := sorted(set(getattr(ours, kind)) ^ set(getattr(theirs, kind))):
            return f"only one of them has the {kind} {first_few(names)}"
    for split in SPLITS:
        if len(pairs := np.argwhere(ours.grid(split) != theirs.grid(split))):
            return f"only one of them has the {split} pairs {first_few([ours.pair_name(*pair) for pair in pairs])}"
    return None
