"""A sweep that is started again, by hand or by SLURM, skips its finished jobs and resumes the others."""

import itertools
import logging
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from czsl.config.composition import flatten, with_changes
from czsl.config.schema import Role, RunSettings, is_among, keys_with
from czsl.data.checks import open_dataset
from czsl.runs.checkpoint import Checkpoint
from czsl.runs.folder import RunFolder
from czsl.runs.identity import Identity, image_digests
from czsl.runs.stored_run import runtime_for
from czsl.training.resume import invalidating_changes
from czsl.training.run import fit
from czsl.utils import distributed
from czsl.utils.errors import CzslError, first_few

log = logging.getLogger(__name__)


@contextmanager
def job_folder(
    settings: RunSettings, numbered: Path, swept: Collection[str], given: Collection[str]
) -> Iterator[RunFolder]:
    """The folder of the sweep that holds this job, or else a free one, which no other job can take during the block.

    Hydra's numbers shift when a sweep gains a value, so `numbered` is only the first place to look. `swept` are the
    keys and groups that the sweep varies, and `given` all that the user set.
    """
    if not numbered.name.isdigit():  # the user's hydra.sweep.subdir names each job
        yield RunFolder(numbered)
        return
    config = flatten(settings.to_dict())
    telling = {key for key in swept if key in config}
    if len(telling) < len(set(swept)):  # two configs of a group may differ only in what a resume may change
        telling |= {*keys_with(Role.BY_CONTENT, RunSettings), "trainer.epochs", "trainer.patience"} - {*given}
    with distributed.process_group(runtime_for(settings).device), ExitStack() as locks:
        yield distributed.from_main(lambda: _same_job(settings, numbered, telling) or _free_folder(numbered, locks))


def _same_job(settings: RunSettings, numbered: Path, telling: Collection[str]) -> RunFolder | None:
    """One with the very same values comes before one that is only as good, such as one with fewer epochs."""
    wanted = flatten(settings.to_dict())
    unlisted = keys_with(Role.INCIDENTAL, RunSettings)
    others = sorted(file.parent for file in numbered.parent.glob("*/config.yaml") if file.parent.name.isdigit())
    fitting = []
    for folder in map(RunFolder, sorted(others, key=lambda path: path != numbered)):
        if not folder.is_training_run:
            continue
        stored = folder.config()
        changed = {key for key, value in flatten(stored).items() if wanted.get(key) != value}
        if changed.isdisjoint(telling) and not any(_differences(stored, settings, folder)):
            if all(is_among(key, unlisted) and key != "dataset.root" for key in changed):
                return folder
            fitting.append(folder)
    return fitting[0] if fitting else None


def _free_folder(numbered: Path, locks: ExitStack) -> RunFolder:
    for number in itertools.chain([numbered.name], map(str, itertools.count())):
        folder = RunFolder(numbered.with_name(number))
        if not folder.is_taken:
            with suppress(Timeout):  # a parallel job is starting there
                locks.enter_context(FileLock(numbered.with_name(f".{number}.lock"), timeout=0))
                if not folder.is_taken:
                    break
    return folder


def run_job(settings: RunSettings, folder: RunFolder, sweep_name: str, given: Iterable[str] = ()) -> RunFolder:
    changes = {"output_dir": folder.path, "wandb.group": settings.wandb.group or sweep_name}
    settings = RunSettings.of(with_changes(settings.to_dict(), changes))
    if not folder.is_taken:
        return fit(settings, given=given)
    stored = folder.config()
    if differences := list(_differences(stored, settings, folder)):
        raise CzslError(
            f"{folder.path} holds a job of another sweep: this one changes {first_few(differences, 3)}. "
            "Choose another output_dir."
        )
    _refuse_stale(folder, settings)
    if folder.is_finished and all(stored["trainer"][k] == getattr(settings.trainer, k) for k in ("epochs", "patience")):
        log.info("Skipping %s, which has finished.", folder.path)
        return folder
    return fit(settings, resume=True, given=given)


def _differences(stored: dict[str, Any], settings: RunSettings, folder: RunFolder) -> Iterator[str]:
    # A job that is skipped loads no backbone, so its name must stand in for its weights.
    unchecked = keys_with(Role.BY_CONTENT, RunSettings) if folder.is_finished else ()
    yield from invalidating_changes(stored, settings, unchecked)
    for source in settings.word_sources & stored["word_vectors"].keys():
        before, after = stored["word_vectors"][source], getattr(settings.word_vectors, source)
        if Path(before).name != Path(after).name:  # the same name elsewhere is a moved file
            yield f"word_vectors.{source} from {before} to {after}"


def _refuse_stale(folder: RunFolder, settings: RunSettings) -> None:
    """The same settings can name other data, or other code, than they did."""
    provenance, fix = folder.provenance(), "Choose another output_dir, or delete that job to run it again."
    dataset = open_dataset(settings.dataset, settings.cache_dir, features=settings.feature_file)
    if settings.init_from:
        if not folder.best_checkpoint.exists():
            return  # it has no epoch to keep
        dataset = Checkpoint.read(folder.best_checkpoint).trained_on.held_out(dataset, dataset.vocabulary)
    if dataset.fingerprint() != provenance["split_fingerprint"]:
        raise CzslError(
            f"The dataset has changed: dataset.root {dataset.root} has other images, labels or splits than "
            f"{folder.path} was trained on, so it is another split. {fix}"
        )
    if changes := Identity.of(settings, image_digests(dataset)).describe_changes(Identity.recorded_in(provenance)):
        raise CzslError(f"{changes} since {folder.path} was trained. {fix}")
