"""ADE's training against Algorithm 1 as printed. Dropout is off on both sides, so that their answers compare."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from czsl.data.loader import Loader, Pixels
from czsl.data.sampler import plan_epoch
from czsl.models.base import Batch
from czsl.training.trainer import Trainer
from tests.plain import ade as plain_ade

from .measuring import Case, Setup, close
from .workloads import UT_ZAPPOS, image_files, model_for, vocabulary_of

BATCH = 32
OVERRIDES = "+experiment=ade_ut_zappos", "recipe=paper", "labels.vectors=random", "model.dropout=0.0"


def loss_and_gradient(module: nn.Module, loss: Callable[[], Tensor]) -> list[Tensor]:
    value = loss()
    gradients = torch.autograd.grad(value, [parameter for parameter in module.parameters() if parameter.requires_grad])
    return [value.detach(), *gradients]


def heads(setup: Setup) -> Case:
    vocabulary, device = vocabulary_of(*UT_ZAPPOS), setup.runtime.device
    model, _ = model_for(setup, vocabulary, *OVERRIDES)
    pairs = torch.from_numpy(vocabulary.pairs["train"][:BATCH]).to(device)
    batch = Batch(torch.randn(3, BATCH, 197, 768, device=device), pairs, torch.arange(BATCH, device=device))
    return Case(
        lambda: loss_and_gradient(model, lambda: model.losses(batch).total),
        lambda: loss_and_gradient(model, lambda: plain_ade.training_loss(model, *batch.views, pairs)),
        close(2e-2),  # rounding can tip the solver to another, equally good flow
        has_products=True,
    )


def step(setup: Setup) -> Case:
    vocabulary, device = vocabulary_of(*UT_ZAPPOS), setup.runtime.device
    model, settings = model_for(setup, vocabulary, *OVERRIDES)
    samples = image_files(setup.folder, vocabulary.pairs["train"][:BATCH], (136, 102))
    (share,) = plan_epoch(samples.pairs, True, BATCH, 1, np.random.default_rng(0), rank=0, ranks=1)
    plain_model = deepcopy(model)
    trained = [parameter for parameter in plain_model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(trained, settings.trainer.lr, weight_decay=settings.trainer.weight_decay, fused=True)
    loader = Loader(model.backbone, True, setup.runtime, setup.folder / "cache")
    trainer = Trainer(model, samples, loader, settings.trainer, seed=0)
    cache, pixels = trainer.images.load(), Pixels(samples.files, model.backbone.preprocessing)

    def fast() -> list[Tensor]:
        ((rows, inputs),) = loader.batches(cache, [share.rows])
        return [trainer.train_step(share, inputs, rows).total.detach()]

    def plain() -> list[Tensor]:
        views = [plain_model.backbone.frozen_tokens(pixels.read(rows).to(device), True).float() for rows in share.rows]
        loss = plain_ade.training_loss(plain_model, *views, trainer.pairs[share.rows[0]])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return [loss.detach()]

    return Case(fast, plain, close(1e-3), has_products=True)
