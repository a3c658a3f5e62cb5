"""Untrained models on the miniatures, and comparing a fast form with a plain one."""

from functools import cache

import numpy as np
import torch

from czsl.building import Blueprint
from czsl.data.feeding import Feeder
from czsl.data.opening import open_dataset
from czsl.runtime import Runtime
from czsl.training.trainer import Trainer
from tests.helpers import scratch, settings_for


@cache
def dataset():
    settings = settings_for()
    return open_dataset(settings.dataset, settings.cache_dir)


def build(*overrides, vocabulary=None):
    settings = settings_for(*overrides)
    torch.manual_seed(0)
    return Blueprint(settings).build_new(vocabulary or dataset().vocabulary)[0], settings


def trainer_for(model, settings, runtime=None):
    runtime = runtime or Runtime(torch.device("cpu"))
    feeder = Feeder(model.to(runtime.device).backbone, model.reads_patches, runtime, scratch() / "cache")
    trainer = Trainer(model, dataset().splits["train"], feeder, settings.trainer, seed=0)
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


def dense_scores(model, tokens, pairs, fusion):
    """[B, P] through the evaluator's own scorer."""
    from czsl.evaluation.scoring import Candidates, Scorer

    candidates = Candidates.of(pairs, model.vocabulary.seen)
    scorer = Scorer(model.label_tables(candidates.pairs), candidates, [fusion], topk=1)
    with torch.no_grad():
        embeddings = model.embed(tokens).normalised()
    columns = [scorer.best(embeddings, np.tile(pair, (len(tokens), 1))).true_scores[:, 0] for pair in pairs]
    return torch.from_numpy(np.stack(columns, axis=1))
