"""Running out of main memory ends like any other mistake: a cause, a fix, and no traceback."""

import errno

import numpy as np
import pytest
import torch

from czsl.cli.console import plain_errors
from czsl.cli.launch import run_command

EXABYTE = 2**60  # more than an address space, so that nothing is really taken


def no_memory_to_fork():
    raise OSError(errno.ENOMEM, "Cannot allocate memory")


@pytest.mark.parametrize(
    ("allocate", "size"),
    [
        (lambda: bytearray(EXABYTE), ""),
        (lambda: np.empty(EXABYTE, np.uint8), "1.00 EiB"),
        (lambda: torch.empty(EXABYTE, dtype=torch.uint8), f"{EXABYTE} bytes"),
        (no_memory_to_fork, ""),
    ],
)
@pytest.mark.parametrize("flags", [[], ["-m"]])
def test_too_little_main_memory(allocate, size, flags):
    with pytest.raises(SystemExit) as stopped:
        run_command("resume", lambda _: allocate(), [*flags, "resume=x"])
    cause, fix = stopped.value.code.splitlines()
    assert cause.startswith("Error: Out of main memory")
    assert size in cause
    assert "trainer.batch_size" in fix


def test_a_fault_in_the_code_keeps_its_traceback():
    with pytest.raises(RuntimeError, match="size"), plain_errors():
        torch.zeros(2) + torch.zeros(3)
