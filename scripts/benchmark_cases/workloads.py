"""Seeded data at the benchmarks' sizes, and models on random weights."""

from pathlib import Path

import numpy as np
from PIL import Image

from czsl.config.composition import compose
from czsl.config.schema import RunSettings
from czsl.data.dataset import Samples
from czsl.data.vocabulary import Vocabulary
from czsl.models.base import Model
from czsl.models.builder import ModelBuilder

from .measuring import Setup

# attributes, objects, seen pairs, unseen pairs in val and in test
UT_ZAPPOS = 16, 12, 83, 15
MIT_STATES = 115, 245, 1262, 400
CGQA = 413, 674, 5592, 923


def vocabulary_of(attributes: int, objects: int, seen: int, unseen: int) -> Vocabulary:
    """Random pairs, in which every attribute and object is seen."""
    longer = np.arange(max(attributes, objects))
    covering = longer % attributes * objects + longer % objects
    others = np.setdiff1d(np.arange(attributes * objects), covering)
    ids = np.concatenate([covering, np.random.default_rng(0).permutation(others)])
    splits = np.split(ids[: seen + 2 * unseen], [seen, seen + unseen])
    pairs = (np.stack(np.divmod(np.sort(split), objects), axis=1) for split in splits)
    return Vocabulary(
        tuple(f"a{index}" for index in range(attributes)),
        tuple(f"o{index}" for index in range(objects)),
        dict(zip(("train", "val", "test"), pairs, strict=True)),
    )


def labelled(vocabulary: Vocabulary, split: str, images: int) -> np.ndarray:
    """[images, 2]: an unseen pair of the split and a seen pair, in turn."""
    rng = np.random.default_rng(0)
    seen, unseen = (rng.choice(vocabulary.pairs[name], images) for name in ("train", split))
    return np.where(np.arange(images)[:, None] % 2, seen, unseen)


def untrained(setup: Setup, *overrides: str) -> list[str]:
    """`overrides`, and those with which nothing is downloaded or written outside the set-up's folder."""
    places = f"dataset.root={setup.folder}", f"cache_dir={setup.folder / 'cache'}"
    return [*overrides, "backbone.random_weights=true", "feasibility.vectors=null", *places]


def model_for(setup: Setup, vocabulary: Vocabulary, *overrides: str) -> tuple[Model, RunSettings]:
    settings = RunSettings.of(compose("train", untrained(setup, *overrides)))
    model, _ = ModelBuilder(settings).build_new(vocabulary)
    return model.to(setup.runtime.device), settings


def image_files(folder: Path, pairs: np.ndarray, size: tuple[int, int]) -> Samples:
    """A smooth random JPEG for each of `pairs`."""
    rng = np.random.default_rng(0)
    names = [f"{index}.jpg" for index in range(len(pairs))]
    for name in names:
        Image.fromarray(rng.integers(256, size=(6, 6, 3), dtype=np.uint8)).resize(size).save(folder / name)
    return Samples(names, [str(folder / name) for name in names], pairs)
