"""python -m czsl.evaluate checkpoint=RUN_DIR_OR_FILE, or scores=FILE.npz"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from czsl.cli import run_command, sweep_job_dir
from czsl.config.composition import given_values, new_output_dir
from czsl.config.schema import MachineSettings
from czsl.config.validation import Count, UserPath, parse
from czsl.errors import CzslError
from czsl.evaluation.results import format_metrics
from czsl.evaluation.score_file import evaluate_score_file
from czsl.files import write_json
from czsl.runs.folder import RunFolder

STORED_SECTIONS = ("dataset", "backbone", "labels", "model", "feasibility")


class EvaluateSettings(MachineSettings):
    checkpoint: UserPath | None
    scores: UserPath | None
    topk: Count | None


def evaluate_from_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the content of results.json."""
    settings = parse(EvaluateSettings, {key: value for key, value in config.items() if key not in STORED_SECTIONS})
    changes = given_values({section: config[section] for section in STORED_SECTIONS})
    if (settings.checkpoint is None) == (settings.scores is None):
        raise CzslError("Give either checkpoint=RUN_DIR_OR_FILE or scores=FILE.npz.")
    output_dir = sweep_job_dir() or settings.output_dir
    if output_dir is not None and RunFolder(output_dir).is_training_run:
        raise CzslError(f"{output_dir} holds a training run, whose results would be lost. Choose another output_dir.")
    if settings.scores is not None:
        if changes:
            raise CzslError(f"{', '.join(changes)} applies to checkpoint=, not to scores=. Remove it.")
        return _evaluate_scores(settings.scores, settings.topk or 1, output_dir)

    from czsl.runs.evaluating import evaluate_checkpoint  # here, so that scores= needs no torch

    assert settings.checkpoint is not None
    changes |= {key: getattr(settings, key) for key in MachineSettings.model_fields} | {"output_dir": output_dir}
    return evaluate_checkpoint(settings.checkpoint, changes | ({"topk": settings.topk} if settings.topk else {}))


def _evaluate_scores(path: Path, topk: int, output_dir: Path | None) -> dict[str, Any]:
    metrics = evaluate_score_file(path, topk)
    results = (output_dir or new_output_dir("evaluate")) / "results.json"
    write_json(results, metrics)
    print(f"{format_metrics({f'top-{topk}': metrics})}\nSaved in {results}")
    return metrics


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("evaluate", evaluate_from_config, arguments)


if __name__ == "__main__":
    main()
