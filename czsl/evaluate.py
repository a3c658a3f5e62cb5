"""czsl evaluate checkpoint=RUN_DIR_OR_FILE, or scores=FILE.npz"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import Field

from czsl.cli.console import format_metrics, format_results
from czsl.cli.launch import command_output, run_command, sweep_job_dir
from czsl.cli.overrides import typed_keys
from czsl.config.composition import given_values
from czsl.config.migrations import evaluation_changes
from czsl.config.schema import Adaptation, AdaptationSettings, DatasetSettings, MachineSettings, RunSettings
from czsl.config.validation import Count, OneOrMore, RunPath, UserPath, parse
from czsl.data.layout import read_layout
from czsl.evaluation.score_files import evaluate_score_file
from czsl.evaluation.score_rows import dataset_name, score_row
from czsl.inference.arguments import refuse_unused
from czsl.runs.folder import EVALUATION_FILES, RESULT_FILES, RunFolder, checkpoint_file
from czsl.utils.errors import CzslError, first_few
from czsl.utils.files import file_sha256, write_json
from czsl.utils.output import printable, show


class EvaluateSettings(MachineSettings):
    """The keys of `configs/evaluate.yaml`."""

    checkpoint: RunPath | None
    scores: Annotated[list[UserPath], OneOrMore, Field(min_length=1)] | None
    name: str | None = None
    save_scores: bool
    topk: Count | None
    adapt: Adaptation | None
    adaptation: AdaptationSettings


def evaluate_from_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Evaluates a checkpoint or a score file, and returns the content of results.json."""
    stored = {key for key in config if key in RunSettings.model_fields and key not in EvaluateSettings.model_fields}
    stored.add("precision")  # null keeps the checkpoint's
    settings = parse(EvaluateSettings, {key: value for key, value in config.items() if key not in stored})
    changes = evaluation_changes(given_values({key: value for key, value in config.items() if key in stored}))
    if (settings.checkpoint is None) == (settings.scores is None):
        raise CzslError("Give either checkpoint=RUN_DIR_OR_FILE or scores=FILE.npz.")
    for method in get_args(Adaptation):
        if method != settings.adapt:
            keys = [f"adaptation.{key}" for key in settings.adaptation.used_by(method)]
            refuse_unused(typed_keys(), keys, f"adapt={method} is not given")
    output_dir = sweep_job_dir() or settings.output_dir
    if output_dir is not None and RunFolder(output_dir).is_training_run:
        raise CzslError(f"{output_dir} holds a training run, whose results would be lost. Choose another output_dir.")
    if settings.scores is not None:
        root = changes.pop("dataset.root", None)
        machine = [key for key in typed_keys() if key in MachineSettings.model_fields and key != "output_dir"]
        switches = [key for key in ("save_scores", "adapt") if getattr(settings, key)]
        if unused := list(dict.fromkeys([*changes, *machine, *switches])):
            raise CzslError(f"{', '.join(unused)} applies to checkpoint=, not to scores=. Remove it.")
        if root is None and settings.name is None and len(settings.scores) == 1:
            return _evaluate_scores(settings.scores[0], settings.topk or 1, output_dir)
        if root is None or not (settings.name or "").strip():
            raise CzslError('Scores become a row of a report only with both dataset.root=DIR and name="Their method".')
        return _write_score_rows(settings, parse(DatasetSettings, {"name": "custom", "root": root}), output_dir)
    if settings.name is not None:
        raise CzslError("name applies to scores=. To name a checkpoint's row, give czsl report a layout=.")

    assert settings.checkpoint is not None
    output_dir = command_output("evaluate", output_dir, EVALUATION_FILES).path
    checkpoint = checkpoint_file(settings.checkpoint)

    from czsl.inference.evaluation import evaluate_checkpoint  # here, so that no mistake above waits for torch
    from czsl.utils import distributed

    changes |= {key: getattr(settings, key) for key in MachineSettings.model_fields if key not in stored}
    changes |= {"output_dir": output_dir} | ({"topk": settings.topk} if settings.topk else {})
    folder = evaluate_checkpoint(
        checkpoint, changes, settings.save_scores, (settings.adapt, settings.adaptation) if settings.adapt else None
    )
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


def _write_score_rows(settings: EvaluateSettings, place: DatasetSettings, output_dir: Path | None) -> dict[str, Any]:
    """One file's results go into the folder itself, and those of several into a numbered folder each."""
    files = settings.scores or []
    topk = settings.topk or 1
    output = command_output("evaluate", output_dir, [*EVALUATION_FILES, *(f"[0-9]*/{name}" for name in RESULT_FILES)])
    dataset = read_layout(place)
    config = {"name": settings.name, "dataset": {"name": dataset_name(dataset), "root": str(place.root)}, "topk": topk}
    with output.writing() as staging:
        for number, file in enumerate(files):
            results, predictions = score_row(file, dataset, topk)
            folder = RunFolder(staging / str(number) if len(files) > 1 else staging)
            provenance = {"scores_sha256": file_sha256(file), "split_fingerprint": dataset.fingerprint()}
            folder.write_config(config | {"scores": str(file)}, provenance)
            folder.write_results(results, predictions)
            show(f"{printable(str(file))}\n{format_results(results)}")
    show(f"Saved in {printable(str(output.path))}")
    return results


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs `czsl evaluate` with `arguments`, by default those of the command line."""
    run_command("evaluate", evaluate_from_config, arguments)


if __name__ == "__main__":
    main()
