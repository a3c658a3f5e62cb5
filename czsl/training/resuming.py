"""What may and may not change when a run is continued."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from czsl.config.composition import flatten
from czsl.config.roles import Role, is_among, keys_with
from czsl.config.schema import RunSettings
from czsl.data.dataset import Dataset
from czsl.errors import CzslError, did_you_mean
from czsl.restoring.loading import refuse_generating, stored_settings
from czsl.runs.checkpoint import Checkpoint, with_history
from czsl.runs.folder import RunFolder
from czsl.runs.identity import Identity
from czsl.runs.own_code import refuse_calls
from czsl.training.selection import has_run_out_of_patience

log = logging.getLogger(__name__)


def resumed_settings(path: Path, changes: Mapping[str, Any]) -> RunSettings:
    """`path` is a run folder, or a checkpoint in one."""
    folder = RunFolder(path.parents[1] if path.is_file() and path.parent.name == "checkpoints" else path)
    if not folder.is_training_run:
        raise CzslError(f"There is no training run at {path}. Set resume= to the folder that holds its config.yaml.")
    if "output_dir" in changes:
        raise CzslError("A resumed run stays in its folder. Remove output_dir, or copy the folder and resume the copy.")
    stored = folder.config()
    for key in changes:
        if key.partition(".")[0] not in stored:
            hint = did_you_mean(key, flatten(stored)) or " Use the names in that file."
            raise CzslError(f"{key} is not a key of {folder.path / 'config.yaml'}.{hint}")
    settings = stored_settings(stored, {**changes, "output_dir": folder.path}, folder.path)
    refuse_generating(settings, changes)
    refuse_calls(settings)
    if "cache_dir" not in changes and stored["cache_dir"] != str(settings.cache_dir):
        log.info(
            "Using the cache in %s. Add cache_dir= for another, such as the one in config.yaml.", settings.cache_dir
        )
    return settings


def invalidating_changes(stored: Mapping[str, Any], settings: RunSettings, fixed: tuple[str, ...] = ()) -> list[str]:
    """`fixed` are keys that count although a resume may change them."""
    free = tuple(key for key in keys_with(Role.RESUME, RunSettings) if key not in fixed)
    before, after = flatten(RunSettings.of(stored).to_dict()), flatten(settings.to_dict())
    changed = (key for key in {**before, **after} if before.get(key) != after.get(key))
    return [f"{key} from {before.get(key)} to {after.get(key)}" for key in changed if not is_among(key, free)]


def refuse_changes(stored: Mapping[str, Any], settings: RunSettings, folder: RunFolder) -> None:
    if changes := invalidating_changes(stored, settings):
        raise CzslError(
            f"Cannot change {', '.join(changes)} when resuming {folder.path}: its epochs were trained without that. "
            "Start a new run instead."
        )


def last_checkpoint(folder: RunFolder, settings: RunSettings) -> Checkpoint | None:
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
    return with_history(checkpoint, folder.last_checkpoint, settings)


def values_left_behind(last: Checkpoint, settings: RunSettings) -> list[str]:
    """The earlier values, as overrides, that shaped the finished epochs as the new ones would not have."""
    before, now = last.config["trainer"], settings.trainer
    history = last.trainer["history"] if last.trainer else []
    left = []
    if now.schedule == "cosine" and now.epochs != before["epochs"] and history:
        left.append(f"trainer.epochs={before['epochs']}")
    if now.patience != before["patience"] and any(
        has_run_out_of_patience(history[:n], now) for n in range(len(history))
    ):
        left.append(f"trainer.patience={before['patience'] or 'null'}")
    return left


def refuse_other_split(dataset: Dataset, last: Checkpoint, folder: RunFolder) -> None:
    if dataset.fingerprint() != last.split_fingerprint:
        raise CzslError(
            f"{dataset.root} has other images, labels or splits than {folder.path} was trained on. "
            "Set dataset.root to the original dataset, or start a new run."
        )


def refuse_other_content(now: Identity, last: Checkpoint, folder: RunFolder) -> None:
    if changes := now.describe_changes(last.identity):
        raise CzslError(
            f"{changes} since {folder.path} was trained, so it cannot be resumed. Undo the change, or start a new "
            f"run: init_from={folder.path} gives it this run's weights."
        )
