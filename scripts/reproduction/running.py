"""Runs the jobs of a table one after another, unattended."""

import gc
import logging
import shlex
from collections.abc import Sequence

import torch

from czsl.config.schema import MachineSettings
from czsl.config.unused_keys import unused_keys
from czsl.inference.evaluation import evaluate_checkpoint
from czsl.models.builder import ModelBuilder
from czsl.training.sweep import run_job
from czsl.utils.errors import CzslError, brief
from czsl.utils.files import file_sha256

from .planning import Job

log = logging.getLogger("czsl.reproduce")


def run_all(jobs: Sequence[Job], sweep_name: str) -> dict[Job, str]:
    """One job's failure does not stop the others. Returns why each failed."""
    failures = {}
    for number, job in enumerate(jobs, start=1):
        log.info("[%d/%d] %s", number, len(jobs), _title(job))
        try:
            _run(job, sweep_name)
        except (CzslError, OSError, torch.OutOfMemoryError) as error:
            failures[job] = str(error) if isinstance(error, CzslError) else brief(error)
            log.warning("%s failed: %s", _title(job), failures[job])
        gc.collect()  # or a model caught in a reference cycle would keep its GPU memory
    return failures


def _title(job: Job) -> str:
    return f"{job.row.name} on {job.settings.dataset.name}, seed {job.settings.seed}"


def describe(job: Job) -> str:
    """The state of a job, and the commands that it amounts to."""
    state = "finished" if job.result.is_finished else "started" if job.training.is_taken else "not started"
    # An override for all rows may do nothing in this one, and `czsl train` would refuse it.
    keys = [override.partition("=")[0] for override in job.overrides]
    unused = unused_keys(job.settings, ModelBuilder(job.settings).idle_model_options(), keys)
    overrides = [override for key, override in zip(keys, job.overrides, strict=True) if key not in unused]
    commands = [["train", *overrides, f"output_dir={job.training.path}"]]
    if job.row.at_inference:
        changes = [f"{key}={value}" for key, value in job.row.at_inference.items()]
        commands.append(["evaluate", f"checkpoint={job.training.path}", *changes, f"output_dir={job.result.path}"])
    return "\n".join([f"# {_title(job)}: {state}", *(f"czsl {shlex.join(command)}" for command in commands)])


def _run(job: Job, sweep_name: str) -> None:
    run_job(job.settings, job.training, sweep_name)
    if job.row.at_inference and not _is_current(job):
        changes = {key: getattr(job.settings, key) for key in MachineSettings.model_fields}
        changes |= {"dataset.root": job.settings.dataset.root, "output_dir": job.result.path}
        evaluate_checkpoint(job.training.path, {**changes, **job.row.at_inference})


def _is_current(job: Job) -> bool:
    """False for a re-evaluation of a run that has since been deleted and trained again."""
    if not job.result.is_finished:
        return False
    return job.result.provenance().get("checkpoint_sha256") == file_sha256(job.training.best_checkpoint)
