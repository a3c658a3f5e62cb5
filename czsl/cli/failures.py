"""Errors without a traceback."""

import errno
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hydra.errors import HydraException, MissingConfigException
from omegaconf.errors import (
    GrammarParseError,
    InterpolationResolutionError,
    MissingMandatoryValue,
    OmegaConfBaseException,
)

from czsl.cli.console import is_first_rank
from czsl.errors import CzslError, brief, did_you_mean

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
        if is_first_rank():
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
    if isinstance(error, GrammarParseError) and error.full_key in ("hydra.runtime.cwd", "hydra.runtime.output_dir"):
        return f"Hydra cannot work in {error.value}, as that path holds ${{. Use another folder."
    if isinstance(error, GrammarParseError | InterpolationResolutionError):
        typed = [argument for argument in sys.argv[1:] if "${" in argument]
        return f"Cannot read {' '.join(typed) or error.full_key}: {brief(error)}.\n{ABOUT_INTERPOLATION}"
    cause = error.__cause__
    if isinstance(cause, OmegaConfBaseException) and "is not in struct" in str(cause):
        siblings = map(str, cause.parent_node) if cause.parent_node is not None else ()
        hint = did_you_mean(str(cause.key), siblings) or " Add --help to the command to list the keys."
        return f"{cause.full_key} is not a known key.{hint}"
    return brief(error) if isinstance(error, OmegaConfBaseException) else str(error).strip()
