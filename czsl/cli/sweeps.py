"""What a job knows of the sweep that it belongs to."""

import logging
import multiprocessing
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from czsl.cli.failures import explain
from czsl.cli.grammar import unresolved

log = logging.getLogger(__name__)


def sweep_job_dir() -> Path | None:
    """The folder that Hydra gave this job, if it is one of a sweep."""
    if HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN:
        return Path(unresolved(HydraConfig.get().runtime)["output_dir"])
    return None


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
