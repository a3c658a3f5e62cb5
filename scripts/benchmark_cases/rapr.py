"""RAPR's two costs beside the image tower: the prompts, and the databases."""

import json
from typing import cast

import numpy as np
import torch
from torch import Tensor

from czsl.data.feeding import Feeder, Pixels
from czsl.labels.base import PRIMITIVES
from czsl.models.rapr import Rapr
from czsl.training.images import TrainingSet
from tests.plain import prompts as plain_prompts

from .ade import loss_and_gradient
from .measuring import Case, Setup, close
from .workloads import UT_ZAPPOS, image_files, model_for, vocabulary_of

PAIRS, ATTRIBUTES = 1002, 74  # 13.5 pairs per attribute, as C-GQA's 5,592 and 413
TRAINING_IMAGES = 22_998
SMALL_CLIP = {
    "embed_dim": 128,
    "vision_cfg": {"image_size": 48, "patch_size": 8, "width": 128, "head_width": 32, "layers": 4},
    "text_cfg": {"width": 64, "heads": 2, "layers": 2},
}


def text_tower(setup: Setup) -> Case:
    vocabulary = vocabulary_of(ATTRIBUTES, 674, PAIRS, 1)
    labels = model_for(setup, vocabulary, "+experiment=csp_cgqa", "labels=soft_prompts", "labels.dropout=0.0")[0].labels
    pairs = torch.from_numpy(vocabulary.pairs["train"]).to(setup.runtime.device)
    direction = torch.randn(PAIRS, labels.width, device=setup.runtime.device)
    return Case(
        lambda: loss_and_gradient(labels, lambda: (labels.pair_table(pairs) * direction).sum()),
        lambda: loss_and_gradient(labels, lambda: (plain_prompts.pair_table(labels, pairs) * direction).sum()),
        close(1e-3),
    )


def database(setup: Setup) -> Case:
    """Both sides read and encode image files: the token cache, which would speed up czsl further, is off."""
    vocabulary = vocabulary_of(*UT_ZAPPOS)
    (setup.folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": SMALL_CLIP}))
    built, _ = model_for(setup, vocabulary, "+experiment=rapr_ut_zappos", f"backbone.name=local-dir:{setup.folder}")
    model = cast(Rapr, built).eval()
    pairs = np.random.default_rng(0).choice(vocabulary.pairs["train"], TRAINING_IMAGES)
    samples = image_files(setup.folder, pairs, (136, 102))
    feeder = Feeder(model.backbone, False, setup.runtime, cache_dir=None)
    training = TrainingSet(samples, model, feeder, augment=(), seed=0)
    databases = model.retrieval.attribute, model.retrieval.object

    @torch.no_grad()
    def fast() -> list[Tensor]:
        model.refresh(training, epochs_done=0)
        return [held.embeddings for held in databases]

    @torch.no_grad()
    def plain() -> list[Tensor]:
        batches = feeder.in_order(Pixels(samples.files, model.backbone.preprocessing), np.arange(len(samples)), "All")
        encoded = [model.adapt(model.tokens(pixels)) for _, pixels in batches]
        everything = [torch.cat([part.get(path) for part in encoded]) for path in PRIMITIVES]
        return [embeddings[held.rows] for embeddings, held in zip(everything, databases, strict=True)]

    return Case(fast, plain, close(1e-3))
