"""Models built without a config, and batches for them, on made-up features and word vectors."""

import numpy as np
import torch

from czsl.backbones.base import Backbone
from czsl.config.composition import compose
from czsl.config.schema import RunSettings
from czsl.data.sampler import sample_partners
from czsl.data.transforms import Preprocessing
from czsl.data.vocabulary import Vocabulary
from czsl.labels.base import LabelContext
from czsl.models.base import Batch
from czsl.models.builder import ModelBuilder
from tests.models.support import dense_scores, shaken, trainable


def vocabulary_of(shape, train, val=(), test=()):
    attributes, objects = ([f"{kind}{i}" for i in range(count)] for kind, count in zip("ao", shape, strict=True))
    pairs = {"train": train, "val": val, "test": test}
    return Vocabulary.from_dict({"attributes": attributes, "objects": objects, "pairs": pairs})


# Attribute 3 has one object, and object 4 one attribute. Seven pairs belong to no split.
SEEN = [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 3), (2, 1), (2, 2), (2, 4), (3, 3)]
SMALL = vocabulary_of((4, 5), SEEN, [(1, 2), (2, 0)], [(0, 3)])


def _parts(kind, vocabulary, features, words):
    torch.manual_seed(0)
    backbone = Backbone(features, Preprocessing(32, 32, "bilinear", (0.5,) * 3, (0.5,) * 3))
    return backbone, LabelContext(vocabulary, backbone, kind.paths, lambda _: torch.randn(sum(vocabulary.shape), words))


def small_model(kind, labels, vocabulary=SMALL, words=12, **options):
    """In float64, off its starting point and without dropout."""
    backbone, context = _parts(kind, vocabulary, 10, words)
    return shaken(kind(backbone, labels(context), **options)).double()


def experiment_model(name, *overrides, vocabulary=None):
    """An experiment's model at ResNet-18's width, with 300-wide vectors and by default UT-Zappos's 16 x 12 labels."""
    builder = ModelBuilder(RunSettings.of(compose("train", [f"+experiment={name}", *overrides])))
    backbone, context = _parts(builder.model.kind, vocabulary or vocabulary_of((16, 12), SEEN), 512, 300)
    return builder.model.build(backbone, builder.labels.build(context))


def parameter_count(model):
    return sum(parameter.numel() for parameter in trainable(model).values())


def batch_for(model, repeats=2):
    """Every seen pair, with the partners that training would draw. A grid has four positions."""
    pairs, rng = np.tile(model.vocabulary.pairs["train"], (repeats, 1)), np.random.default_rng(0)
    partners = torch.from_numpy(np.stack([pairs[sample_partners(pairs, column, rng)] for column in (0, 1)]))
    shape = (3 if model.needs_partners else 1, len(pairs), 5 if model.reads_patches else 1, model.backbone.width)
    views = torch.randn(shape, dtype=torch.float64)
    return Batch(views, torch.from_numpy(pairs), torch.arange(len(pairs)), partners if model.needs_partners else None)


def part_of(batch, rows):
    partners = None if batch.partner_pairs is None else batch.partner_pairs[:, rows]
    return Batch(batch.views[:, rows], batch.pairs[rows], batch.rows[rows], partners)


def assert_scores(model, plain, world="open"):
    """The evaluator's scores are `plain(tokens, pairs)`, over all pairs of a world."""
    tokens, pairs = batch_for(model.float().eval()).tokens.float(), model.world_pairs(world).numpy()
    torch.testing.assert_close(dense_scores(model, tokens, pairs, world=world), plain(tokens, pairs))
