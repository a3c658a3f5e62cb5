"""Ctrl-C, SIGTERM and a full disk end a run in the same way: cleanly, with the command that resumes it."""

import _thread
import os
import shlex
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from czsl import distributed
from czsl.files import WriteError

REPEAT_AFTER = 0.05  # seconds


def resume_command(folder: Path) -> str:
    argument, processes = shlex.quote(f"resume={folder}"), distributed.count()
    is_one_node = os.environ.get("LOCAL_WORLD_SIZE", str(processes)) == str(processes)
    launcher = f"torchrun --nproc-per-node {processes}" if is_one_node else "torchrun YOUR_OPTIONS"
    return f"{launcher if processes > 1 else 'python'} -m czsl.train {argument}"


@contextmanager
def resumable(folder: Path) -> Iterator[None]:
    received: list[int] = []
    try:
        with _signals_interrupt(received):
            yield
    except BaseException as error:
        # A signal to the whole process group also kills the loader's workers, which arrives as a RuntimeError.
        if received or isinstance(error, KeyboardInterrupt):
            raise KeyboardInterrupt(
                f"Every finished epoch is saved. Continue with:\n{resume_command(folder)}"
            ) from None
        if isinstance(error, WriteError):
            raise WriteError(f"{error} Then continue with:\n{resume_command(folder)}") from error
        raise


@contextmanager
def _signals_interrupt(received: list[int]) -> Iterator[None]:
    """Makes the first SIGTERM a KeyboardInterrupt, and sees that none is lost."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    report_unraisable, is_stopping = sys.unraisablehook, False

    def stop(number: int, frame: object) -> None:
        nonlocal is_stopping
        received.append(number)
        if not is_stopping:
            is_stopping = True
            raise KeyboardInterrupt

    def repeat_if_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
        """Python drops what is raised in a destructor or a fork hook, and the loader runs both in each epoch."""
        nonlocal is_stopping
        if isinstance(unraisable.exc_value, KeyboardInterrupt):
            is_stopping = False
            threading.Timer(REPEAT_AFTER, _thread.interrupt_main, received[:1]).start()
        elif not received:
            report_unraisable(unraisable)

    # A launcher with its own handler, as submitit has for requeueing, keeps it.
    is_ours = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if is_ours:
        signal.signal(signal.SIGTERM, stop)
    sys.unraisablehook = repeat_if_interrupt
    try:
        yield
    finally:
        sys.unraisablehook = report_unraisable
        if is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
