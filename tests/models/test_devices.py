"""Every model's training, resume, evaluation and prediction on a second device: a pretended one, and a real GPU."""

import math
import warnings
from contextlib import contextmanager

import numpy as np
import pytest
import torch

import czsl
from czsl.data.vocabulary import WORLDS
from czsl.evaluation import metrics
from czsl.models.base import Losses
from czsl.models.builder import ModelBuilder
from czsl.models.compcos import CompCos
from czsl.runs.stored_run import runtime_for
from czsl.training.initialization import Initialization
from czsl.training.resume import resumed_settings
from czsl.training.run import fit
from czsl.training.trainer import Trainer
from tests.data.encoders import on_gpu
from tests.device_guard import DEVICE, DeviceFault, DeviceGuard
from tests.helpers import scratch, settings_for
from tests.models.support import dataset
from tests.training.support import SMALL, history

MODELS = [f"model={name}" for name in czsl.list_models()]
RESNET = "backbone=resnet18 backbone.random_weights=true backbone.resize=64 backbone.crop=64"
OPTIONS = [
    "model=ade emd=sinkhorn labels=soft_prompts backbone.lora_blocks=1",
    "model=compcos model.negatives=open trainer.average_epochs=1 trainer.select_metric=loss",
]
OTHER_FORMS = [
    "model=dfsp model.form=i2t",
    "model=dfsp model.form=bif",
    "model=troika backbone.adapter_blocks=all model.shortlist=3",
    "model=plid backbone.tuned_blocks=1 model.grouped_margin=true",
]
GPU_OPTIONS = [
    *OPTIONS,
    *OTHER_FORMS,
    "model=rapr backbone.lora_blocks=1",
    "model=compcos backbone.adapter_blocks=1 trainer.accumulate=2 trainer.clip_norm=1",
    f"model=compcos {RESNET} backbone.tuned_blocks=1",
    "model=compcos trainer.augment=[crop,flip,perspective,rotation]",
    "model=ade cache_memory_gb=0",
    "model=compcos trainer.compile=true",
]
ROUNDING = {"fp32": 0.02, "fp16": 0.03, "bf16": 0.1}  # the scores' mean error, as a share of their spread


@pytest.fixture(autouse=True)
def _few_resamples(monkeypatch):
    monkeypatch.setattr(metrics, "BOOTSTRAP_RESAMPLES", 2)  # NumPy's work alone, and a quarter of such a run


def whole_run(folder, overrides, device, precision="fp32"):
    """Trains an epoch, resumes for another, evaluates both worlds and predicts."""
    machine = {"device": str(device), "precision": precision}
    words = [*overrides.split(), *(f"{key}={value}" for key, value in machine.items())]
    settings = settings_for(*words, f"output_dir={folder}", "trainer.batch_size=48")
    fit(settings)
    if settings.trainer.epochs:
        fit(resumed_settings(folder, {"trainer.epochs": 2, "cache_dir": settings.cache_dir, **machine}), resume=True)
        assert [math.isfinite(record["train/loss"]) for record in history(folder)] == [True, True]
    ranked = czsl.Predictor(folder, world="open", **machine).predict(dataset().splits["test"].files[:2], topk=1)
    assert [math.isfinite(best.score) for (best,) in ranked] == [True, True]


def watch_steps(monkeypatch, watching):
    """Takes each step that must not wait for the device inside `watching()`. A first step may set things up."""
    step, begun = Trainer.train_step, set()

    def watched(trainer, *arguments):
        reads_overflow = trainer.optimizer.scaler.is_enabled() and trainer.settings.optimizer == "sgd"
        if trainer not in begun or trainer.model.syncs_in_step or reads_overflow:
            begun.add(trainer)
            return step(trainer, *arguments)
        with watching():
            return step(trainer, *arguments)

    monkeypatch.setattr(Trainer, "train_step", watched)


@pytest.fixture
def guarded(monkeypatch):
    @contextmanager
    def without_syncs():
        guard.forbids_syncs = True
        yield
        guard.forbids_syncs = False

    watch_steps(monkeypatch, without_syncs)
    with DeviceGuard() as guard:
        yield


@pytest.mark.usefixtures("guarded")
@pytest.mark.parametrize("overrides", [*MODELS, *(pytest.param(form, marks=pytest.mark.slow) for form in OTHER_FORMS)])
def test_two_steps_and_both_worlds_keep_to_the_device(overrides):
    settings = settings_for(*overrides.split(), f"device={DEVICE}", "precision=fp32")
    loaded = Initialization().build(ModelBuilder(settings), dataset().vocabulary, runtime_for(settings))
    few = dataset().splits["train"].select(np.arange(0, 96, 4))
    evaluator = loaded.evaluator(dataset())
    trainer = Trainer(loaded.model, few, evaluator.loader, settings.trainer.model_copy(update={"batch_size": 12}), 0)
    trainer.refresh()
    if settings.trainer.epochs:
        assert math.isfinite(trainer.train_epoch()["loss"])
    loaded.model.load_trained_state(loaded.model.trained_state())
    assert [math.isfinite(evaluator.validate_epoch(world).metrics["accuracy"]) for world in WORLDS] == [True, True]


@pytest.mark.usefixtures("guarded")
@pytest.mark.parametrize("overrides", ["model=rapr", *OPTIONS])
def test_a_run_keeps_to_its_device(overrides, tmp_path):
    whole_run(tmp_path / "run", overrides, DEVICE)


FAULTS = {
    "a new tensor on the host": (lambda loss, batch: loss + (batch.rows + torch.arange(48)).sum(), "add mixes"),
    "a table on the host": (lambda loss, batch: loss + torch.zeros(96)[batch.rows].sum(), "__getitem__ mixes"),
    "numpy": (lambda loss, batch: loss + batch.rows.numpy().sum(), "NumPy cannot read"),
    "item": (lambda loss, batch: loss / loss.item(), "item waits"),
    "a branch": (lambda loss, batch: loss if loss > 0 else -loss, "__bool__ waits"),
    "a mask": (lambda loss, batch: loss + batch.rows[batch.rows > 9].sum(), "__getitem__ waits"),
    "a copy to the device": (lambda loss, batch: loss * torch.tensor(2, device=loss.device), "tensor waits"),
    "a copy to the host": (lambda loss, batch: loss * batch.rows.cpu().max(), "cpu waits"),
}


def plant(monkeypatch, fault):
    losses = CompCos.losses
    monkeypatch.setattr(
        CompCos, "losses", lambda self, batch: Losses({"pair": fault(losses(self, batch).total, batch)})
    )


@pytest.mark.usefixtures("guarded")
@pytest.mark.parametrize(("fault", "message"), FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_is_caught(fault, message, monkeypatch, tmp_path):
    plant(monkeypatch, fault)
    with pytest.raises(DeviceFault, match=message):
        whole_run(tmp_path / "run", " ".join(SMALL), DEVICE)


@pytest.mark.usefixtures("guarded")
def test_a_declared_sync_is_allowed(monkeypatch, tmp_path):
    plant(monkeypatch, FAULTS["item"][0])
    monkeypatch.setattr(CompCos, "syncs_in_step", True)
    whole_run(tmp_path / "run", " ".join(SMALL), DEVICE)


@pytest.fixture
def cuda_syncs(monkeypatch):
    """The lines at which steps have waited for the GPU."""
    lines = set()

    @contextmanager
    def recorded():
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield
            finally:
                torch.cuda.set_sync_debug_mode("default")
        lines.update(f"{w.filename}:{w.lineno}" for w in caught if "called a synchronizing" in str(w.message))

    watch_steps(monkeypatch, recorded)
    return lines


def score_errors(folder, device, precisions):
    """Against the CPU's scores in fp32, for each precision."""

    def scores(**machine):
        return czsl.load(folder, {"cache_dir": scratch() / "cache", **machine}).scores("test", "open")["scores"]

    expected = scores(device="cpu", precision="fp32")
    finite = np.isfinite(expected)
    errors = {p: np.abs(scores(device=device, precision=p)[finite] - expected[finite]).mean() for p in precisions}
    return {precision: float(error / expected[finite].std()) for precision, error in errors.items()}


@on_gpu
@pytest.mark.parametrize(
    ("overrides", "precision"),
    [(model, precision) for model in MODELS for precision in ("bf16", "fp16")] + [(o, "bf16") for o in GPU_OPTIONS],
)
def test_a_run_on_a_gpu(overrides, precision, cuda_syncs, tmp_path):
    whole_run(tmp_path / "run", overrides, "cuda", precision)
    errors = score_errors(tmp_path / "run", "cuda", [precision, "fp32"] if precision == "bf16" else [precision])
    too_large = {precision: error for precision, error in errors.items() if not error <= ROUNDING[precision]}
    assert [*too_large.items(), *cuda_syncs] == [], f"errors {too_large}, syncs {sorted(cuda_syncs)}"


@on_gpu
def test_a_planted_sync_is_caught_on_a_gpu(cuda_syncs, monkeypatch, tmp_path):
    plant(monkeypatch, FAULTS["item"][0])
    whole_run(tmp_path / "run", " ".join(SMALL), "cuda")
    assert any(line.startswith(__file__) for line in cuda_syncs)
