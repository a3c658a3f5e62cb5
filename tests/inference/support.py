"""What the tests of predict, retrieve and report share."""

import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import torch
import yaml
from PIL import Image

from czsl import Predictor
from czsl.config.composition import with_changes
from czsl.runs.checkpoint import Checkpoint
from czsl.runs.folder import RunFolder
from tests.helpers import finished_run, miniature_dataset


@cache
def predictor(model, **options):
    return Predictor(finished_run(model), device="cpu", **options)


def stored_predictions(model):
    return RunFolder(finished_run(model)).test_predictions()


def image_file(name):
    return miniature_dataset() / "images" / name


def names_in(prediction):
    return prediction.attribute, prediction.object


def pair_of(name):
    """The miniature dataset keeps each pair's images in a folder called ATTRIBUTE_OBJECT."""
    return tuple(name.split("/")[0].split("_"))


def without_dataset(model, folder):
    """A copy of a run whose config and checkpoint point to a dataset that is not there."""
    run = RunFolder(shutil.copytree(finished_run(model), folder))
    stored = Checkpoint.read(run.best_checkpoint)
    config = with_changes(stored.config, {"dataset.root": str(folder / "gone"), "cache_dir": str(folder / "gone")})
    replace(stored, config=config).write(run.best_checkpoint)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return folder


@torch.no_grad()
def plain_embeddings(model, files):
    """Per path, unit vectors from the model's contract alone."""
    pixels = torch.stack([model.backbone.preprocessing.pixels(Image.open(file).convert("RGB")) for file in files])
    raw = {
        path: vectors.numpy()
        for path, vectors in model.embed(model.tokens(pixels))._asdict().items()
        if vectors is not None
    }
    return {path: vectors / np.linalg.norm(vectors, axis=1, keepdims=True) for path, vectors in raw.items()}
