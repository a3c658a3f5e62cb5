"""A miniature catalogue with two kinds of attribute, and a run on it."""

import itertools
from functools import cache

import numpy as np
from PIL import Image

from czsl import prepare
from tests.helpers import scratch, train

COLOURS = {"Red": (230, 40, 40), "Green": (40, 200, 60), "Blue": (50, 70, 240), "Gold": (230, 200, 40)}
MATERIALS = {"Leather": 20, "Wool": 90, "Canvas": 160, "Silk": 230}  # the grey of the background
PRODUCTS = {"Hat": np.s_[:12], "Belt": np.s_[10:22], "Boot": np.s_[20:], "Scarf": np.s_[:, 10:22]}


def write_catalogue(folder, photos=2):
    """labels.csv, with `photos` of each combination. Every seventh has no material."""
    (folder / "images").mkdir(parents=True)
    random, lines = np.random.default_rng(0), ["image,colour,material,product"]
    for number, (colour, material, product, _) in enumerate(
        itertools.product(COLOURS, MATERIALS, PRODUCTS, range(photos))
    ):
        pixels = np.full((32, 32, 3), MATERIALS[material])
        pixels[PRODUCTS[product]] = COLOURS[colour]
        pixels = pixels + np.kron(random.integers(-20, 21, (8, 8, 1)), np.ones((4, 4, 1), int))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"images/{number}.png")
        lines.append(f"images/{number}.png,{colour},{material if number % 7 else ''},{product}")
    (folder / "labels.csv").write_text("\n".join(lines) + "\n")
    return folder / "labels.csv"


@cache
def kinds_dataset():
    source, root = write_catalogue(scratch() / "catalogue"), scratch() / "kinds"
    prepare.main([f"source={source}", "table.columns.attribute=[colour,material]", f"dataset.root={root}"])
    return root


@cache
def kinds_run(model):
    folder = scratch() / "runs" / f"kinds-{model}"
    train(folder, f"model={model}", f"dataset.root={kinds_dataset()}", "trainer.epochs=3", "trainer.lr=3e-3")
    return folder
