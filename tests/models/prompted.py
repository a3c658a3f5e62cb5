"""The methods on CLIP's prompts, with the miniature CLIP and a vocabulary in which some pairs belong to no split."""

import torch

from czsl.models import parts
from czsl.models.base import Batch
from tests.models.made_up import SMALL
from tests.models.support import build, dense_scores, shaken


def prompted(name, *overrides, vocabulary=SMALL):
    """In float64, off its starting point and without dropout."""
    return shaken(build(f"model={name}", *overrides, vocabulary=vocabulary)[0]).double()


def batch_of(model, *shape):
    """Every other seen pair, with random tokens of `shape`."""
    pairs = torch.from_numpy(model.vocabulary.pairs["train"][1::2])
    tokens = torch.randn(1, len(pairs), *shape, model.backbone.width, dtype=torch.float64)
    return Batch(tokens, pairs, torch.arange(len(pairs)))


def use_small_chunks(model, monkeypatch):
    model.labels.chunk_size = 4
    monkeypatch.setattr(parts, "CPU_NUMBERS", 400)


def assert_scores(model, tokens, world, expected):
    """`expected` [B, P] is over the world's whole list. Any of its pairs, in any order, get those for a lone image."""
    pairs = model.world_pairs(world).numpy()
    torch.testing.assert_close(dense_scores(model, tokens, pairs, world=world), expected.float())
    some = [9, 2, 5]
    torch.testing.assert_close(dense_scores(model, tokens[1:2], pairs[some], world=world), expected[1:2, some].float())
