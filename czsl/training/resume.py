"""Resuming a run: how it stops on a signal, and what may and may not change when it is continued."""

import _thread
import logging
import shlex
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from czsl.config.composition import flatten
from czsl.config.schema import Role, RunSettings, is_among, keys_with
from czsl.data.dataset import Dataset
from czsl.runs.checkpoint import Checkpoint, with_training_record
from czsl.runs.folder import RunFolder, run_to_resume
from czsl.runs.identity import Identity, image_digests, unread_on_restoring
from czsl.runs.provenance import describe_machine
from czsl.runs.stored_run import refuse_generating, restore, stored_settings
from czsl.runs.trust import refuse_calls
from czsl.training.initialization import Initialization, Start
from czsl.training.selection import has_run_out_of_patience
from czsl.utils import distributed, torchrun
from czsl.utils.device import Runtime
from czsl.utils.errors import CzslError
from czsl.utils.files import WriteError

log = logging.getLogger(__name__)

REPEAT_AFTER = 0.05  # seconds
_DEFAULT_HANDLERS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


class Resumption(Initialization):
    """The run's own last checkpoint. Its dataset, files and code must be what they were."""

    checkpoint: Checkpoint

    def __init__(self, last: Checkpoint, folder: RunFolder) -> None:
        super().__init__(last)
        self.path = folder.path

    def start(self, settings: RunSettings, dataset: Dataset, runtime: Runtime) -> Start:
        last = self.checkpoint
        trained_on, dataset = self.held_out(dataset)
        if dataset.fingerprint() != last.split_fingerprint:
            raise CzslError(
                f"{dataset.root} has other images, labels or splits than {self.path} was trained on. "
                "Set dataset.root to the original dataset, or start a new run."
            )
        loaded = restore(last, settings, runtime)
        unread = unread_on_restoring(settings, last.config)
        identity = Identity.of(settings, image_digests(dataset), loaded.model.backbone, unread)
        if changes := identity.describe_changes(last.identity):
            raise CzslError(
                f"{changes} since {self.path} was trained, so it cannot be resumed. Undo the change, or start a new "
                f"run: init_from={self.path} gives it this run's weights."
            )
        return Start(loaded, dataset, last.identity | identity, trained_on, last)

    def record(self, start: Start, folder: RunFolder) -> str:
        settings = start.loaded.settings
        provenance = folder.provenance()
        provenance.setdefault("resumed", []).append(describe_machine(start.loaded.runtime))
        provenance["input_digests"] = start.identity.input_digests
        # Version 0.2 resumed after an edit, and then recorded a digest of both versions.
        provenance["source_digests"] = start.identity.source_digests | provenance.get("source_digests", {})
        if earlier := values_left_behind(self.checkpoint, settings):
            provenance["comparability"].setdefault("started_with", []).extend(earlier)
            log.warning(
                "The run was started with %s, so it differs from one that had the new value throughout. "
                "Tables give it a row of its own.",
                " and ".join(earlier),
            )
        if self.checkpoint.epoch < settings.trainer.epochs:
            folder.mark_unfinished()  # or the shorter run's results would pass for those of the new config
        folder.write_config(settings.to_dict(), provenance)
        return provenance["run_id"]


def resumed_settings(path: Path, changes: Mapping[str, Any]) -> RunSettings:
    """`path` is a run folder, or a checkpoint in one."""
    folder = run_to_resume(path, changes)
    stored = folder.config()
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


@distributed.on_main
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
    return with_training_record(checkpoint, folder.last_checkpoint, settings)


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


def resume_command(folder: Path, local: Mapping[str, object]) -> str:
    """`local` are the keys that a stored config does not bring back."""
    words = (
        f"{key}={str(value).lower() if value is True else value}" for key, value in {"resume": folder, **local}.items()
    )
    argument, processes = shlex.join(words), distributed.count()
    is_one_node = torchrun.local_world_size() == processes
    launcher = f"torchrun --nproc-per-node {processes}" if is_one_node else "torchrun YOUR_OPTIONS"
    return f"{launcher} -m czsl.train {argument}" if processes > 1 else f"czsl train {argument}"


@contextmanager
def resumable(folder: RunFolder, local: Mapping[str, object]) -> Iterator[None]:
    """Ctrl-C, SIGTERM and a full disk end the block in the same way: cleanly, with the command that resumes the run."""
    received: list[int] = []
    try:
        with _signals_interrupt(received):
            yield
    except BaseException as error:
        if not folder.is_training_run:  # it has not started, so there is nothing to resume
            raise
        # A library may catch the interruption and raise an error of its own.
        if received or isinstance(error, KeyboardInterrupt):
            raise KeyboardInterrupt(
                f"Every finished epoch is saved. Continue with:\n{resume_command(folder.path, local)}"
            ) from None
        if isinstance(error, WriteError):
            raise WriteError(f"{error} Then continue with:\n{resume_command(folder.path, local)}") from error
        raise


@contextmanager
def _signals_interrupt(received: list[int]) -> Iterator[None]:
    """Makes Ctrl-C and the first SIGTERM a KeyboardInterrupt, and sees that none is lost."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    report_unraisable, is_stopping = sys.unraisablehook, False

    def stop(number: int, frame: object) -> None:
        nonlocal is_stopping
        received.append(number)
        if number == signal.SIGINT or not is_stopping:
            is_stopping = True
            raise KeyboardInterrupt

    def repeat_if_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
        """Python drops what is raised in a destructor, such as a progress bar's."""
        nonlocal is_stopping
        if isinstance(unraisable.exc_value, KeyboardInterrupt):
            is_stopping = False
            threading.Timer(REPEAT_AFTER, _thread.interrupt_main, received[:1]).start()
        elif not received:
            report_unraisable(unraisable)

    # A launcher with its own handler, as submitit has for requeueing, keeps it.
    ours = {number: default for number, default in _DEFAULT_HANDLERS.items() if signal.getsignal(number) == default}
    for number in ours:
        signal.signal(number, stop)
    sys.unraisablehook = repeat_if_interrupt
    try:
        yield
    finally:
        sys.unraisablehook = report_unraisable
        for number, default in ours.items():
            signal.signal(number, default)
