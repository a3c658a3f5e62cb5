"""Comparing runs, and the small runs that several test files start from."""

import json
import shutil
from functools import cache

import torch

from tests.helpers import arguments, scratch

# The cheapest model that has dropout. 96 images make three steps an epoch.
SMALL = ("model=compcos", "labels.vectors=random", "model.hidden_width=16", "trainer.lr=1e-2")
TIMES = ("train/images_per_second", "seconds")


@cache
def small_arguments():
    return tuple(arguments(*SMALL, "trainer.epochs=3"))


def small(*overrides):
    """A later override replaces an earlier one of the same key."""
    given = {text.partition("=")[0]: text for text in (*small_arguments(), *overrides)}
    unused = ("trainer.batch_size", "trainer.lr") if "trainer.epochs=0" in overrides else ()
    return [text for key, text in given.items() if key not in unused]


@cache
def small_run():
    """Shared, so use `copy_of_small_run` to change it."""
    from czsl.config.composition import compose
    from czsl.config.schema import RunSettings
    from czsl.training.run import fit

    folder = scratch() / "runs" / "small"
    fit(RunSettings.of(compose("train", small(f"output_dir={folder}"))))
    return folder


def copy_of_small_run(destination):
    return shutil.copytree(small_run(), destination)


def load(folder, name):
    return torch.load(folder / "checkpoints" / f"{name}.pt", weights_only=True)


def results(folder):
    return json.loads((folder / "results.json").read_text())


def history(folder):
    """Without the figures that depend on the clock."""
    records = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    return [{key: value for key, value in record.items() if key not in TIMES} for record in records]


def epochs(folder):
    return [record["epoch"] for record in history(folder)]


def assert_same_run(folder, expected):
    assert results(folder) == results(expected)
    assert history(folder) == history(expected)
    for name in "best", "last":
        ours, theirs = load(folder, name), load(expected, name)
        assert (ours["epoch"], ours["calibration"]) == (theirs["epoch"], theirs["calibration"])
        assert_identical(ours["model"], theirs["model"], name)
    assert_identical(ours["trainer"]["state"], theirs["trainer"]["state"], "trainer")


def assert_identical(ours, theirs, place):
    if isinstance(ours, torch.Tensor):
        assert torch.equal(ours, theirs), place
    elif isinstance(ours, dict):
        assert ours.keys() == theirs.keys(), place
        for key in ours:
            assert_identical(ours[key], theirs[key], f"{place}/{key}")
    elif isinstance(ours, list | tuple):
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_identical(*pair, f"{place}/{index}")
    else:
        assert ours == theirs, place
