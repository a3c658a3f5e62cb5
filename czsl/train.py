"""czsl train +experiment=NAME, or resume=RUN_DIR. The run itself is in `training/run.py`."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from czsl.cli.console import format_results
from czsl.cli.launch import (
    run_command,
    sweep_has_runs,
    sweep_job_dir,
    sweep_name,
    swept_by_config,
    swept_keys,
    typed_experiment,
)
from czsl.cli.overrides import as_changes, typed_keys
from czsl.config.migrations import settings_here
from czsl.config.schema import RunSettings
from czsl.config.validation import Settings, UserPath, parse
from czsl.data.layout import refuse_inside_datasets, require_dataset
from czsl.runs.folder import RunFolder, checkpoint_file, run_to_resume
from czsl.training.selection import objective


class _ResumeSettings(Settings):
    resume: UserPath


def train_from_config(config: Mapping[str, Any], swept: Sequence[str] = ()) -> float:
    """Trains a run, or a sweep's job, from a resolved `configs/train.yaml`. `swept` are the keys that the sweep varies.

    Returns the validation metric that picked the epoch, for Hydra's optimising sweepers.
    """
    settings = RunSettings.of({**config, "experiment_name": typed_experiment()})
    job_dir = sweep_job_dir()
    require_dataset(settings.dataset)
    if settings.output_dir:
        refuse_inside_datasets(output_dir=settings.output_dir)
    if settings.init_from and not (job_dir and sweep_has_runs()):  # a job that has begun no longer needs it
        checkpoint_file(settings.init_from, "init_from")

    # Imported here, so that a mistake in the arguments is refused before PyTorch loads.
    from czsl.training.run import fit
    from czsl.training.sweep import job_folder, run_job

    if job_dir:
        with job_folder(settings, job_dir, [*swept, *swept_by_config()], typed_keys()) as folder:
            return _shown(run_job(settings, folder, sweep_name(), typed_keys()), settings)
    return _shown(fit(settings, given=typed_keys()), settings)


def resume_run(path: Path, changes: Mapping[str, Any]) -> float:
    """Continues the run at `path` with the dotted keys of `changes`, and returns what `train_from_config` does."""
    require_dataset(settings_here(run_to_resume(path, changes).config(), changes).dataset)

    from czsl.training.resume import resumed_settings
    from czsl.training.run import fit

    settings = resumed_settings(path, changes)
    return _shown(fit(settings, resume=True, given=changes), settings)


def _shown(folder: RunFolder, settings: RunSettings) -> float:
    from czsl.utils import distributed

    results, history = distributed.from_main(lambda: (folder.results(), folder.history()))
    if distributed.is_main():
        title = f"{settings.name}, epoch {results['val']['closed']['epoch']}, in percent"
        print(f"\n{title}\n{format_results(results)}\nSaved in {folder.path}\n", flush=True)
    return objective(results, history, settings.trainer)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command. `arguments` stand in for the command line's."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if not any(argument.startswith("resume=") for argument in arguments):
        run_command("train", lambda config: train_from_config(config, swept_keys(arguments)), arguments)
        return
    # A resumed run takes its config from its folder, so the other overrides apply to that and not to Hydra's.
    overrides = [argument for argument in arguments if "=" in argument and not argument.startswith(("resume=", "-"))]
    run_command(
        "resume",
        lambda config: resume_run(parse(_ResumeSettings, {"resume": config["resume"]}).resume, as_changes(overrides)),
        [argument for argument in arguments if argument not in overrides],
    )


if __name__ == "__main__":
    main()
