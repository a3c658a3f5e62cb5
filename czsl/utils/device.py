"""Where and how a model computes: device, precision, reading threads, and the memory that is free."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from glob import glob
from pathlib import Path
from typing import Literal

import psutil
import torch

from czsl.utils import bf16, torchrun
from czsl.utils.errors import CzslError, brief

log = logging.getLogger(__name__)

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_GPU_FILES = ("/dev/nvidia[0-9]*", "/proc/driver/nvidia/gpus/*")
MOST_AUTO_WORKERS = 8
CPU_BATCH = 256
# Free bytes -> images. The steps are few and far apart, since the size of a batch can change its rounding.
_GPU_BATCHES = {16e9: 1024, 2e9: 256, 0: 64}

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
# Controller -> the files of the limit and the use, and the statistic of cached files. Version 2 names no controller.
_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


@dataclass(frozen=True)
class Runtime:
    """The device and precision in which a model computes, and the number of threads that read ahead for it."""

    device: torch.device
    dtype: torch.dtype = torch.float32
    workers: int = 0
    bf16_products: bool = False  # whether a frozen transformer on the CPU may use them

    @classmethod
    def choose(
        cls, device: str = "auto", precision: str = "auto", workers: int | Literal["auto"] = "auto"
    ) -> "Runtime":
        """From the config keys of the same names. Under torchrun, `cuda` means this process's own GPU."""
        chosen = _device(device)
        on_cuda = chosen.type == "cuda"
        if precision == "auto" and on_cuda:
            precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        if workers == "auto":  # on a CPU, workers would only take cores from the model
            workers = min(MOST_AUTO_WORKERS, cores_per_process()) if on_cuda else 0
        bf16_products = chosen.type == "cpu" and precision in ("auto", "bf16") and bf16.processor_has_bf16()
        return cls(chosen, _DTYPES["fp32" if precision == "auto" else precision], workers, bf16_products)

    @contextmanager
    def autocast(self) -> Iterator[None]:
        """Computes in this runtime's precision."""
        mixed = self.dtype != torch.float32
        before = bf16.IS_ALLOWED.set(self.bf16_products)
        try:
            with torch.autocast(self.device.type, dtype=self.dtype if mixed else None, enabled=mixed):
                yield
        finally:
            bf16.IS_ALLOWED.reset(before)

    def free_memory(self) -> int:
        """The bytes that this process could still allocate on the device."""
        return free_bytes(self.device) if self.device.type == "cuda" else self.free_host_memory()

    def free_host_memory(self) -> int:
        """This process's part of the main memory that is free, in bytes."""
        return free_main_memory() // torchrun.local_world_size()

    def evaluation_batch(self, on_cpu: int = CPU_BATCH, token_sets: int = 1) -> int:
        """How many images to embed and score at a time, if a model holds `token_sets` sets of tokens for each."""
        images = on_cpu
        if self.device.type == "cuda":
            free = self.free_memory()
            images = next(size for needed, size in _GPU_BATCHES.items() if free >= needed)
        return max(images // token_sets, 1)


def cores_per_process() -> int:
    """This process's part of the cores that it may run on."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(cores // torchrun.local_world_size(), 1)


def free_bytes(gpu: torch.device) -> int:
    """The memory that is free on a GPU, with what PyTorch has reserved and is not using."""
    return torch.cuda.mem_get_info(gpu)[0] + torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)


def free_main_memory() -> int:
    """The free bytes of main memory, within the limit of a container or a SLURM job, which psutil does not see."""
    return max(min([psutil.virtual_memory().available, *_room_in_control_groups()]), 0)


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if _has_usable_gpu() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise CzslError(f"device={name} is not supported. Use auto, cpu, cuda or cuda:N.")
    if device.type == "cuda":
        if device.index is not None and torchrun.local_world_size() > 1:
            raise CzslError(
                f"device={name} would put every process on one GPU. Use device=cuda, with CUDA_VISIBLE_DEVICES."
            )
        index = torchrun.local_rank() if device.index is None else device.index
        if index >= torch.cuda.device_count():
            raise CzslError(
                f"device={name} needs GPU {index}, but PyTorch sees {torch.cuda.device_count()} GPUs. "
                "Use device=cpu, or check the driver and CUDA_VISIBLE_DEVICES."
            )
        device = torch.device("cuda", index)
        torch.cuda.set_device(device)
    return device


def _has_usable_gpu() -> bool:
    """Warns of a GPU that is there and does not work."""
    with warnings.catch_warnings(record=True, action="always") as complaints:
        is_available = torch.cuda.is_available()
    if is_available and torchrun.local_world_size() > 1:
        return True  # one process alone must not move to the CPU
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not is_available and (is_hidden or not (complaints or any(map(glob, _GPU_FILES)))):
        return False
    try:
        torch.ones(1, device="cuda").item()  # a GPU that this build has no kernels for still counts as available
    except (RuntimeError, AssertionError) as error:
        log.warning(
            "Running on the CPU: this machine has a GPU, but PyTorch cannot use it. "
            f"PyTorch says: {brief(Warning(complaints[0].message) if complaints else error)}\n"
            "Install a build of PyTorch that fits the GPU and its driver, or set device=cpu to silence this."
        )
        return False
    return is_available


def _room_in_control_groups() -> Iterator[int]:
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []:
        _, controller, group = line.split(":", 2)
        if controller not in _FILES:
            continue
        limit, use, reclaimable = _FILES[controller]
        own = Path(group.lstrip("/"))
        for folder in (CGROUPS / controller / part for part in (own, *own.parents)):
            with suppress(OSError, ValueError):  # not mounted, or the limit is "max"
                room = int((folder / limit).read_text()) - int((folder / use).read_text())
                statistics = dict(row.split() for row in (folder / "memory.stat").read_text().splitlines())
                yield room + int(statistics.get(reclaimable, 0))
