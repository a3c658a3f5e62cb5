"""python -m czsl.evaluate checkpoint=RUN_DIR_OR_FILE, or scores=FILE.npz"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from czsl.cli.commands import run_command, sweep_job_dir
from czsl.cli.tables import format_metrics
from czsl.config.composition import given_values, new_output_dir
from czsl.config.schema import MachineSettings
from czsl.config.validation import Count, UserPath, parse
from czsl.data.layout import refuse_inside_datasets
from czsl.errors import CzslError
from czsl.evaluation.score_file import evaluate_score_file
from czsl.files import write_json
from czsl.runs.folder import RunFolder

# The keys of a run that may change at evaluation. Most others would be recorded and have no effect.
CHANGEABLE_KEYS = (
    *("precision", "dataset.root", "dataset.skip_bad_images", "backbone.name", "labels.chunk_size"),
    *("model.fusion", "model.inference", "feasibility.vectors", "feasibility.threshold"),
    *("word_vectors.glove", "word_vectors.word2vec", "word_vectors.text_encoder"),
)


class EvaluateSettings(MachineSettings):
    checkpoint: UserPath | None
    scores: UserPath | None
    topk: Count | None


def evaluate_from_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the content of results.json."""
    stored = {key.partition(".")[0] for key in CHANGEABLE_KEYS}
    settings = parse(EvaluateSettings, {key: value for key, value in config.items() if key not in stored})
    changes = given_values({key: value for key, value in config.items() if key in stored})
    if fixed := [key for key in changes if key not in CHANGEABLE_KEYS]:
        raise CzslError(f"{', '.join(fixed)} cannot change at evaluation. These can: {', '.join(CHANGEABLE_KEYS)}.")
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
    if "feasibility.vectors" in changes:  # the run's threshold belongs to the run's vectors
        changes.setdefault("feasibility.threshold", None)
        if changes["feasibility.vectors"] == "none":
            changes["feasibility.vectors"] = None
    changes |= {key: getattr(settings, key) for key in MachineSettings.model_fields if key not in stored}
    changes["output_dir"] = output_dir
    return evaluate_checkpoint(settings.checkpoint, changes | ({"topk": settings.topk} if settings.topk else {}))


def _evaluate_scores(path: Path, topk: int, output_dir: Path | None) -> dict[str, Any]:
    refuse_inside_datasets(output_dir=output_dir or new_output_dir("evaluate", create=False))
    if output_dir is not None and (output_dir / "provenance.json").exists():
        raise CzslError(f"{output_dir} holds a checkpoint's results, which would be lost. Choose another output_dir.")
    metrics = evaluate_score_file(path, topk)
    results = (output_dir or new_output_dir("evaluate")) / "results.json"
    write_json(results, metrics)
    print(f"{format_metrics({f'top-{topk}': metrics})}\nSaved in {results}")
    return metrics


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("evaluate", evaluate_from_config, arguments)


if __name__ == "__main__":
    main()
