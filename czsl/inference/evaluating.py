"""Evaluates a stored checkpoint as its training run did, on that run's dataset or on another."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from czsl import distributed
from czsl.config.composition import new_output_dir
from czsl.data.layout import refuse_inside_datasets
from czsl.data.vocabulary import WORLDS
from czsl.evaluation.exporting import split_embeddings, split_scores
from czsl.evaluation.final_scores import FinalScores
from czsl.files import file_sha256
from czsl.restoring.loading import open_run
from czsl.restoring.transferring import evaluator_on
from czsl.runs.folder import RunFolder
from czsl.runs.provenance import describe_run


def evaluate_checkpoint(path: Path, changes: Mapping[str, Any], save_scores: bool = False) -> RunFolder:
    """Reads no training image. Returns the folder with the results."""
    run = open_run(path, changes)
    settings = run.settings
    with distributed.process_group(run.runtime.device):
        with distributed.main_first():
            dataset = run.dataset(checked_splits=("val", "test"))
            refuse_inside_datasets(output_dir=settings.output_dir or new_output_dir("evaluate", create=False))
            trained, evaluator = evaluator_on(run, dataset)
            scores = FinalScores(evaluator, run.checkpoint.epoch)
        scores.add(WORLDS)
        folder = RunFolder(settings.output_dir or distributed.from_main(lambda: new_output_dir("evaluate")))
        if distributed.is_main() and folder.is_finished:  # an earlier evaluation's would pass for this one's
            for split in scores.results:
                for name in f"embeddings_{split}", *(f"scores_{split}_{world}" for world in WORLDS):
                    (folder.path / f"{name}.npz").unlink(missing_ok=True)
        if save_scores:
            _save_scores(scores, folder)

        def write() -> None:
            origin = {"checkpoint": str(run.file), "checkpoint_sha256": file_sha256(run.file)}
            config = trained.settings.to_dict() | {"output_dir": str(folder.path)}
            folder.write_config(
                config, origin | describe_run(trained.settings, trained.model, dataset, trained.runtime)
            )
            folder.write_results(scores.results, scores.test_predictions)

        distributed.from_main(write)
    return folder


def _save_scores(scores: FinalScores, folder: RunFolder) -> None:
    def save(name: str, arrays: Mapping[str, Any]) -> None:
        distributed.from_main(lambda: folder.write_arrays(name, arrays))

    for split in scores.results:
        save(f"embeddings_{split}.npz", split_embeddings(scores.evaluator, split))
        for world, calibration in scores.calibration.items():
            save(f"scores_{split}_{world}.npz", split_scores(scores.evaluator, split, world, calibration))
