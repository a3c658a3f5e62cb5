"""From a checkpoint back to a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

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

SAME_BACKBONE = 0.999  # the cosine between signatures; devices and library versions differ by far less


@dataclass(frozen=True, eq=False)
class Trained:
    """A model on its device, with all that goes with it."""

    settings: RunSettings
    model: Model
    feasibility: Feasibility | None
    runtime: Runtime

    def feeder(self) -> Feeder:
        cache_dir = self.settings.cache_dir if self.settings.cache_tokens else None
        return Feeder(self.model.backbone, self.model.reads_patches, self.runtime, cache_dir)


def open_checkpoint(given: Path, changes: Mapping[str, Any]) -> tuple[Checkpoint, RunSettings]:
    """`changes` maps dotted keys, such as `dataset.root`, to values that replace the stored ones."""
    checkpoint = Checkpoint.read(checkpoint_file(given))
    return checkpoint, RunSettings.of(with_changes(checkpoint.config, changes))


def restore(checkpoint: Checkpoint, settings: RunSettings, runtime: Runtime) -> Trained:
    """Needs the pretrained backbone, and neither the dataset nor word vectors."""
    with torch.random.fork_rng(devices=[]):
        model = Blueprint(settings).build_blank(checkpoint.vocabulary, checkpoint.label_width)
    signature, stored = model.backbone.signature(), checkpoint.backbone_signature
    if signature.shape != stored.shape or not F.cosine_similarity(signature, stored, dim=0) >= SAME_BACKBONE:
        raise CzslError(
            f"{settings.backbone['name']} is not the backbone that this checkpoint was trained on: its weights "
            f"differ. Set backbone.name to a copy of the original, {checkpoint.config['backbone']['name']}."
        )
    try:
        model.load_trained_state(checkpoint.model)
    except RuntimeError as error:
        raise CzslError(f"The checkpoint's tensors do not fit the model of its config: {brief(error)}") from error
    scores = checkpoint.feasibility
    feasibility = None if scores is None else Feasibility(scores.numpy(), settings.feasibility.threshold)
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
