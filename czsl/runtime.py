"""Where and how a model computes: device, precision, loader workers."""

import os
from dataclasses import dataclass
from typing import Literal

import torch

from czsl.errors import CzslError

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
MOST_AUTO_WORKERS = 8


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype = torch.float32
    workers: int = 0

    @classmethod
    def choose(
        cls, device: str = "auto", precision: str = "auto", workers: int | Literal["auto"] = "auto"
    ) -> "Runtime":
        chosen = _device(device)
        on_cuda = chosen.type == "cuda"
        if precision == "auto" and on_cuda:
            precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        if workers == "auto":  # on a CPU, workers would only take cores from the model
            workers = min(MOST_AUTO_WORKERS, cores_per_process()) if on_cuda else 0
        return cls(chosen, _DTYPES["fp32" if precision == "auto" else precision], workers)

    def autocast(self) -> torch.autocast:
        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, dtype=self.dtype if mixed else None, enabled=mixed)


def cores_per_process() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(cores // _local_processes(), 1)


def _local_processes() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))  # set by torchrun


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise CzslError(f"device={name} is not supported. Use auto, cpu, cuda or cuda:N.")
    if device.type == "cuda":
        if device.index is not None and _local_processes() > 1:
            raise CzslError(
                f"device={name} would put every process on one GPU. Use device=cuda, with CUDA_VISIBLE_DEVICES."
            )
        index = int(os.environ.get("LOCAL_RANK", "0")) if device.index is None else device.index
        if index >= torch.cuda.device_count():
            raise CzslError(
                f"device={name} needs GPU {index}, but PyTorch sees {torch.cuda.device_count()} GPUs. "
                "Use device=cpu, or check the driver and CUDA_VISIBLE_DEVICES."
            )
        device = torch.device("cuda", index)
        torch.cuda.set_device(device)
    return device
