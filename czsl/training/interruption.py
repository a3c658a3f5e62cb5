"""Ctrl-C and SIGTERM end a run in the same way: cleanly, with the command that resumes it."""

import shlex
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def resume_command(folder: Path) -> str:
    return f"python -m czsl.train {shlex.quote(f'resume={folder}')}"


@contextmanager
def resumable(folder: Path) -> Iterator[None]:
    received = []

    def stop(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise KeyboardInterrupt

    # A launcher with its own handler, as submitit has for requeueing, keeps it.
    ours = threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if ours:
        signal.signal(signal.SIGTERM, stop)
    try:
        yield
    except BaseException as error:
        # A signal to the whole process group also kills the loader's workers, which arrives as a RuntimeError.
        if received or isinstance(error, KeyboardInterrupt):
            raise KeyboardInterrupt(
                f"Every finished epoch is saved. Continue with:\n{resume_command(folder)}"
            ) from None
        raise
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
