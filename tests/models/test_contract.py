"""What the trainer and evaluator count on, for every model."""

import math
from contextlib import nullcontext

import pytest
import torch

from czsl.runtime import Runtime
from tests.models.support import build, shaken, some_rows, trainable, trainer_for

RESNET = "backbone=resnet18 backbone.random_weights=true backbone.resize=64 backbone.crop=64"
TRAINED = [
    "model=rapr backbone.lora_blocks=1",
    "model=rapr recipe=released model.adapter=block model.anchor_weight=0.3",
    f"model=rapr labels=word_tables {RESNET}",
    "model=ade",
    "model=ade labels=soft_prompts backbone.lora_blocks=1 emd=sinkhorn",
    "model=csp",
    "model=compcos model.negatives=open",
    "model=primitives",
]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def first_batch(trainer):
    rows = torch.from_numpy(some_rows())
    inputs = trainer.images.source.read(rows.numpy())
    views = torch.stack([inputs, inputs.roll(1, 0), inputs.roll(2, 0)] if trainer.model.needs_partners else [inputs])
    return views, trainer.pairs[rows], rows


@pytest.mark.parametrize("overrides", TRAINED)
def test_every_trainable_tensor_learns_and_no_frozen_one_changes(overrides):
    model, settings = build(*overrides.split())
    trainer = trainer_for(shaken(model), settings)  # shaken, as LoRA's A gets no gradient while its B is zero
    model.train()(*first_batch(trainer)).total.backward()
    assert [name for name, tensor in trainable(model).items() if tensor.grad is None or not tensor.grad.any()] == []

    frozen = {name: t.clone() for name, t in model.backbone.state_dict().items() if "lora_" not in name}
    trainer.train_epoch()
    assert [name for name, t in frozen.items() if not torch.equal(t, model.backbone.state_dict()[name])] == []
    assert not {f"backbone.{name}" for name in frozen} & model.trained_state().keys()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("overrides", [TRAINED[0], *TRAINED[3:]])
def test_mixed_precision_gives_nearly_the_same_loss_and_trains(overrides, device):
    model, settings = build(*overrides.split())
    runtime = Runtime.choose(device, "bf16" if device == "cpu" else "auto", workers=0)
    trainer = trainer_for(model, settings, runtime)
    batch = [part.to(runtime.device) for part in first_batch(trainer)]
    with runtime.autocast():
        mixed = model(*batch).total.item()
    assert mixed == pytest.approx(model(*batch).total.item(), rel=0.05)
    assert math.isfinite(trainer.train_epoch()["loss"])


@pytest.mark.parametrize("overrides", [TRAINED[0], TRAINED[1], *TRAINED[4:]])
def test_a_step_stays_on_the_models_device_and_never_reads_from_it(overrides, monkeypatch):
    """The meta device stands in for a GPU: mixing in a CPU tensor raises, and so does waiting for a value."""
    model, settings = build(*overrides.split())
    batch = first_batch(trainer_for(model, settings))
    model(*batch)  # what is made once, at the first step, may wait
    if getattr(model, "anchor", None):
        model.anchor.zero_shot_table = model.anchor.zero_shot_table.to("meta")
    batch = [part.to("meta") for part in batch]
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # meta has none
    model.to("meta").train()(*batch).total.backward()
    assert all(tensor.grad.is_meta for tensor in trainable(model).values())
