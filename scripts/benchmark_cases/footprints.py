"""What scripts/memory.py measures of one untrained model at C-GQA's sizes. Each returns a line to print."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from czsl.config.composition import compose
from czsl.config.schema import RunSettings
from czsl.data.dataset import Dataset, Samples
from czsl.models.builder import ModelBuilder
from czsl.runs.stored_run import LoadedModel
from czsl.utils.errors import CzslError

from .measuring import Setup, with_peak_memory
from .products import WithoutProducts
from .workloads import CGQA, image_files, labelled, untrained, vocabulary_of

TRAINING_IMAGES, SCORED_IMAGES = 26_920, 256


class _Lookalikes:
    """Training images that are all alike, so that a model fills its databases without encoding them all."""

    seed = 0

    def __init__(self, trained: LoadedModel) -> None:
        self.trained = trained
        pairs = np.resize(trained.model.vocabulary.pairs["train"], (TRAINING_IMAGES, 2))
        self.samples = Samples([f"{row}.jpg" for row in range(len(pairs))], [""] * len(pairs), pairs)

    def pixels(self, *shape: int) -> Tensor:
        side, device = self.trained.model.backbone.preprocessing.crop, self.trained.runtime.device
        return torch.randint(256, (*shape, 3, side, side), dtype=torch.uint8, device=device)

    def encode(self, rows: np.ndarray, encoder: Callable[[Tensor], Tensor]) -> Tensor:
        with self.trained.runtime.autocast():
            return encoder(self.trained.model.tokens(self.pixels(1))).repeat_interleave(len(rows), dim=0)


def training_step(setup: Setup, experiment: str, overrides: Sequence[str]) -> str:
    """One forward and backward pass, from pixels. On a CPU, its linear layers' arithmetic could take hours."""
    name = experiment if experiment.endswith("_cgqa") else f"{experiment}_cgqa"
    with WithoutProducts() if setup.runtime.device.type == "cpu" else nullcontext():
        return _step_sizes(setup, _ready(setup, [f"+experiment={name}"], overrides))


def _step_sizes(setup: Setup, training: _Lookalikes) -> str:
    model, device = training.trained.model.train(), setup.runtime.device
    views, images = 3 if model.needs_partners else 1, training.trained.settings.trainer.batch_size
    rows = torch.arange(views * images, device=device).view(views, images)
    pixels, pairs = training.pixels(views, images), torch.from_numpy(training.samples.pairs).to(device)[rows]

    def step() -> None:
        with setup.runtime.autocast():
            loss = model(pixels, pairs[0], rows[0], *([pairs[1:]] if model.needs_partners else [])).total
        loss.backward()

    weights = sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))
    adam = 2 * sum(parameter.nbytes for parameter in model.parameters() if parameter.requires_grad)
    peak = 1e6 * (with_peak_memory(step, device)[1] or math.nan)
    parts = {"weights": weights, "Adam": adam, f"a step of {images} images": peak, "together": weights + adam + peak}
    return ", ".join(f"{part} {size / 1e9:.2f} GB" for part, size in parts.items())


def all_pairs(setup: Setup, model: str, overrides: Sequence[str], clip: str | None) -> str:
    """The open world's validation, with every fusion. `model` is a config's name, or a class as `module.Name`."""
    target = model if "." in model else None
    choices = [f"model={'compcos' if target else model}"]
    groups = [override for override in overrides if override.startswith(("backbone=", "labels="))]
    backbone = compose("train", untrained(setup, *choices, *groups))["backbone"]
    if not backbone["_target_"].startswith("czsl.backbones.clip."):
        choices += [] if any(group.startswith("backbone=") for group in groups) else ["backbone=resnet18"]
    elif clip is None:
        raise CzslError("This model is built on CLIP. Name a small one with --clip, as for backbone.name.")
    else:  # it may have fewer blocks than the config tunes
        tuned = [f"backbone.{key}=all" for key, value in backbone.items() if key.endswith("_blocks") and value]
        choices += [f"backbone.name={clip}", *tuned]

    training = _ready(setup, choices, overrides, target)
    vocabulary = training.trained.model.vocabulary
    scored = image_files(setup.folder, labelled(vocabulary, "val", SCORED_IMAGES), (136, 102))
    dataset = Dataset(setup.folder, vocabulary, {"train": training.samples, "val": scored, "test": scored})
    training.trained.evaluator(dataset).validate(["open"])
    line = f"{len(scored)} images x {math.prod(vocabulary.shape):,} pairs"
    if setup.runtime.device.type == "cuda":
        line += f", {torch.cuda.max_memory_allocated() / 1e9:.2f} GB on the GPU"
    return line


def _ready(setup: Setup, choices: Sequence[str], overrides: Sequence[str], target: str | None = None) -> _Lookalikes:
    """The model as it is before its first epoch, with random word vectors. `target` replaces its class."""
    if target is not None:  # its options are new keys, and the only ones of the section that stay
        overrides = [f"++{text.lstrip('+')}" if text.lstrip("+").startswith("model.") else text for text in overrides]
    config = compose("train", untrained(setup, *choices, *overrides))
    if target is not None:
        keys = [text.partition("=")[0].split(".")[1] for text in overrides if text.startswith("++model.")]
        config["model"] = {"_target_": target} | {key: config["model"][key] for key in keys}
    if "vectors" in config["labels"] and not any(override.startswith("labels.vectors=") for override in overrides):
        config["labels"]["vectors"] = "random"
    settings = RunSettings.of(config)
    torch.manual_seed(0)
    model, _ = ModelBuilder(settings).build_new(vocabulary_of(*CGQA))
    training = _Lookalikes(LoadedModel(settings, model.to(setup.runtime.device).eval(), None, setup.runtime))
    with torch.no_grad():
        model.refresh(training, epochs_done=0)
    return training
