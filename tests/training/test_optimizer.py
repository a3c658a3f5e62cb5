"""Optimisers, schedules, averaging and the choice of epoch, each against its formula."""

import math
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch

from czsl import CzslError, train
from czsl.config.schema import TrainerSettings
from czsl.models.compcos import CompCos
from czsl.runs.folder import RunFolder
from czsl.training.optimizer import Optimizer, WeightAverage
from czsl.training.selection import best_epoch, has_run_out_of_patience
from czsl.training.trainer import Trainer
from czsl.utils.device import Runtime
from tests.models.support import build, trainer_for
from tests.training.support import SMALL, assert_same_run, history, small

CPU = Runtime(torch.device("cpu"))


def settings(**values):
    return TrainerSettings(**{"epochs": 4, "batch_size": 1, "lr": 0.1} | values)


@pytest.mark.parametrize(
    ("values", "factors"),
    [
        ({}, [1] * 8),
        ({"warmup_epochs": 2}, [1 / 4, 2 / 4, 3 / 4, 1, 1, 1, 1, 1]),
        ({"schedule": "cosine"}, [math.cos(math.pi * step / 16) ** 2 for step in range(8)]),
        ({"schedule": "cosine", "warmup_epochs": 1}, [0.5, 1, *(math.cos(math.pi * s / 12) ** 2 for s in range(6))]),
        ({"schedule": "step", "step_epochs": 1, "step_factor": 0.5}, [1, 1, 0.5, 0.5, 0.25, 0.25, 0.125, 0.125]),
        ({"schedule": "step", "step_epochs": [1, 3], "warmup_epochs": 1}, [0.5, 1, 0.1, 0.1, 0.1, 0.1, 0.01, 0.01]),
    ],
)
def test_each_schedule_moves_each_group_by_its_own_rate(values, factors):
    model = torch.nn.Linear(1, 1).double()
    optimizer = Optimizer(model, settings(optimizer="sgd", momentum=0.0, group_lr={"bias": 3.0}, **values), CPU, 2)
    for factor in factors:
        before = [parameter.item() for parameter in model.parameters()]
        (model.weight + model.bias).sum().backward()
        optimizer.step()
        moves = [start - parameter.item() for start, parameter in zip(before, model.parameters(), strict=True)]
        assert moves == pytest.approx([0.1 * factor, 3.0 * factor])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(
    ("name", "kind", "options"),
    [
        ("adam", torch.optim.Adam, {"eps": 1e-3}),
        ("adamw", torch.optim.AdamW, {}),
        ("sgd", torch.optim.SGD, {"momentum": 0.5}),
    ],
)
def test_a_clipped_step_is_pytorchs_own_with_or_without_a_loss_scale(name, kind, options, dtype):
    torch.manual_seed(0)
    model = torch.nn.Linear(3, 2)
    plain, chosen = deepcopy(model), settings(optimizer=name, weight_decay=0.2, clip_norm=0.5, **options)
    ours, theirs = (
        Optimizer(model, chosen, Runtime(CPU.device, dtype), 1),
        kind(plain.parameters(), 0.1, weight_decay=0.2, **options),
    )
    for inputs in torch.randn(3, 4, 3):
        ours.scaler.scale(model(inputs).square().sum()).backward()
        ours.step()
        theirs.zero_grad()
        plain(inputs).square().sum().backward()
        assert torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.5) > 0.5
        theirs.step()
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


@pytest.mark.parametrize("size", [1e-9, 1.0, 1e4])
def test_a_gradient_norm_in_fp16_neither_vanishes_nor_overflows(size):
    model = torch.nn.Linear(1, 1, bias=False)
    optimizer = Optimizer(model, settings(), Runtime(CPU.device, torch.float16), 1)
    assert optimizer.gradient_norm(model.weight.half().float().sum() * size) == pytest.approx(size, rel=0.01)


def test_a_rate_for_nothing_is_refused():
    with pytest.raises(CzslError, match=r"group_lr\.weigh names nothing.*weight, bias"):
        Optimizer(torch.nn.Linear(1, 1), settings(group_lr={"weigh": 1.0}), CPU, 1)


def test_the_average_is_a_plain_mean_up_to_its_horizon_and_then_exponential():
    weight, values = torch.zeros(()), [3.0, 6.0, 12.0, 1.0, 20.0]
    average, found = WeightAverage([weight], horizon=3), []
    for step, value in enumerate(values, start=1):
        weight.fill_(value)
        average.update(step)
        average.swap()
        found.append(weight.item())
        average.swap()
        assert weight.item() == value
    assert found == pytest.approx([3, 4.5, 7, 7 * 2 / 3 + 1 / 3, 5 * 2 / 3 + 20 / 3])


def test_averaged_weights_get_batch_norm_statistics_of_their_own():
    model, chosen = build(
        "model=protoprop",
        "trainer.lr=3e-2",
        "trainer.average_epochs=1",
        "backbone.tuned_blocks=0",
        "trainer.augment=[]",
    )
    trainer = trainer_for(model, chosen)
    trainer.train_epoch()
    linear, _, norm = model.object_head.local
    features = linear(model.tokens(trainer.images.load().read(np.arange(96)))[:, 1:]).relu().flatten(0, 1)
    torch.testing.assert_close(norm.running_mean, features.mean(dim=0))
    torch.testing.assert_close(norm.running_var, features.var(dim=0), rtol=0.15, atol=1e-3)  # a mean over batches
    assert norm.momentum == 0.1


def test_a_narrower_backbone_takes_a_higher_rate_outside_the_groups():
    model, chosen = build(*SMALL, "trainer.lr=0.01", "trainer.lr_width=96", "+trainer.group_lr.labels=0.5")
    rates = {group["lr"] for group in trainer_for(model, chosen).optimizer.inner.param_groups}
    assert (model.backbone.width, rates) == (32, {0.03, 0.5})


def test_a_tensor_is_frozen_in_its_epochs_despite_momentum_and_decay(monkeypatch):
    monkeypatch.setattr(CompCos, "frozen_in", lambda self, epoch: [self.labels.objects] if epoch == 2 else [])
    model, chosen = build(*SMALL)
    trainer, moved = trainer_for(model, chosen), []
    for _ in range(3):
        before = deepcopy(model.labels.state_dict())
        trainer.train_epoch()
        moved.append([not torch.equal(before[name], getattr(model.labels, name)) for name in ("attributes", "objects")])
    assert moved == [[True, True], [True, False], [True, True]]


@pytest.mark.parametrize(
    ("values", "options", "best", "stops"),
    [
        ([1, 3, 3, 2], {"patience": 2}, 2, True),
        ([1, 3, 2], {"patience": 2}, 2, False),
        ([9, 1], {"select_from": 3, "patience": 1}, 2, False),
        ([9, 1, 2, 1], {"select_from": 3}, 3, False),
    ],
)
def test_the_best_epoch_and_early_stopping(values, options, best, stops):
    records = [{"epoch": epoch, "val/selection": value} for epoch, value in enumerate(values, start=1)]
    assert best_epoch(records, settings(**options)) == best
    assert has_run_out_of_patience(records, settings(**options)) == stops


EVERYTHING = (
    *("trainer.epochs=4", "trainer.warmup_epochs=1.5", "trainer.clip_norm=0.5", "trainer.select_metric=loss"),
    *("+trainer.group_lr.labels.objects=1e-4", "trainer.average_epochs=1", "trainer.augment=[crop,flip]"),
    *("backbone.tuned_blocks=1", "trainer.group_lr.backbone=1e-3"),
)


@pytest.mark.parametrize(
    "choice",
    [
        "trainer.optimizer=sgd trainer.schedule=cosine",
        "trainer.optimizer=adamw trainer.schedule=step trainer.step_epochs=1",
    ],
)
def test_all_of_it_resumes_bit_for_bit(monkeypatch, choice):
    train.main(small(*EVERYTHING, *choice.split(), "output_dir=whole"))
    train_epoch = Trainer.train_epoch

    def interrupted(self):
        if self.epochs_done == 2:
            raise KeyboardInterrupt
        return train_epoch(self)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train_epoch", interrupted)
        with pytest.raises(SystemExit):
            train.main(small(*EVERYTHING, *choice.split(), "output_dir=halves"))
    train.main(["resume=halves"])
    assert_same_run(Path("halves"), Path("whole"))
    lowest = min(history(Path("whole")), key=lambda record: record["val/closed/loss"])
    assert RunFolder(Path("whole")).results()["test"]["closed"]["epoch"] == lowest["epoch"]


def test_a_run_stops_when_its_patience_ends_and_stays_stopped():
    train.main(small("trainer.epochs=9", "trainer.patience=2", "trainer.lr=1e-12", "output_dir=run"))
    train.main(["resume=run"])
    assert (len(history(Path("run"))), RunFolder(Path("run")).is_finished) == (3, True)
