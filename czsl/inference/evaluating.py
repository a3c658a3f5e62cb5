"""Evaluates a stored checkpoint as its training run did, on that run's dataset or on another."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from czsl import distributed
from czsl.config.composition import new_output_dir
from czsl.data.layout import refuse_inside_datasets
from czsl.evaluation.exporting import split_embeddings, split_scores
from czsl.evaluation.final_scores import FinalScores
from czsl.files import file_sha256
from czsl.restoring.loading import open_run
from czsl.restoring.transferring import Evaluation
from czsl.runs.folder import RunFolder, evaluation_output


def evaluate_checkpoint(path: Path, changes: Mapping[str, Any], save_scores: bool = False) -> RunFolder:
    """Reads no training image. Returns the folder with the results."""
    run = open_run(path, changes)
    named = run.settings.output_dir
    with distributed.process_group(run.runtime.device), ExitStack() as stack:
        refuse_inside_datasets(output_dir=named or new_output_dir("evaluate", create=False))
        if named is not None:
            distributed.from_main(evaluation_output(named).check)
        with distributed.main_first():
            evaluation = Evaluation.of(run)
        scores = evaluation.scores()
        output = evaluation_output(named or distributed.from_main(lambda: new_output_dir("evaluate")))
        staging = RunFolder(distributed.from_main(lambda: stack.enter_context(output.writing())))
        if save_scores:
            _save_scores(scores, staging)

        def write() -> None:
            origin = {"checkpoint": str(run.file), "checkpoint_sha256": file_sha256(run.file)}
            config = evaluation.trained.settings.to_dict() | {"output_dir": str(output.path)}
            staging.write_config(config, origin | evaluation.provenance)
            staging.write_results(scores.results, scores.test_predictions)

        distributed.from_main(write)
        distributed.from_main(stack.close)
    return RunFolder(output.path)


def _save_scores(scores: FinalScores, folder: RunFolder) -> None:
    def save(name: str, arrays: Mapping[str, Any]) -> None:
        distributed.from_main(lambda: folder.write_arrays(name, arrays))

    for split in scores.results:
        save(f"embeddings_{split}.npz", split_embeddings(scores.evaluator, split))
        for world, calibration in scores.calibration.items():
            save(f"scores_{split}_{world}.npz", split_scores(scores.evaluator, split, world, calibration))
