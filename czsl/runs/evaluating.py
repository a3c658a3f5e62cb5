"""Evaluates a stored checkpoint as its training run did."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from czsl import distributed
from czsl.cli.tables import format_results
from czsl.config.composition import new_output_dir
from czsl.data.opening import open_dataset
from czsl.evaluation.evaluator import Evaluator
from czsl.files import file_sha256, refuse_inside
from czsl.runs.checkpoint import checkpoint_file
from czsl.runs.final_scores import FinalScores
from czsl.runs.folder import RunFolder
from czsl.runs.loading import open_checkpoint, require_vocabulary, restore
from czsl.runs.provenance import describe_run
from czsl.runtime import Runtime

log = logging.getLogger(__name__)


def evaluate_checkpoint(path: Path, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Reads no training image. Returns the content of results.json."""
    checkpoint, settings = open_checkpoint(path, changes)
    origin = {"checkpoint": str(checkpoint_file(path)), "checkpoint_sha256": file_sha256(checkpoint_file(path))}
    runtime = Runtime.choose(settings.device, settings.precision, settings.workers)
    with distributed.process_group(runtime.device):
        with distributed.main_first():
            dataset = open_dataset(settings.dataset, settings.cache_dir, checked_splits=("val", "test"))
            require_vocabulary(dataset, checkpoint.vocabulary)
            # Training images are not checked here, so a run that skipped some has another fingerprint.
            if dataset.fingerprint() != checkpoint.split_fingerprint and not settings.dataset.skip_bad_images:
                log.warning(
                    "%s has other images, labels or splits than the checkpoint was trained on. "
                    "If a training image is now in val or test, the results are too high.",
                    dataset.root,
                )
            refuse_inside(dataset.root, output_dir=settings.output_dir or new_output_dir("evaluate", create=False))
            trained = restore(checkpoint, settings, runtime)
        evaluator = Evaluator(trained.model, trained.feeder(), trained.feasibility, settings.topk)
        scores = FinalScores(evaluator, dataset, checkpoint.epoch)
        if distributed.is_main():
            folder = RunFolder(settings.output_dir or new_output_dir("evaluate"))
            provenance = origin | describe_run(settings, dataset, runtime)
            folder.write_config(settings.to_dict() | {"output_dir": str(folder.path)}, provenance)
            folder.write_results(scores.results, scores.test_predictions)
            print(f"{format_results(scores.results)}\nSaved in {folder.path}")
    return scores.results
