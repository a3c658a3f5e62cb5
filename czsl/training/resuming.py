"""What may and may not change when a run is continued."""

import logging
from collections.abc import Mapping
from typing import Any

from czsl.config.composition import flatten
from czsl.config.schema import RunSettings
from czsl.data.dataset import Dataset
from czsl.errors import CzslError
from czsl.runs.checkpoint import Checkpoint
from czsl.runs.folder import RunFolder

log = logging.getLogger(__name__)

BACKBONE_KEYS = ("backbone.name", "backbone.pretrained")
# These say where things lie or how they are computed. A new dataset.root or backbone is checked by its content.
FREE_KEYS = (
    *("device", "workers", "output_dir", "data_dir", "cache_dir", "cache_tokens", "wandb", "word_vectors"),
    *("dataset.root", "dataset.skip_bad_images", "dataset.tolerate", "dataset.sources"),
    *(*BACKBONE_KEYS, "backbone.gradient_checkpointing", "labels.chunk_size"),
    *("trainer.epochs", "trainer.compile", "trainer.gradient_norms"),
)


def invalidating_changes(
    stored: Mapping[str, Any], settings: RunSettings, free: tuple[str, ...] = FREE_KEYS
) -> list[str]:
    before, after = flatten(RunSettings.of(stored).to_dict()), flatten(settings.to_dict())
    changed = (key for key in {**before, **after} if before.get(key) != after.get(key))
    return [f"{key} from {before.get(key)} to {after.get(key)}" for key in changed if not _is_among(key, free)]


def _is_among(key: str, keys_or_sections: tuple[str, ...]) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in keys_or_sections)


def refuse_changes(stored: Mapping[str, Any], settings: RunSettings, folder: RunFolder) -> None:
    if changes := invalidating_changes(stored, settings):
        raise CzslError(
            f"Cannot change {', '.join(changes)} when resuming {folder.path}: its epochs were trained without that. "
            "Start a new run instead."
        )


def last_checkpoint(folder: RunFolder, settings: RunSettings, dataset: Dataset) -> Checkpoint | None:
    """None for a run that was stopped in its first epoch."""
    if not folder.last_checkpoint.exists():
        if folder.best_checkpoint.exists() or folder.is_finished:
            raise CzslError(f"{folder.last_checkpoint} is missing, and only it can continue the run. Start a new run.")
        return None
    checkpoint = Checkpoint.read(folder.last_checkpoint)
    if checkpoint.trainer is None:
        raise CzslError(f"{folder.last_checkpoint} holds no optimiser state: it is a best checkpoint. Start a new run.")
    refuse_changes(checkpoint.config, settings, folder)
    if settings.trainer.epochs < checkpoint.epoch:
        raise CzslError(
            f"trainer.epochs={settings.trainer.epochs}, but {folder.path} has finished {checkpoint.epoch}. "
            "It can only be raised."
        )
    if dataset.fingerprint() != checkpoint.split_fingerprint:
        raise CzslError(
            f"{dataset.root} has other images, labels or splits than {folder.path} was trained on. "
            "Set dataset.root to the original dataset, or start a new run."
        )
    planned = checkpoint.config["trainer"]["epochs"]
    if settings.trainer.schedule == "cosine" and settings.trainer.epochs != planned:
        log.warning(
            "The cosine schedule was laid out for %d epochs. The learning rate now jumps to that for %d, "
            "so the result differs from a run that was started with them.",
            *(planned, settings.trainer.epochs),
        )
    return checkpoint
