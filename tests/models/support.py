"""Untrained models on the miniatures, and comparing a fast form with a plain one."""

from functools import cache

import numpy as np
import torch

from czsl.data.checks import open_dataset
from czsl.evaluation.scorer import Candidates, Scorer
from czsl.models.builder import ModelBuilder
from czsl.runs.stored_run import LoadedModel
from czsl.training.trainer import Trainer
from czsl.utils.device import Runtime
from tests.helpers import settings_for


@cache
def dataset():
    settings = settings_for()
    return open_dataset(settings.dataset, settings.cache_dir)


def build(*overrides, vocabulary=None):
    settings = settings_for(*overrides)
    torch.manual_seed(0)
    return ModelBuilder(settings).build_new(vocabulary or dataset().vocabulary)[0], settings


def trainer_for(model, settings, runtime=None):
    runtime = runtime or Runtime(torch.device("cpu"))
    loader = LoadedModel(settings, model.to(runtime.device), None, runtime).loader(dataset())
    trainer = Trainer(model, dataset().splits["train"], loader, settings.trainer, seed=0)
    trainer.refresh()
    return trainer


def some_rows(count=6):
    return np.random.default_rng(0).permutation(len(dataset().splits["train"]))[:count]


def trainable(module):
    return {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}


@torch.no_grad()
def shaken(model):
    """Off the starting point, where zero biases and unit gains would hide a wrong fold; without dropout."""
    for parameter in trainable(model).values():
        parameter += 0.1 * torch.randn_like(parameter)
    return model.eval()


def assert_same_value_and_gradients(module, fast, plain, tolerance=1e-8):
    torch.testing.assert_close(fast, plain, rtol=tolerance, atol=tolerance)
    parameters = trainable(module)
    ours, theirs = (
        dict(zip(parameters, torch.autograd.grad(value, list(parameters.values()), retain_graph=True), strict=True))
        for value in (fast, plain)
    )
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)


def dense_scores(model, tokens, pairs, fusion=None, world="closed"):
    """[B, P] through the evaluator's own scorer."""
    candidates = Candidates(pairs, model.vocabulary.seen, [None], [0, len(pairs)])
    with torch.no_grad():
        scorer = Scorer(model.scoring(world), candidates, [fusion or model.fusions()[0]], Runtime(model.device))
    return scorer.dense(scorer.images(tokens))
