"""A miniature CLIP, a miniature dataset, and runs on them. Nothing here downloads."""

import atexit
import json
import shutil
import tempfile
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from czsl.config.composition import compose

REPOSITORY = Path(__file__).resolve().parents[1]
SHARED = REPOSITORY.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the reference data in ../shared")

MODELS = ("rapr", "ade", "clip_zero_shot", "csp", "compcos", "primitives")  # of the first release


@cache
def scratch():
    folder = Path(tempfile.mkdtemp(prefix="czsl-tests-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@cache
def miniature_clip(seed=0):
    """A `local-dir:` name: 32 px, 17 tokens of width 32, two blocks per tower. The stored checkpoints in
    tests/fixtures need these very weights, so they come from NumPy's legacy generator, whose stream is frozen."""
    import open_clip
    import torch
    from safetensors.torch import save_file

    config = {
        "embed_dim": 16,
        "vision_cfg": {"image_size": 32, "patch_size": 8, "width": 32, "head_width": 16, "layers": 2},
        "text_cfg": {"context_length": 24, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 2},
    }
    weights = {}
    for name, tensor in open_clip.CLIP(**config).state_dict().items():
        noise = np.random.RandomState(zlib.crc32(name.encode()) ^ seed).standard_normal(tuple(tensor.shape))
        spread = tensor[0].numel() ** -0.5 if tensor.ndim > 1 else 0.1
        centre = 3.0 if name == "logit_scale" else 1.0 if "ln_" in name and name.endswith("weight") else 0.0
        weights[name] = torch.tensor(centre + spread * noise, dtype=torch.float32)
    folder = scratch() / f"clip-{seed}"
    folder.mkdir(exist_ok=True)
    save_file(weights, folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return f"local-dir:{folder}"


@cache
def miniature_dataset():
    """6 x 6 pairs; 96 training, 48 validation and 48 test images. Shared, so copy it before changing it."""
    from czsl.data.demo import generate_demo

    generate_demo(scratch() / "shapes", images_per_pair=4, size=32)
    return scratch() / "shapes"


@cache
def _config_to_shrink(*overrides):
    return compose("train", overrides)


def arguments(*overrides):
    """`overrides` for czsl.train, after those that shrink any model or experiment to one epoch on the miniatures."""
    given = {override.partition("=")[0].lstrip("+") for override in overrides}
    defaults = {"backbone": "clip", "dataset.root": miniature_dataset(), "cache_dir": scratch() / "cache"}
    defaults |= {"device": "cpu", "trainer.batch_size": 32}
    if "backbone" not in given:
        defaults["backbone.name"] = miniature_clip()

    def merged():
        return [f"{key}={value}" for key, value in defaults.items() if key not in given] + list(overrides)

    config = _config_to_shrink(*(text for text in merged() if not text.startswith("output_dir=")))
    defaults["trainer.epochs"] = min(config["trainer"]["epochs"], 1)
    if config["trainer"]["epochs"] == 0:
        del defaults["trainer.batch_size"]  # it would be refused
    for key in "lora_blocks", "adapter_blocks", "tuned_blocks":
        if config["backbone"].get(key):
            defaults[f"backbone.{key}"] = 1
    for section in "labels", "feasibility":
        if config[section].get("vectors") not in (None, "random"):
            defaults[f"{section}.vectors"] = "clip" if "backbone" not in given else "random"
    return merged()


def overrides_for_fit(**others):
    """The same for czsl.fit, for a model with word tables."""
    small = {"backbone": "clip", "backbone.name": miniature_clip(), "labels.vectors": "random", "device": "cpu"}
    small |= {"dataset.root": miniature_dataset(), "cache_dir": scratch() / "cache"}
    batch = {} if others.get("trainer.epochs") == 0 else {"trainer.batch_size": 32}  # without epochs it is refused
    return small | {"trainer.epochs": 1} | batch | others


def settings_for(*overrides):
    from czsl.config.schema import RunSettings

    return RunSettings.of(compose("train", arguments(*overrides)))


def train(output_dir, *overrides):
    """Trains in this process, as in `train(folder, "model=ade", "seed=1")`, and returns the results."""
    from czsl.training.run import fit

    return fit(settings_for(f"output_dir={output_dir}", *overrides)).results()


@cache
def finished_run(model):
    """The folder of a two-epoch run of a model. Shared, so copy it before changing it."""
    folder = scratch() / "runs" / model
    epochs = 0 if model == "clip_zero_shot" else 2
    extra = ("backbone.lora_blocks=1", "feasibility.vectors=clip") if model == "rapr" else ()
    train(folder, f"model={model}", f"trainer.epochs={epochs}", "trainer.lr=3e-3", *extra)
    return folder
