"""This process's place among those that torchrun started, known before PyTorch is imported. Alone, it is 0 of 1."""

import os


def rank() -> int:
    """Its number among all processes."""
    return int(os.environ.get("RANK", "0"))


def world_size() -> int:
    """The number of processes on all machines."""
    return int(os.environ.get("WORLD_SIZE", "1"))


def local_rank() -> int:
    """Its number on this machine, which is also that of its GPU."""
    return int(os.environ.get("LOCAL_RANK", "0"))


def local_world_size() -> int:
    """The number of processes that share this machine's cores and memory."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
