"""Ctrl-C, SIGTERM and a full disk end a run in the same way: cleanly, with the command that resumes it."""

import _thread
import os
import shlex
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from czsl import distributed
from czsl.files import WriteError

REPEAT_AFTER = 0.05  # seconds
_DEFAULT_HANDLERS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


def resume_command(folder: Path, local: Mapping[str, object]) -> str:
    """`local` are the keys that a stored config does not bring back."""
    words = (
        f"{key}={str(value).lower() if value is True else value}" for key, value in {"resume": folder, **local}.items()
    )
    argument, processes = shlex.join(words), distributed.count()
    is_one_node = os.environ.get("LOCAL_WORLD_SIZE", str(processes)) == str(processes)
    launcher = f"torchrun --nproc-per-node {processes}" if is_one_node else "torchrun YOUR_OPTIONS"
    return f"{launcher if processes > 1 else 'python'} -m czsl.train {argument}"


@contextmanager
def resumable(folder: Path, local: Mapping[str, object]) -> Iterator[None]:
    received: list[int] = []
    try:
        with _signals_interrupt(received):
            yield
    except BaseException as error:
        # A library may catch the interruption and raise an error of its own.
        if received or isinstance(error, KeyboardInterrupt):
            raise KeyboardInterrupt(
                f"Every finished epoch is saved. Continue with:\n{resume_command(folder, local)}"
            ) from None
        if isinstance(error, WriteError):
            raise WriteError(f"{error} Then continue with:\n{resume_command(folder, local)}") from error
        raise


@contextmanager
def _signals_interrupt(received: list[int]) -> Iterator[None]:
    """Makes Ctrl-C and the first SIGTERM a KeyboardInterrupt, and sees that none is lost."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    report_unraisable, is_stopping = sys.unraisablehook, False

    def stop(number: int, frame: object) -> None:
        nonlocal is_stopping
        received.append(number)
        if number == signal.SIGINT or not is_stopping:
            is_stopping = True
            raise KeyboardInterrupt

    def repeat_if_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
        """Python drops what is raised in a destructor, such as a progress bar's."""
        nonlocal is_stopping
        if isinstance(unraisable.exc_value, KeyboardInterrupt):
            is_stopping = False
            threading.Timer(REPEAT_AFTER, _thread.interrupt_main, received[:1]).start()
        elif not received:
            report_unraisable(unraisable)

    # A launcher with its own handler, as submitit has for requeueing, keeps it.
    ours = {number: default for number, default in _DEFAULT_HANDLERS.items() if signal.getsignal(number) == default}
    for number in ours:
        signal.signal(number, stop)
    sys.unraisablehook = repeat_if_interrupt
    try:
        yield
    finally:
        sys.unraisablehook = report_unraisable
        for number, default in ours.items():
            signal.signal(number, default)
