"""Evaluating a stored run, on its own dataset or on one with other images, names or pairs."""

import logging
import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from czsl.config.composition import unique_output_dir, with_changes
from czsl.config.schema import Adaptation, AdaptationSettings, RunSettings
from czsl.data.dataset import Dataset
from czsl.data.vocabulary import WORLDS
from czsl.evaluation.adaptation import AdaptingEvaluator
from czsl.evaluation.evaluator import Evaluator, FinalScores, Translation
from czsl.evaluation.export import split_embeddings, split_scores
from czsl.evaluation.familiarity import Familiarity
from czsl.models.builder import ModelBuilder
from czsl.runs.folder import EVALUATION_FILES, RunFolder
from czsl.runs.identity import IMAGES, Identity, agree, differ, image_digests, unread_on_restoring
from czsl.runs.outputs import OutputFolder
from czsl.runs.provenance import describe_run
from czsl.runs.stored_run import LoadedModel, StoredRun, open_run, require_vocabulary
from czsl.runs.training_record import UNKNOWN_IMAGES
from czsl.runs.vocabulary_resize import new_names, places_of, with_pairs
from czsl.utils import distributed
from czsl.utils.errors import CzslError, first_few
from czsl.utils.files import file_sha256
from czsl.utils.output import printable

log = logging.getLogger(__name__)


class Evaluation(NamedTuple):
    """A stored run's model, loaded and ready to score its own dataset or another."""

    loaded: LoadedModel
    evaluator: Evaluator
    epoch: int
    provenance: dict[str, Any]
    familiarity: Familiarity | None

    @classmethod
    def load(cls, run: StoredRun) -> "Evaluation":
        """Opens the dataset, loads the model, and records which inputs have changed since training."""
        _refuse_unused_keys(run)
        checkpoint = run.read_training_record()
        recorded = checkpoint.identity
        dataset = run.open_dataset(checked_splits=("val", "test"))
        dataset = checkpoint.trained_on.held_out(dataset, checkpoint.vocabulary)
        loaded, evaluator = _evaluator_on(run, dataset)

        # Version 0.2 recorded one digest of all three splits, so only the training images can tell what has changed.
        reads_training = recorded.about(IMAGES).keys() == {IMAGES}
        images = image_digests(dataset, reads_training and all(map(os.path.isfile, dataset.splits["train"].files)))
        is_own = agree(images, recorded.about(IMAGES)) and evaluator.translation is None
        if not is_own and not differ(images, recorded.about(IMAGES)):
            is_own = dataset.fingerprint() == checkpoint.split_fingerprint
        if not is_own:
            log.warning(
                "The images have changed: %s has other images, labels or splits than the run was scored on. "
                "These results are not the run's own, and get a table of their own in a report.",
                dataset.root,
            )
            if not checkpoint.trained_on.is_complete:
                log.warning(UNKNOWN_IMAGES, run.file)

        unread = unread_on_restoring(run.settings, checkpoint.config) - run.find_changed_vectors()
        now = Identity.of(run.settings, images, loaded.model.backbone, unread)
        changed = list(dict.fromkeys([IMAGES] * (not is_own) + now.changed_since(recorded)))
        if files := [key for key in changed if key.startswith(("backbone.", "labels.", "model."))]:
            log.warning("The files of %s have changed since this run was trained.", first_few(files))
        training_images = None if is_own else recorded.input_digests.get(IMAGES, checkpoint.split_fingerprint)
        provenance = describe_run(loaded.settings, loaded.model, dataset, loaded.runtime)
        provenance |= asdict(recorded.evaluated_with(now, training_images))
        provenance |= {"changed_since_training": changed, "knows_training_images": checkpoint.trained_on.is_complete}
        provenance["comparability"] |= _unlike_a_whole_run(run)
        if is_own:  # training images are not checked here, so a run that skipped some has another fingerprint
            provenance["split_fingerprint"] = checkpoint.split_fingerprint
        return cls(loaded, evaluator, checkpoint.epoch, provenance, checkpoint.familiarity)

    def evaluate(self) -> FinalScores:
        """Calibrates on validation and scores the test split, in both worlds."""
        scores = FinalScores(self.evaluator, self.epoch, self.familiarity)
        scores.calibrate_and_test(WORLDS)
        if changed := self.provenance["changed_since_training"]:
            for split in "val", "test":
                for metrics in scores.results[split].values():
                    metrics["changed_since_training"] = changed
        return scores


def _unlike_a_whole_run(run: StoredRun) -> dict[str, Any]:
    """What keeps an evaluation out of the row of the finished runs with its settings."""
    found: dict[str, Any] = {}
    if run.checkpoint.trainer is not None:
        found["checkpoint"] = "last"
    elif "open" not in run.checkpoint.calibration:
        found["checkpoint"] = "unfinished"
    with suppress(CzslError, KeyError):
        found["started_with"] = RunFolder(run.folder).provenance()["comparability"]["started_with"]
    return found


def _refuse_unused_keys(run: StoredRun) -> None:
    """They would be recorded with results that they had no part in."""
    settings = run.settings
    needs = {f"model.{option}": need for option, need in ModelBuilder(settings).idle_model_options().items()}
    if settings.feasibility.vectors is None:
        needs["feasibility.measure"] = "feasibility.vectors"
    for source, _ in settings.word_vectors:
        if source not in settings.word_sources:
            needs[f"word_vectors.{source}"] = f"feasibility.vectors={source}"
    for key in run.changes:
        if key in needs:
            raise CzslError(f"{key} does nothing in this evaluation: it needs {needs[key]}. Remove it.")


def _refuse_unused_vectors(run: StoredRun) -> None:
    """For a dataset without new names."""
    if unused := sorted(run.find_changed_vectors() - {f"word_vectors.{run.settings.feasibility.vectors}"}):
        raise CzslError(
            f"{unused[0]} does nothing in this evaluation: the checkpoint holds its labels' trained vectors, and the "
            "dataset has no new name to look up. Remove it, or train a run with those vectors."
        )


def _evaluator_on(run: StoredRun, dataset: Dataset) -> tuple[LoadedModel, Evaluator]:
    """The candidates are always the dataset's. The seen pairs are always those that the model was trained on."""
    own = run.checkpoint.vocabulary
    other = dataset.vocabulary
    if not any(new_names(other, own).values()):
        _refuse_unused_vectors(run)
    if own.to_dict() == other.to_dict():
        loaded = run.load_model()
        return loaded, loaded.evaluator(dataset)
    if "dataset.root" not in run.changes:  # the run's own dataset has changed, and nobody asked for another
        require_vocabulary(dataset, own)

    pairs = other.candidates("closed", "val", "test")
    vocabulary = with_pairs(own, [(other.attributes[a], other.objects[o]) for a, o in pairs.tolist()])
    loaded = replace(run.load_resized_model(vocabulary), settings=_renamed(run.settings, dataset))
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
    return loaded, loaded.evaluator(dataset, translation)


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


def evaluate_checkpoint(
    path: Path,
    changes: Mapping[str, Any],
    save_scores: bool = False,
    adaptation: tuple[Adaptation, AdaptationSettings] | None = None,
) -> RunFolder:
    """Evaluates a run folder or a checkpoint file, and returns the folder with the results. Reads no training image.

    `changes` maps dotted keys to values that replace the stored ones. `save_scores` also writes scores and embeddings.
    """
    run = open_run(path, changes)
    with distributed.process_group(run.choose_runtime().device), ExitStack() as stack:
        with distributed.main_first():
            evaluation = Evaluation.load(run)
        if adaptation is not None:
            method, settings = adaptation
            evaluation = evaluation._replace(evaluator=AdaptingEvaluator.of(evaluation.evaluator, method, settings))
            evaluation.provenance["comparability"] |= {"adapt": method, "adaptation": settings.used_by(method)}
        scores = evaluation.evaluate()
        path = distributed.from_main(lambda: run.settings.output_dir or unique_output_dir("evaluate"))
        output = OutputFolder(path, "evaluate", EVALUATION_FILES)
        staging = RunFolder(distributed.from_main(lambda: stack.enter_context(output.writing())))
        if save_scores:
            _save_scores(scores, staging)

        def write() -> None:
            origin = {"checkpoint": str(run.file), "checkpoint_sha256": file_sha256(run.file)}
            config = evaluation.loaded.settings.to_dict() | {"output_dir": str(output.path)}
            costs = {"images_per_second": scores.images_per_second, "train_minutes": run.train_minutes()}
            staging.write_config(config, origin | evaluation.provenance | costs)
            staging.write_results(scores.results, scores.test_predictions)

        distributed.from_main(write)
        distributed.from_main(stack.close)
    return RunFolder(output.path)


def _save_scores(scores: FinalScores, folder: RunFolder) -> None:
    def save(name: str, arrays: Mapping[str, Any]) -> None:
        distributed.from_main(lambda: folder.write_arrays(name, arrays))

    for split in "val", "test":
        save(f"embeddings_{split}.npz", split_embeddings(scores.evaluator, split))
        for world, calibration in scores.calibration.items():
            save(f"scores_{split}_{world}.npz", split_scores(scores.evaluator, split, world, calibration))
