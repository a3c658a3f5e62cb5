"""The one function that fits a run, new or resumed, from its settings to its results."""

import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import torch

from czsl import distributed
from czsl.building import Blueprint
from czsl.config.composition import new_output_dir
from czsl.config.idle import refuse_unused_keys
from czsl.config.schema import RunSettings
from czsl.config.stored import local_choices
from czsl.data.augmentation import build_transforms
from czsl.data.dataset import Dataset
from czsl.data.layout import refuse_inside_datasets
from czsl.data.manifest import read_manifest
from czsl.data.opening import open_dataset
from czsl.data.vocabulary import Vocabulary
from czsl.errors import CzslError
from czsl.models.base import Model
from czsl.restoring.loading import Trained, restore, runtime_for
from czsl.runs.folder import RunFolder
from czsl.runs.identity import Identity, digest_of, image_digests, unread_on_restoring
from czsl.runs.training_record import UNKNOWN_IMAGES, TrainingRecord
from czsl.runtime import Runtime
from czsl.training.claiming import check_folder, record_start
from czsl.training.epochs import Epochs
from czsl.training.initialising import EarlierRun, copy_in
from czsl.training.interruption import resumable
from czsl.training.precompute import cached_splits
from czsl.training.resuming import last_checkpoint, refuse_other_content, refuse_other_split
from czsl.training.tracking import Tracker

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    """Weights from elsewhere, in place of a model's own start."""

    label_width: int
    load: Callable[[Model], None]
    origin: Mapping[str, Any]  # for provenance.json


def fit(
    settings: RunSettings, resume: bool = False, given: Iterable[str] = (), start: Start | None = None
) -> RunFolder:
    """With `resume`, `settings.output_dir` is the run to continue. `given` are the keys that the user set."""
    if start and settings.init_from:
        raise CzslError("init_from would replace the weights that this run is to be made of. Remove it.")
    blueprint, runtime = Blueprint(settings), runtime_for(settings)
    refuse_unused_keys(settings, blueprint.idle_model_options(), given)
    build_transforms(settings.trainer.augment)  # so that a wrong one is refused before anything is loaded
    name = f"{settings.model_name}_{settings.dataset.name}"
    with distributed.process_group(runtime.device), ExitStack() as stack:

        def lock(folder: RunFolder) -> None:
            stack.enter_context(folder.locked())
            check_folder(folder, settings, resume)

        folder = RunFolder(settings.output_dir or new_output_dir(name, create=False))
        if settings.output_dir is not None:
            distributed.from_main(lambda: check_folder(folder, settings, resume))
        with distributed.main_first():
            dataset = open_dataset(settings.dataset, settings.cache_dir)
        refuse_inside_datasets(output_dir=folder.path)

        last = None
        if resume:
            stack.enter_context(resumable(folder.path, local_choices(settings)))
            distributed.from_main(lambda: lock(folder))
            last = distributed.from_main(lambda: last_checkpoint(folder, settings))
        with distributed.main_first():
            earlier = EarlierRun(settings, folder, resume) if settings.init_from and not last else None
            before = last or (earlier.checkpoint if earlier else None)
            trained_on = TrainingRecord.of(dataset, before.trained_on if before else None)
            if earlier and not trained_on.is_complete and not _extends(dataset, earlier.checkpoint.split_fingerprint):
                log.warning(UNKNOWN_IMAGES, settings.init_from)
            dataset = trained_on.held_out(dataset, dataset.vocabulary)
            if last:
                refuse_other_split(dataset, last, folder)
                trained, origin = restore(last, settings, runtime), dict[str, Any]()
            else:
                trained, origin = _new(blueprint, dataset.vocabulary, runtime, start, earlier)
            unread = unread_on_restoring(settings, last.config) if last else ()
            identity = Identity.of(settings, image_digests(dataset), trained.model.backbone, unread)
            if last:
                refuse_other_content(identity, last, folder)
                identity = last.identity | identity
        origin["knows_training_images"] = trained_on.is_complete
        epochs = Epochs(trained, dataset, identity, trained_on)
        epochs.evaluator.feeder.expect(cached_splits(settings, dataset).values())
        if not resume:  # only now, so that a run that could not start leaves nothing behind
            folder = RunFolder(settings.output_dir or distributed.from_main(lambda: new_output_dir(name)))
            trained = replace(trained, settings=settings.model_copy(update={"output_dir": folder.path}))
            distributed.from_main(lambda: lock(folder))

        run_id = distributed.from_main(lambda: record_start(folder, trained, dataset, identity, last, origin))
        if earlier is not None:
            distributed.from_main(lambda: earlier.keep_in(folder))
        if not resume:
            stack.enter_context(resumable(folder.path, local_choices(settings)))
        log.info("%s %s on %s in %s", "Resuming" if resume else "Training", name, runtime.device, folder.path)
        tracker = Tracker()
        stack.push(lambda error_type, *_: tracker.finish(failed=error_type is not None))
        if distributed.is_main():
            tracker.start(trained.settings, folder.path, run_id)
        epochs.run(folder, last, tracker.log_epoch)
        if settings.init_from:
            distributed.from_main(lambda: copy_in(folder).unlink(missing_ok=True))
        tracker.log_results(epochs.test_best(folder))
    return folder


def _new(
    blueprint: Blueprint, vocabulary: Vocabulary, runtime: Runtime, start: Start | None, earlier: EarlierRun | None
) -> tuple[Trained, dict[str, Any]]:
    """With what provenance.json records of where its weights come from."""
    seed = blueprint.settings.seed
    if earlier:
        # With the earlier run's seed, a new name would draw the very vector that the name in its row drew then.
        seed = int(digest_of([seed, vocabulary.attributes, vocabulary.objects]), 16)
    torch.manual_seed(seed)
    if start is None:
        model, feasibility = blueprint.build_new(vocabulary)
        origin = earlier.initialise(model, blueprint) if earlier else {}
    else:
        model, origin = blueprint.build_blank(vocabulary, start.label_width), dict(start.origin)
        feasibility = blueprint.feasibility(vocabulary, model.backbone)
        start.load(model)
    return Trained(blueprint.settings, model.to(runtime.device), feasibility, runtime), origin


def _extends(dataset: Dataset, fingerprint: str) -> bool:
    """Whether it has that split, or has kept it."""
    return fingerprint in (dataset.fingerprint(), read_manifest(dataset.root).kept_fingerprint)
