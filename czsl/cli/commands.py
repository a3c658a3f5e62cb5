"""Starts a command through Hydra. An entry point imports all that it needs of the command line from here."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import hydra
from hydra._internal.utils import get_args_parser
from omegaconf import DictConfig

from czsl.cli.console import restart_in_utf8, start_logging
from czsl.cli.failures import plain_errors
from czsl.cli.launchers import checked_launch
from czsl.cli.overrides import as_changes, quote_if_needed, typed_keys
from czsl.cli.setting_types import PARTS, SettingTypes
from czsl.cli.sweeps import left_to_the_jobs, sweep_job, sweep_job_dir, sweep_name
from czsl.config.composition import CONFIG_DIR, resolve, with_overlays
from czsl.errors import CzslError

__all__ = [
    "as_changes",
    "plain_errors",
    "quote_if_needed",
    "restart_in_utf8",
    "run_command",
    "start_logging",
    "sweep_job_dir",
    "sweep_name",
    "typed_keys",
]


def run_command(name: str, task: Callable[[dict[str, Any]], Any], arguments: Sequence[str] | None = None) -> None:
    """Calls `task` with the resolved `configs/<name>.yaml`, once per job."""

    @wraps(task)
    def job(config: DictConfig) -> Any:
        start_logging()  # again here, as a launcher runs the job in a new process
        # Errors are caught in here, or Hydra would print a line of its own first.
        with plain_errors() if sweep_job_dir() is None else sweep_job():
            return task(resolve(config, typed_keys()))

    if _is_the_program():
        restart_in_utf8()
    start_logging()
    arguments = sys.argv[1:] if arguments is None else arguments
    sys.argv = [f"czsl.{name}", *arguments]
    options = get_args_parser().parse_intermixed_args()
    given = {key.lstrip("+"): value for key, _, value in (text.partition("=") for text in options.overrides)}
    sweeping = options.multirun or given.get("hydra.mode") == "MULTIRUN"
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise errors instead of printing them
    with plain_errors():
        _refuse_empty_groups(given)
        types = _setting_types(name, options, given)
        overrides = [quote_if_needed(text, sweeping, types) for text in options.overrides]
        overrides = left_to_the_jobs(overrides) if sweeping else overrides
        sys.argv[1:] = [*overrides, *(argument for argument in arguments if argument not in options.overrides)]
        with checked_launch(arguments, sweeping), with_overlays():
            hydra.main(config_path=str(CONFIG_DIR), config_name=name, version_base="1.3")(job)()


def _is_the_program() -> bool:
    """False where another program calls a command's `main`, as that one must not be started twice."""
    spec = getattr(sys.modules["__main__"], "__spec__", None)
    return spec is not None and spec.parent == "czsl"


def _setting_types(command: str, options: Namespace, given: Mapping[str, str]) -> SettingTypes:
    targets = [(part, given[f"{part}._target_"]) for part in PARTS if f"{part}._target_" in given]
    return SettingTypes([command], Path(options.config_dir).absolute() if options.config_dir else None, targets)


def _refuse_empty_groups(given: Mapping[str, str]) -> None:
    for part in PARTS:
        if given.get(part) == "null":
            choices = sorted(path.stem for path in (CONFIG_DIR / part).glob("*.yaml"))
            raise CzslError(f"{part} cannot be null. Choose from: {', '.join(choices)}.")
