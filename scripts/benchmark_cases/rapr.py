"""RAPR's costs: the frozen image tower, a training step, the prompts, and the databases."""

import json
from typing import Any, cast
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.backbones.clip import ClipBackbone
from czsl.data.loader import Loader, Pixels
from czsl.labels.base import PRIMITIVES, Paths
from czsl.models.rapr import Rapr
from czsl.training.trainer import TrainingSet
from czsl.utils.device import Runtime
from tests.plain import prompts as plain_prompts
from tests.plain import rapr as plain_rapr

from .ade import loss_and_gradient
from .measuring import Case, Setup, close
from .workloads import UT_ZAPPOS, image_files, model_for, vocabulary_of

PAIRS, ATTRIBUTES = 1002, 74  # 13.5 pairs per attribute, as C-GQA's 5,592 and 413
TRAINING_IMAGES = 22_998
PAPER = "+experiment=rapr_ut_zappos", "recipe=paper"
STEP_IMAGES, FROZEN_IMAGES = 128, 16
SMALL_CLIP = {
    "embed_dim": 128,
    "vision_cfg": {"image_size": 48, "patch_size": 8, "width": 128, "head_width": 32, "layers": 4},
    "text_cfg": {"width": 64, "heads": 2, "layers": 2},
}


def frozen_pass(setup: Setup) -> Case:
    """czsl with `precision=auto`, which also keeps the patch tokens, beside open_clip in fp32."""
    model, _ = model_for(setup, vocabulary_of(*UT_ZAPPOS), "+experiment=clip_zero_shot_ut_zappos")
    backbone = cast(ClipBackbone, model.backbone)
    runtime = Runtime.choose(str(setup.runtime.device))
    pixels = torch.randint(256, (FROZEN_IMAGES, 3, 224, 224), dtype=torch.uint8, device=runtime.device)

    @torch.no_grad()
    def fast() -> Tensor:
        with runtime.autocast():
            tokens = backbone.frozen_tokens(pixels, patches=True)
        return backbone.project(tokens[:, 0].float())

    @torch.no_grad()
    def plain() -> Tensor:
        return backbone.clip.encode_image(backbone.normalise(pixels))

    def check(ours: Tensor, theirs: Tensor) -> None:
        if not (cosine := float(F.cosine_similarity(ours, theirs).min())) >= 0.999:
            raise AssertionError(f"The two sides have a cosine of {cosine:.4f}, and 0.999 is required.")

    return Case(fast, plain, check)


def step(setup: Setup) -> Case:
    """Forward and backward from cached ViT-L/14 tokens. The plain side has three whole transformer blocks, and eight
    tokens for each prompt. Retrieval and the losses are the same on both sides."""
    vocabulary = vocabulary_of(*UT_ZAPPOS)
    overrides = "+experiment=rapr_ut_zappos", "budget=cpu", "labels.dropout=0.0", "model.adapter_dropout=0.0"
    model, settings = model_for(setup, vocabulary, *overrides)
    model, device = cast(Rapr, model), setup.runtime.device
    seen = torch.from_numpy(vocabulary.pairs["train"]).to(device)
    for database, primitives in zip((model.retrieval.attribute, model.retrieval.object), vocabulary.shape, strict=True):
        entries = primitives * settings.model["images_per_primitive"]
        database.embeddings = torch.randn(entries, model.labels.width, device=device)
        database.pairs = seen[torch.randint(len(seen), (entries,))]
    tokens = torch.randn(1, STEP_IMAGES, 257, model.backbone.width, device=device).half()
    batch = tokens, seen[torch.randint(len(seen), (STEP_IMAGES,))], torch.arange(STEP_IMAGES, device=device)

    def adapt(tokens: Tensor) -> Paths:
        return Paths(*(plain_rapr.adapted(model, settings.model, path, tokens) for path in model.paths))

    def tables(pairs: Tensor) -> Paths:
        return Paths(plain_prompts.pair_table(model.labels, pairs), *plain_prompts.primitive_tables(model.labels))

    def fast() -> Any:
        return loss_and_gradient(model, lambda: model(*batch).total)

    def plain() -> Any:
        with patch.object(model, "adapt", adapt), patch.object(model.labels, "forward", tables):
            return fast()

    return Case(fast, plain, close(1e-3), has_products=True)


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
    built, _ = model_for(setup, vocabulary, *PAPER, f"backbone.name=local-dir:{setup.folder}")
    model = cast(Rapr, built).eval()
    pairs = np.random.default_rng(0).choice(vocabulary.pairs["train"], TRAINING_IMAGES)
    samples = image_files(setup.folder, pairs, (136, 102))
    loader = Loader(model.backbone, False, setup.runtime, cache_dir=None)
    training = TrainingSet(samples, model, loader, augment=(), seed=0)
    databases = model.retrieval.attribute, model.retrieval.object

    @torch.no_grad()
    def fast() -> list[Tensor]:
        model.refresh(training, epochs_done=0)
        return [held.embeddings for held in databases]

    @torch.no_grad()
    def plain() -> list[Tensor]:
        batches = loader.in_order(Pixels(samples.files, model.backbone.preprocessing), np.arange(len(samples)), "All")
        encoded = [model.adapt(model.tokens(pixels)) for _, pixels in batches]
        everything = [torch.cat([part.get(path) for part in encoded]) for path in PRIMITIVES]
        return [embeddings[held.rows] for embeddings, held in zip(everything, databases, strict=True)]

    return Case(fast, plain, close(1e-3))
