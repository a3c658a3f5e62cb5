"""The files of a run folder. Nothing here imports torch. docs/reference.md describes the format."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from filelock import FileLock, Timeout

from czsl.config.composition import flatten
from czsl.config.migrations import upgraded
from czsl.utils.errors import CzslError, brief, did_you_mean
from czsl.utils.files import FOLDER_SCHEME, HUB_SCHEME, atomic_write, clear_partials, write_json, write_text

FORMAT_VERSION = 1
LOCK_PATIENCE = 10  # seconds, for a run that is just ending, as after a requeue
PUBLISHED_DESCRIPTION = "checkpoint.json"
PUBLISHED_WEIGHTS = "model.safetensors"
BUNDLED = "files"  # the folder in which a published model has the files that its config names
RESULT_FILES = ("results.json", "config.yaml", "provenance.json", "test_predictions.npz")
_SAVED = ("embeddings_{}.npz", "scores_{}_closed.npz", "scores_{}_open.npz")  # by `save_scores`
EVALUATION_FILES = (*RESULT_FILES, *(name.format(split) for name in _SAVED for split in ("val", "test")))


@dataclass(frozen=True)
class RunFolder:
    """Written by `czsl train`. Without a history, it is an evaluation's folder, or a published model."""

    path: Path

    @property
    def best_checkpoint(self) -> Path:
        return self.path / PUBLISHED_WEIGHTS if self.is_published else self.path / "checkpoints" / "best.pt"

    @property
    def last_checkpoint(self) -> Path:
        return self.path / "checkpoints" / "last.pt"

    @property
    def initial_checkpoint(self) -> Path:
        """A copy of the one that `init_from` names, until training ends, so that a resume never needs the original."""
        return self.path / "checkpoints" / "init_from.pt"

    @property
    def closed_results(self) -> Path:
        """Stands in for results.json while the open world is being scored, and if that fails."""
        return self.path / "results_closed.json"

    @property
    def is_taken(self) -> bool:
        return any((self.path / name).exists() for name in ("config.yaml", "results.json", "checkpoints"))

    def files_in_the_way(self) -> list[str]:
        """What a new run would replace. An empty history is that of a run that was killed as it started."""
        names = ["config.yaml", "results.json", "checkpoints", "test_predictions.npz", self.closed_results.name]
        history = self.path / "metrics.jsonl"
        if not history.is_file() or history.stat().st_size:
            names += [history.name, "provenance.json"]
        return [name for name in names if os.path.lexists(self.path / name)]

    @property
    def is_training_run(self) -> bool:
        return any((self.path / name).exists() for name in ("metrics.jsonl", "checkpoints"))

    @property
    def is_published(self) -> bool:
        return (self.path / PUBLISHED_DESCRIPTION).is_file()

    @property
    def is_finished(self) -> bool:
        return (self.path / "results.json").is_file()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes from training here, and clears what a killed one left half written."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=LOCK_PATIENCE)
        except Timeout:
            raise CzslError(f"Another process is training in {self.path}. Stop it, or wait for it.") from None
        try:
            clear_partials(self.path)
            clear_partials(self.best_checkpoint.parent)
            yield
        finally:
            if not self.is_training_run:  # it could not start, and leaves nothing behind
                Path(lock.lock_file).unlink(missing_ok=True)
            lock.release()

    def config(self) -> dict[str, Any]:
        """config.yaml, migrated to the current keys."""
        self.provenance()  # refuses a newer format before its config can puzzle anyone
        config = self._read("config.yaml", yaml.safe_load, dict)
        return upgraded(with_texts(config, self.locate) if self.is_published else config)

    def locate(self, text: str) -> str:
        """If `text` names a file that a published model has with it, its absolute path. Otherwise `text`."""
        start, found, rest = text.partition(f"./{BUNDLED}/")
        return f"{start}{self.path.absolute() / BUNDLED / rest}" if found and start in ("", FOLDER_SCHEME) else text

    def provenance(self) -> dict[str, Any]:
        """provenance.json: the versions, the machine and the inputs' digests."""
        provenance = self._read("provenance.json", json.loads, dict)
        if provenance.get("format_version") not in range(1, FORMAT_VERSION + 1):
            raise CzslError(
                f"{self.path} has run format {provenance.get('format_version')}, and this czsl reads up to "
                f"{FORMAT_VERSION}. Upgrade czsl."
            )
        return provenance

    def results(self) -> dict[str, Any]:
        """results.json: the metrics by split and world."""
        return self._read("results.json", json.loads, dict)

    def history(self) -> list[dict[str, Any]]:
        """A record per finished epoch."""
        if not (self.path / "metrics.jsonl").exists():
            return []
        return self._read("metrics.jsonl", lambda text: [json.loads(line) for line in text.splitlines()], list)

    def train_minutes(self) -> float | None:
        """Of the epochs with their validation, without encoding the images. None where that was not recorded."""
        if not self.is_training_run:
            return self.provenance().get("train_minutes")
        seconds = [epoch.get("seconds") for epoch in self.history()]
        return None if None in seconds else sum(filter(None, seconds)) / 60

    def test_predictions(self) -> dict[str, np.ndarray]:
        """`images` [N]; `true`, `closed` and `open` [N, 2], which index `attributes` and `objects`; and
        `train_images` [A, O], the number of training images of each pair."""
        path = self.path / "test_predictions.npz"
        try:
            with np.load(path) as content:
                return dict(content)
        except Exception as error:  # numpy, zipfile and zlib each have types of their own
            raise CzslError(f"Cannot read {path}: {brief(error)}. czsl evaluate writes a new one.") from error

    def write_config(self, config: Mapping[str, Any], provenance: Mapping[str, Any]) -> None:
        """Writes provenance.json and config.yaml."""
        write_json(self.path / "provenance.json", {**provenance, "format_version": FORMAT_VERSION})
        readable = "\\x85" not in ascii(config)  # unescaped, PyYAML reads that character back as a space
        write_text(self.path / "config.yaml", yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=readable))

    def add_provenance(self, **entries: Any) -> None:
        """Adds entries to provenance.json, or replaces them."""
        write_json(self.path / "provenance.json", self.provenance() | entries)

    def write_history(self, history: Sequence[Mapping[str, Any]]) -> None:
        """Writes metrics.jsonl, with a line per epoch."""
        write_text(self.path / "metrics.jsonl", "".join(json.dumps(record) + "\n" for record in history))

    def write_results(self, results: Mapping[str, Any], test_predictions: Mapping[str, Any]) -> None:
        """Writes test_predictions.npz and results.json."""
        self.write_arrays("test_predictions.npz", test_predictions, compressed=True)
        write_json(self.path / "results.json", results)  # last, as it marks the run as finished
        self.closed_results.unlink(missing_ok=True)

    def write_arrays(self, name: str, arrays: Mapping[str, Any], compressed: bool = False) -> None:
        """Writes the .npz file called `name`."""
        with atomic_write(self.path / name) as file:
            (np.savez_compressed if compressed else np.savez)(file, **arrays)

    def mark_unfinished(self) -> None:
        """Removes the results, before a finished run trains on."""
        for path in self.path / "results.json", self.closed_results:
            path.unlink(missing_ok=True)

    def _read(self, name: str, parse: Callable[[str], Any], kind: type) -> Any:
        path = self.path / name
        try:
            content = parse(path.read_text(encoding="utf-8"))
        except FileNotFoundError:
            raise CzslError(f"{self.path} has no {name}. Give the folder of a run that czsl train made.") from None
        except (ValueError, yaml.YAMLError) as error:
            raise CzslError(f"{path} is damaged: {brief(error)}. Restore it from a copy.") from error
        if not isinstance(content, kind):
            raise CzslError(f"{path} is damaged: it is empty or holds something else. Restore it from a copy.")
        return content


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of nested dicts and lists, with `change` applied to each string among their values."""
    if isinstance(value, dict):
        return {key: with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def local_folder(given: Path) -> Path:
    """An absolute path. `hf-hub:OWNER/NAME`, which may end in `@REVISION`, is fetched into the Hub's own cache."""
    if not given.as_posix().startswith(HUB_SCHEME):
        return given.expanduser().absolute()
    import huggingface_hub

    repository, _, revision = given.as_posix().removeprefix(HUB_SCHEME).partition("@")
    wanted = [PUBLISHED_DESCRIPTION, PUBLISHED_WEIGHTS, *RESULT_FILES, f"{BUNDLED}/*", "*.py"]
    try:
        path = Path(huggingface_hub.snapshot_download(repository, revision=revision or None, allow_patterns=wanted))
    except Exception as error:  # the client and its HTTP library each have types of their own
        raise CzslError(f"Cannot fetch {given}: {brief(error)}\nCheck the name, and your access to it.") from error
    if not RunFolder(path).is_published:
        raise CzslError(f"{given} has no {PUBLISHED_DESCRIPTION}, so it is not a model that czsl export wrote.")
    return path


def find_runs(folder: Path) -> list[RunFolder]:
    """The run at `folder`, or all runs below it, with the jobs of a sweep that failed before they could start."""
    started = {path.parent for path in folder.rglob("provenance.json") if path.parent.suffix != ".partial"}
    jobs = (job for sweep in folder.rglob("multirun.yaml") for job in sweep.parent.iterdir() if job.name.isdigit())
    return [RunFolder(path) for path in sorted(started.union(jobs))]


def run_to_resume(path: Path, changes: Mapping[str, Any]) -> RunFolder:
    """The training run at `path`, its folder or a checkpoint in it. Its config must have the keys of `changes`."""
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
    return folder


def checkpoint_file(given: Path, key: str = "checkpoint") -> Path:
    """The file that `given` means: itself, or a run's best checkpoint. An error names the argument `key`."""
    given = local_folder(given)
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
