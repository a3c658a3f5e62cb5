"""A sweep's overrides, and what a job knows of the sweep that it belongs to."""

import logging
import multiprocessing
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from czsl.cli.failures import explain
from czsl.cli.grammar import parsed, unresolved
from czsl.cli.setting_types import PARTS

log = logging.getLogger(__name__)


def left_to_the_jobs(overrides: Sequence[str]) -> list[str]:
    """Hydra first tries a sweep's fixed values on the default model, which may lack keys that all the swept ones have.
    So where a group is swept, such a value becomes a sweep of one."""
    split = [text.partition("=") for text in overrides]
    swept = {key for key, _, value in split if (reading := parsed(value)) and reading.is_sweep_override()}
    if not {key.lstrip("+") for key in swept} & {*PARTS, "experiment"}:
        return list(overrides)
    options = ("emd", *(f"{part}." for part in PARTS))
    return [
        f"{key}=choice({value})" if value and key not in swept and key.lstrip("+").startswith(options) else text
        for text, (key, _, value) in zip(overrides, split, strict=True)
    ]


def swept_keys(arguments: Sequence[str]) -> list[str]:
    """The keys and groups to which a command gives several values."""
    split = [text.partition("=") for text in arguments]
    return [key.lstrip("+") for key, _, value in split if (reading := parsed(value)) and reading.is_sweep_override()]


def sweep_job_dir() -> Path | None:
    """The folder that Hydra gave this job, if it is one of a sweep."""
    if HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN:
        return Path(unresolved(HydraConfig.get().runtime)["output_dir"])
    return None


def swept_by_config() -> list[str]:
    """The keys that a sweeper's own config varies."""
    return [key.lstrip("+") for key in HydraConfig.get().sweeper.get("params") or ()]


def sweep_name() -> str:
    return _sweep_dir().name


def _sweep_dir() -> Path:
    return Path(HydraConfig.get().sweep.dir).absolute()


@contextmanager
def sweep_job() -> Iterator[None]:
    if multiprocessing.get_start_method(allow_none=True) == "loky":  # joblib's, which cannot start loader workers
        multiprocessing.set_start_method(None, force=True)
    try:
        yield
    except Exception as error:  # Hydra runs the other jobs, and only then raises the first failure
        log.warning("Job %s failed: %s", HydraConfig.get().job.num, explain(error) or repr(error))
        raise
    except KeyboardInterrupt:
        folder = shlex.quote(f"output_dir={_sweep_dir()}")
        raise KeyboardInterrupt(f"To continue the sweep, run the same command with {folder}") from None
