"""python -m czsl.train +experiment=NAME, or resume=RUN_DIR"""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from czsl.cli.commands import as_changes, run_command, sweep_job_dir, sweep_name
from czsl.config.composition import flatten, with_changes
from czsl.config.schema import RunSettings
from czsl.config.validation import Settings, UserPath, parse
from czsl.errors import CzslError, did_you_mean
from czsl.runs.folder import RunFolder


class _ResumeSettings(Settings):
    resume: UserPath


def train_from_config(config: Mapping[str, Any]) -> float:
    """Returns the validation metric that picked the epoch, for Hydra's optimising sweepers."""
    settings = RunSettings.of(config)
    if job_dir := sweep_job_dir():
        from czsl.training.sweeping import run_job

        return _objective(settings, run_job(settings, RunFolder(job_dir), sweep_name()))
    return _train(settings, resume=False)


def resume_run(path: Path, changes: Mapping[str, Any]) -> float:
    folder = RunFolder(path.parents[1] if path.is_file() and path.parent.name == "checkpoints" else path)
    if not folder.is_training_run:
        raise CzslError(f"There is no training run at {path}. Set resume= to the folder that holds its config.yaml.")
    if "output_dir" in changes:
        raise CzslError("A resumed run stays in its folder. Remove output_dir, or copy the folder and resume the copy.")
    stored = folder.config()
    for key in changes:
        if key.partition(".")[0] not in stored:
            hint = did_you_mean(key, flatten(stored)) or " Use the names in that file."
            raise CzslError(f"{key} is not a key of {folder.path / 'config.yaml'}.{hint}")
    return _train(RunSettings.of(with_changes(stored, {**changes, "output_dir": folder.path})), resume=True)


def _train(settings: RunSettings, resume: bool) -> float:
    from czsl.training.job import train  # here, so that --help starts without torch

    return _objective(settings, train(settings, resume))


def _objective(settings: RunSettings, results: Mapping[str, Any]) -> float:
    from czsl.training.run import selection_value

    return selection_value(results["val"][settings.trainer.select_world], settings.trainer.select_metric)


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if not any(argument.startswith("resume=") for argument in arguments):
        run_command("train", train_from_config, arguments)
        return
    # A resumed run takes its config from its folder, so the other overrides apply to that and not to Hydra's.
    overrides = [argument for argument in arguments if "=" in argument and not argument.startswith(("resume=", "-"))]
    run_command(
        "resume",
        lambda config: resume_run(parse(_ResumeSettings, config).resume, as_changes(overrides)),
        [argument for argument in arguments if argument not in overrides],
    )


if __name__ == "__main__":
    main()
