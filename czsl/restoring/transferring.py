"""Evaluating a trained model on a dataset whose names or pairs are not those that it was trained with."""

import logging
from contextlib import suppress
from dataclasses import replace

import numpy as np

from czsl.config.composition import with_changes
from czsl.config.schema import RunSettings
from czsl.data.dataset import Dataset
from czsl.errors import CzslError, first_few
from czsl.evaluation.evaluator import Evaluator
from czsl.evaluation.translation import Translation
from czsl.output import printable
from czsl.restoring.carrying import new_names
from czsl.restoring.loading import StoredRun, Trained, require_vocabulary
from czsl.restoring.widening import places_of, with_pairs
from czsl.runs.folder import RunFolder

log = logging.getLogger(__name__)


def evaluator_on(run: StoredRun, dataset: Dataset) -> tuple[Trained, Evaluator]:
    """The candidates are always the dataset's. The seen pairs are always those that the model was trained on."""
    own, other = run.checkpoint.vocabulary, dataset.vocabulary
    # Training images are not checked here, so a run that skipped some has another fingerprint.
    if dataset.fingerprint() != run.checkpoint.split_fingerprint and not run.settings.dataset.skip_bad_images:
        log.warning(
            "%s has other images, labels or splits than the checkpoint was trained on. "
            "If a training image is now in val or test, the results are too high.",
            dataset.root,
        )
    if own.to_dict() == other.to_dict():
        return run.trained, run.trained.evaluator(dataset)
    if "dataset.root" not in run.changes:  # the run's own dataset has changed, and nobody asked for another
        require_vocabulary(dataset, own)

    pairs = other.candidates("closed", "val", "test")
    vocabulary = with_pairs(own, [(other.attributes[a], other.objects[o]) for a, o in pairs.tolist()])
    trained = replace(run.widened(vocabulary), settings=_renamed(run.settings, dataset))
    counts = np.zeros(vocabulary.shape, dtype=np.int64)
    counts[: own.shape[0], : own.shape[1]] = _train_images(run)
    places = places_of(other.attributes, vocabulary.attributes), places_of(other.objects, vocabulary.objects)
    translation = Translation(*places, counts, new_names(other, own))

    seen = int(translation.grid(vocabulary.seen)[tuple(pairs.T)].sum())
    log.warning(
        f"{dataset.root} has another vocabulary than the model was trained with. Of its {len(pairs):,} pairs, the "
        f"{seen:,} that the model was trained on count as seen, whichever split lists them."
    )
    for kind, names in translation.new_names.items():
        if names:
            log.warning(
                "New %ss, which the model knows by their words alone: %s.", kind, printable(first_few(names, 20))
            )
    return trained, trained.evaluator(dataset, translation)


def _renamed(settings: RunSettings, dataset: Dataset) -> RunSettings:
    """So that no report takes these results for those of the run's own benchmark."""
    changes = {"dataset.name": f"{settings.dataset.name}_to_{dataset.root.name}", "dataset.published": None}
    return RunSettings.of(with_changes(settings.to_dict(), changes))


def _train_images(run: StoredRun) -> np.ndarray:
    """[A, O]. Only the run's folder has the counts, so a lone checkpoint gives 1 for each training pair."""
    seen = run.checkpoint.vocabulary.seen
    with suppress(CzslError, KeyError):
        counts = RunFolder(run.folder).test_predictions()["train_images"]
        if np.array_equal(counts > 0, seen):
            return counts
    return seen
