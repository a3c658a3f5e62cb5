"""A command's terminal: log lines, errors without a traceback, and the table of results."""

import errno
import io
import logging
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from hydra.errors import HydraException, MissingConfigException
from omegaconf import errors as config_errors
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from czsl.evaluation.metrics import interval_of, named_metrics
from czsl.utils import torchrun
from czsl.utils.errors import CzslError, brief, did_you_mean
from czsl.utils.output import as_table

LESS_GPU_MEMORY = (
    "Lower trainer.batch_size and raise trainer.accumulate to match. With CLIP, also lower labels.chunk_size, or set "
    "backbone.gradient_checkpointing=true."
)
LESS_MAIN_MEMORY = (
    "Close other programs, or ask for a job with more memory. To need less, set cache_memory_gb=0 and workers=0; in "
    "training, lower trainer.batch_size and raise trainer.accumulate to match; with CLIP, lower labels.chunk_size."
)
ABOUT_INTERPOLATION = "${KEY} stands for the value of another key. Where the text itself holds ${, write \\${."

# PyTorch has no class for this failure, only these wordings of a RuntimeError.
_NO_MAIN_MEMORY = re.compile(r"DefaultCPUAllocator|std::bad_alloc|Cannot allocate memory")

COLUMNS = {
    "auc": "AUC",
    "hm": "HM",
    "seen": "Seen",
    "unseen": "Unseen",
    "attr_acc": "Attr",
    "obj_acc": "Obj",
    "exact_auc": "Exact AUC",
}


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr)


def start_logging() -> None:
    """Sends czsl's and Hydra's log lines to stderr. Under torchrun, all but the first process log only errors."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal lacks must not end a run
    for name in ("czsl", "hydra"):
        logger = logging.getLogger(name)
        logger.handlers = [_Console()]
        logger.propagate = False
        logger.setLevel(logging.INFO if torchrun.rank() == 0 else logging.ERROR)


@contextmanager
def logging_to(file: Path) -> Iterator[None]:
    """Adds czsl's log lines to the end of `file` too, each with its time."""
    file.parent.mkdir(parents=True, exist_ok=True)
    logger = logging.getLogger("czsl")
    with closing(logging.FileHandler(file, encoding="utf-8", errors="backslashreplace")) as handler:
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        logger.addHandler(handler)
        try:
            yield
        finally:
            logger.removeHandler(handler)


def restart_in_utf8() -> None:
    """In an ASCII locale, starts this program again in Python's UTF-8 mode. Call it before any work is done.

    Python fixes the encoding of file names when it starts. The process keeps its id, which torchrun and SLURM watch.
    """
    if sys.getfilesystemencoding() == "ascii" and "utf8" not in sys._xoptions:
        command = [sys.executable, "-X", "utf8", *sys.orig_argv[1:]]
        os.execve(sys.executable, command, os.environ | {"PYTHONUTF8": "1"})  # for the processes that it starts


@contextmanager
def plain_errors() -> Iterator[None]:
    """Ends the program on a user's mistake, a lack of memory or an interruption, with a message and no traceback."""
    try:
        yield
    except Exception as error:
        message = explain(error)
        if message is None or os.environ.get("CZSL_TRACEBACK"):
            raise
        sys.exit(f"Error: {message}")
    except KeyboardInterrupt as interrupt:
        if torchrun.rank() == 0:
            print(f"Interrupted. {interrupt}".strip(), file=sys.stderr)
        sys.exit(130)


def explain(error: Exception) -> str | None:
    """The cause and the fix. None for a fault in the code, which keeps its traceback."""
    if _lacks_main_memory(error):
        size = re.search(r"allocate (\d[\d.]* \w+)", str(error))
        return f"Out of main memory{f', when {size[1]} more were needed' if size else ''}.\n{LESS_MAIN_MEMORY}"
    if type(error).__name__ == "OutOfMemoryError":  # by name: no torch here
        return f"{str(error).partition(' GPU ')[0]}\n{LESS_GPU_MEMORY}"
    if isinstance(error, HydraException | OmegaConfBaseException):
        return _explain_config(error)
    return str(error).strip() if isinstance(error, CzslError | OSError) else None


def format_results(results: Mapping[str, Mapping[str, Any]]) -> str:
    """The content of results.json as a table, with a row for each split and world, and kind of attribute."""
    return format_metrics(named_metrics(results))


def format_metrics(rows: Mapping[str, Mapping[str, Any]]) -> str:
    """A table with a row for each named set of metrics."""
    lines = []
    for name, metrics in rows.items():
        interval = "{:.2f} to {:.2f}".format(*ends) if (ends := interval_of(metrics, "auc")) else "-"
        lines.append([name, *("-" if metrics[key] is None else f"{metrics[key]:.2f}" for key in COLUMNS), interval])
    return as_table(["", *COLUMNS.values(), "AUC, 95% interval"], lines)


def _lacks_main_memory(error: Exception) -> bool:
    if isinstance(error, RuntimeError):
        return _NO_MAIN_MEMORY.search(str(error)) is not None
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM)


def _explain_config(error: Exception) -> str:
    if isinstance(error, MissingConfigException) and error.options:
        group, _, choice = str(error.missing_cfg_file).rpartition("/")
        hint = did_you_mean(choice, error.options) or f" Choose from: {', '.join(error.options)}."
        return f"There is no {group} called '{choice}'.{hint}"
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} has no value. Add {error.full_key}=... to the command."
    if isinstance(error, config_errors.GrammarParseError) and str(error.full_key).startswith("hydra.runtime."):
        return f"Hydra cannot work in {error.value}, as that path holds ${{. Use another folder."
    if isinstance(error, config_errors.GrammarParseError | config_errors.InterpolationResolutionError):
        typed = [argument for argument in sys.argv[1:] if "${" in argument]
        return f"Cannot read {' '.join(typed) or error.full_key}: {brief(error)}.\n{ABOUT_INTERPOLATION}"
    cause = error.__cause__
    if isinstance(cause, OmegaConfBaseException) and "is not in struct" in str(cause):
        siblings = map(str, cause.parent_node) if cause.parent_node is not None else ()
        hint = did_you_mean(str(cause.key), siblings) or " To list the keys, put --cfg job in its place."
        return f"{cause.full_key} is not a known key.{hint}"
    return brief(error) if isinstance(error, OmegaConfBaseException) else str(error).strip()
