"""czsl evaluate checkpoint=RUN_DIR_OR_FILE, or scores=FILE.npz"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from czsl.cli.console import format_metrics, format_results
from czsl.cli.launch import command_output, run_command, sweep_job_dir
from czsl.cli.overrides import typed_keys
from czsl.config.compose import given_values
from czsl.config.migrations import evaluation_changes
from czsl.config.schema import MachineSettings, RunSettings
from czsl.config.validation import Count, UserPath, parse
from czsl.evaluation.score_files import evaluate_score_file
from czsl.runs.folder import EVALUATION_FILES, RunFolder, checkpoint_file
from czsl.utils.errors import CzslError, first_few
from czsl.utils.files import write_json
from czsl.utils.output import printable, show


class EvaluateSettings(MachineSettings):
    """The keys of `configs/evaluate.yaml`."""

    checkpoint: UserPath | None
    scores: UserPath | None
    save_scores: bool
    topk: Count | None


def evaluate_from_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Evaluates a checkpoint or a score file, and returns the content of results.json."""
    stored = {key for key in config if key in RunSettings.model_fields and key not in EvaluateSettings.model_fields}
    stored.add("precision")  # null keeps the checkpoint's
    settings = parse(EvaluateSettings, {key: value for key, value in config.items() if key not in stored})
    changes = evaluation_changes(given_values({key: value for key, value in config.items() if key in stored}))
    if (settings.checkpoint is None) == (settings.scores is None):
        raise CzslError("Give either checkpoint=RUN_DIR_OR_FILE or scores=FILE.npz.")
    output_dir = sweep_job_dir() or settings.output_dir
    if output_dir is not None and RunFolder(output_dir).is_training_run:
        raise CzslError(f"{output_dir} holds a training run, whose results would be lost. Choose another output_dir.")
    if settings.scores is not None:
        machine = [key for key in typed_keys() if key in MachineSettings.model_fields and key != "output_dir"]
        if unused := list(dict.fromkeys([*changes, *machine, *["save_scores"] * settings.save_scores])):
            raise CzslError(f"{', '.join(unused)} applies to checkpoint=, not to scores=. Remove it.")
        return _evaluate_scores(settings.scores, settings.topk or 1, output_dir)

    assert settings.checkpoint is not None
    output_dir = command_output("evaluate", output_dir, EVALUATION_FILES).path
    checkpoint = checkpoint_file(settings.checkpoint)

    from czsl.inference.evaluation import evaluate_checkpoint  # here, so that no mistake above waits for torch
    from czsl.utils import distributed

    changes |= {key: getattr(settings, key) for key in MachineSettings.model_fields if key not in stored}
    changes |= {"output_dir": output_dir} | ({"topk": settings.topk} if settings.topk else {})
    folder = evaluate_checkpoint(checkpoint, changes, settings.save_scores)
    results = distributed.from_main(folder.results)
    if distributed.is_main():
        print(format_results(results))
        for kind, names in results["test"]["closed"].get("new_names", {}).items():
            if names:
                show(f"New {kind}s, not in training: {printable(first_few(names, 20))}")
        print(f"Saved in {folder.path}")
    return results


def _evaluate_scores(path: Path, topk: int, output_dir: Path | None) -> dict[str, Any]:
    if output_dir is not None and (output_dir / "provenance.json").exists():
        raise CzslError(f"{output_dir} holds a checkpoint's results, which would be lost. Choose another output_dir.")
    output = command_output("evaluate", output_dir, ["results.json"])
    metrics = evaluate_score_file(path, topk)
    with output.writing() as staging:
        write_json(staging / "results.json", metrics)
    print(f"{format_metrics({f'top-{topk}': metrics})}\nSaved in {output.path / 'results.json'}")
    return metrics


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs `czsl evaluate` with `arguments`, by default those of the command line."""
    run_command("evaluate", evaluate_from_config, arguments)


if __name__ == "__main__":
    main()
