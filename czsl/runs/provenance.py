"""What it takes to repeat a run, and to judge whether its numbers compare with another's."""

import platform
import subprocess
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

import czsl
from czsl.config.schema import RunSettings
from czsl.data.dataset import Dataset, count
from czsl.models.base import Model
from czsl.utils import distributed
from czsl.utils.device import Runtime

LIBRARIES = ("torch", "torchvision", "open_clip_torch", "timm", "transformers", "peft", "POT", "numpy", "pillow")


def describe_run(settings: RunSettings, model: Model, dataset: Dataset, runtime: Runtime) -> dict[str, Any]:
    """The content of provenance.json, but for the digests."""
    negatives = settings.model.get("negatives")
    return {
        **describe_machine(runtime),
        "seed": settings.seed,
        "split_fingerprint": dataset.fingerprint(),
        "trained_parameters": sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad),
        "comparability": {
            "recipe": settings.recipe,
            "budget": settings.budget,
            "negatives": negatives,
            # A model that was written before it could say so itself has only that key to tell by.
            "held_out_names": model.trains_on_held_out_names or negatives in ("closed", "open"),
            "topk": settings.topk,
            "feasibility": dict(settings.feasibility),
            "skipped_images": dict(dataset.skipped_images),
            "training_images_left_out": dict(dataset.training_images_left_out),
            "unlike_published": _unlike_published(settings, dataset),
            "selected_by": f"{settings.trainer.select_world} {settings.trainer.select_metric}",
        },
    }


def describe_machine(runtime: Runtime) -> dict[str, Any]:
    """The time, the libraries' versions, the device and the number of processes."""
    on_cuda = runtime.device.type == "cuda"
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"czsl": czsl.__version__, "python": platform.python_version()}
        | {library: version(library) for library in LIBRARIES},
        "git_commit": _git_commit(),
        "device": torch.cuda.get_device_name(runtime.device) if on_cuda else f"cpu ({platform.machine()})",
        "precision": str(runtime.dtype).removeprefix("torch."),
        "processes": distributed.count(),
    }


def _unlike_published(settings: RunSettings, dataset: Dataset) -> dict[str, int]:
    """The counts in which this copy of a benchmark differs from the published one."""
    found = count(dataset)
    published = settings.dataset.published or ()
    return {name: found[name] for name, expected in published if expected not in (None, found[name])}


def _git_commit() -> str | None:
    """Of czsl's own checkout, with `-dirty` after an edit. None for an installed package."""
    checkout = Path(czsl.__file__).parents[1]
    if not (checkout / ".git").exists():
        return None
    command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
