"""What every command shares: Hydra start-up, logging, and errors without a traceback."""

import logging
import multiprocessing
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from czsl.cli.launchers import checked_launch
from czsl.config.composition import CONFIG_DIR, resolve
from czsl.errors import CzslError, brief, did_you_mean

log = logging.getLogger(__name__)

PATH_KEYS = ("checkpoint", "scores", "resume", "runs", "images", "image", "source", "dataset.root", "output_dir")
LESS_MEMORY = (
    "Lower trainer.batch_size and raise trainer.accumulate to match. With CLIP, also lower labels.chunk_size, or set "
    "backbone.gradient_checkpointing=true."
)


def run_command(name: str, task: Callable[[dict[str, Any]], Any], arguments: Sequence[str] | None = None) -> None:
    """Calls `task` with the resolved `configs/<name>.yaml`, once per job."""

    @wraps(task)
    def job(config: DictConfig) -> Any:
        start_logging()  # again here, as a launcher runs the job in a new process
        if sweep_job_dir() is None:
            with plain_errors():  # here, or Hydra would print a line of its own first
                return task(resolve(config))
        if multiprocessing.get_start_method(allow_none=True) == "loky":  # joblib's, which cannot start loader workers
            multiprocessing.set_start_method(None, force=True)
        with _sweep_messages():
            return task(resolve(config))

    start_logging()
    arguments = sys.argv[1:] if arguments is None else arguments
    sweeping = not {"-m", "--multirun"}.isdisjoint(arguments)
    sys.argv = [f"czsl.{name}", *(quote_if_needed(argument, sweeping) for argument in arguments)]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise errors instead of printing them
    with plain_errors(), checked_launch(arguments, sweeping):
        _refuse_empty_groups(arguments)
        hydra.main(config_path=str(CONFIG_DIR), config_name=name, version_base="1.3")(job)()


@contextmanager
def plain_errors() -> Iterator[None]:
    """Ends the program on a user's mistake or an interruption, with a message and no traceback."""
    try:
        yield
    except (CzslError, HydraException, OmegaConfBaseException, OSError) as error:
        if os.environ.get("CZSL_TRACEBACK"):
            raise
        sys.exit(f"Error: {_explain(error)}")
    except RuntimeError as error:
        if type(error).__name__ != "OutOfMemoryError" or os.environ.get("CZSL_TRACEBACK"):  # by name: no torch here
            raise
        sys.exit(f"Error: {str(error).partition(' GPU ')[0]}\n{LESS_MEMORY}")
    except KeyboardInterrupt as interrupt:
        if _is_first_rank():
            print(f"Interrupted. {interrupt}".strip(), file=sys.stderr)
        sys.exit(130)


def _refuse_empty_groups(arguments: Sequence[str]) -> None:
    for key, _, value in (argument.partition("=") for argument in arguments):
        if value == "null" and key in ("model", "backbone", "labels"):
            choices = sorted(path.stem for path in (CONFIG_DIR / key).glob("*.yaml"))
            raise CzslError(f"{key} cannot be null. Choose from: {', '.join(choices)}.")


def sweep_job_dir() -> Path | None:
    """The folder that Hydra gave this job, if it is one of a sweep."""
    if HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN:
        return Path(HydraConfig.get().runtime.output_dir)
    return None


def sweep_name() -> str:
    return Path(HydraConfig.get().sweep.dir).absolute().name


def typed_keys() -> list[str]:
    """The dotted keys that the user set on this job's command line, without + or ~. Empty outside Hydra."""
    if not HydraConfig.initialized():
        return []
    overrides = OverridesParser.create().parse_overrides(list(HydraConfig.get().overrides.task))
    return [override.key_or_group for override in overrides]


@contextmanager
def _sweep_messages() -> Iterator[None]:
    try:
        yield
    except CzslError as error:  # Hydra runs the other jobs, and only then raises the first failure
        log.warning("Job %s failed: %s", HydraConfig.get().job.num, error)
        raise
    except KeyboardInterrupt:
        folder = shlex.quote(f"output_dir={Path(HydraConfig.get().sweep.dir).absolute()}")
        raise KeyboardInterrupt(f"To continue the sweep, run the same command with {folder}") from None


def as_changes(overrides: Sequence[str]) -> dict[str, Any]:
    """Overrides as dotted keys and values, for a command that applies them to a stored config."""
    changes = {}
    for override in OverridesParser.create().parse_overrides([quote_if_needed(text, False) for text in overrides]):
        key = override.key_or_group
        if (CONFIG_DIR / key).is_dir() or override.is_sweep_override() or override.is_delete():
            raise CzslError(f"Cannot apply {override.input_line} to a run that has its own config. Remove it.")
        changes[key] = override.value()
    return changes


def quote_if_needed(argument: str, sweeping: bool) -> str:
    """Lets paths and names hold commas, brackets and any script, all of which Hydra's grammar wants quoted."""
    key, equals, value = argument.partition("=")
    if argument.startswith("-") or not equals:
        return argument
    try:
        (override,) = OverridesParser.create().parse_overrides([argument])
        if override.is_sweep_override():
            misread = not sweeping and os.path.exists(value)
        else:  # a folder called 2024.10 is no number, and one called [old] no list
            parsed = override.value()
            is_list = isinstance(parsed, list)
            misread = key in PATH_KEYS and (type(parsed) in (int, float) or (is_list and os.path.exists(value)))
        if not misread:
            return argument
    except HydraException:
        pass
    escaped = re.sub(r"(\\*)('|$)", lambda match: match[1] * 2 + ("\\'" if match[2] else ""), value)
    return f"{key}='{escaped}'"


def _explain(error: Exception) -> str:
    if isinstance(error, MissingConfigException) and error.options:
        group, _, choice = str(error.missing_cfg_file).rpartition("/")
        hint = did_you_mean(choice, error.options) or f" Choose from: {', '.join(error.options)}."
        return f"There is no {group} called '{choice}'.{hint}"
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} has no value. Add {error.full_key}=... to the command."
    cause = error.__cause__
    if isinstance(cause, OmegaConfBaseException) and "is not in struct" in str(cause):
        siblings = map(str, cause.parent_node) if cause.parent_node is not None else ()
        hint = did_you_mean(str(cause.key), siblings) or " Add --help to the command to list the keys."
        return f"{cause.full_key} is not a known key.{hint}"
    return brief(error) if isinstance(error, OmegaConfBaseException) else str(error).strip()


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr)


def _is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def start_logging() -> None:
    for name in ("czsl", "hydra"):
        logger = logging.getLogger(name)
        logger.handlers = [_Console()]
        logger.propagate = False
        logger.setLevel(logging.INFO if _is_first_rank() else logging.ERROR)
