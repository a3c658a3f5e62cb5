"""A command's terminal: its log lines and its encoding."""

import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr)


def is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def start_logging() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal lacks must not end a run
    for name in ("czsl", "hydra"):
        logger = logging.getLogger(name)
        logger.handlers = [_Console()]
        logger.propagate = False
        logger.setLevel(logging.INFO if is_first_rank() else logging.ERROR)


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
