"""Commands in processes of their own, forked from one that has already imported the libraries."""

import multiprocessing
import os
import runpy
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from tests.helpers import scratch

PATIENCE = 600  # seconds; only so that a deadlock fails instead of hanging

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    ["czsl.cli.launch", "czsl.training.run", "czsl.models.ade", "open_clip", "peft", "ot", "pytest", "tests.shortcuts"]
)


class Ended(NamedTuple):
    code: int
    output: str


class Command:
    """`python -m MODULE ARGUMENTS`, in its own process group. `prepare` is called in that process first."""

    def __init__(self, module, arguments, prepare=None, environment=None):
        handle, self.log = tempfile.mkstemp(suffix=".log", dir=scratch())
        os.close(handle)
        details = module, list(arguments), prepare, {**os.environ, **(environment or {})}, self.log
        self.process = _context.Process(target=_child, args=details)
        self.process.start()

    def wait(self):
        self.process.join(PATIENCE)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)  # after a deadlock
        self.process.join()
        return Ended(self.process.exitcode, Path(self.log).read_text())


def run(arguments, prepare=None):
    return Command("czsl.train", arguments, prepare).wait()


def run_two_ranks(module, arguments, prepare=None):
    """With the environment that torchrun gives, on loopback."""
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    ranks = [
        Command(module, arguments, prepare, {**shared, **LOOPBACK, "RANK": rank, "LOCAL_RANK": rank}) for rank in "01"
    ]
    return [rank.wait() for rank in ranks]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def _child(module, arguments, prepare, environment, log):
    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    with open(log, "a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    import_module("tests.shortcuts")  # in case it could not be preloaded
    if prepare:
        prepare()
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__")


def signal_at_step(number, step, whole_group=True):
    """For `prepare`: the run gets the signal after `step` optimiser steps."""
    from czsl.training.trainer import Trainer

    train_step = Trainer.train_step

    def step_then_signal(self, *arguments):
        losses = train_step(self, *arguments)
        if self.optimizer.steps_done == step:
            (os.killpg if whole_group else os.kill)(os.getpid(), number)
        return losses

    Trainer.train_step = step_then_signal
