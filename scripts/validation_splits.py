"""Makes further validation splits of a dataset's training and validation images. They hold no test image.

python scripts/validation_splits.py DATASET_DIR OUT --count 7    writes the datasets OUT/1 to OUT/7

Each has as many seen and unseen validation pairs as the original, and within a quarter of as many validation images.
A dataset must have a test split, so that repeats validation. Add `dataset.tolerate=[identical_images,repeated_images]`.
"""

import argparse
import os
from pathlib import Path

import numpy as np

from czsl.config.schema import DatasetSettings
from czsl.data.layout import read_layout, write_layout
from czsl.utils.errors import CzslError

DRAWS = 10_000


def held_out(pairs: np.ndarray, training_images: int, seed: int) -> np.ndarray:
    """bool [N]: the new validation images. `pairs` [N, 2] labels the old training images, then the validation ones."""
    distinct, classes = np.unique(pairs, axis=0, return_inverse=True)
    validated = np.unique(classes[training_images:])
    unseen_count = len(np.setdiff1d(validated, classes[:training_images]))
    # UT-Zappos lists a product's colours together, and its own split holds out each seen pair's last fifth. A random
    # fifth would leave a twin in training for two images in three, and reward a model for remembering it.
    last_fifth = np.zeros(len(pairs), bool)
    for pair in range(len(distinct)):
        rows = np.flatnonzero(classes == pair)
        last_fifth[rows[len(rows) - len(rows) // 5 :]] = True
    rng = np.random.default_rng(seed)
    for _ in range(DRAWS):
        unseen, seen = np.split(rng.permutation(len(distinct))[: len(validated)], [unseen_count])
        chosen = np.isin(classes, unseen) | (np.isin(classes, seen) & last_fifth)
        trains_all = all(np.isin(distinct[:, column], pairs[~chosen, column]).all() for column in (0, 1))
        if trains_all and abs(chosen.sum() / (len(pairs) - training_images) - 1) < 0.25:
            return chosen
    raise CzslError(f"None of {DRAWS:,} draws gave a split of the original's size that trains every name.")


def write_splits(root: Path, out: Path, count: int) -> None:
    dataset = read_layout(DatasetSettings(name="custom", root=root))
    train, val = dataset.splits["train"], dataset.splits["val"]
    pairs = np.concatenate([train.pairs, val.pairs])
    files = [*train.files, *val.files]
    images = Path(os.path.commonpath(files))
    attributes, objects = dataset.vocabulary.attributes, dataset.vocabulary.objects
    for seed in range(1, count + 1):
        sets = np.where(held_out(pairs, len(train), seed), "val", "train").tolist()
        records = [
            {"image": os.path.relpath(file, images), "attr": attributes[a], "obj": objects[o], "set": split}
            for file, (a, o), split in zip(files, pairs, sets, strict=True)
        ]
        folder = out / str(seed)
        folder.mkdir(parents=True)
        (folder / "images").symlink_to(images.resolve())
        write_layout(folder, records + [record | {"set": "test"} for record in records if record["set"] == "val"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--count", type=int, default=7)
    arguments = parser.parse_args()
    write_splits(arguments.root, arguments.out, arguments.count)


if __name__ == "__main__":
    main()
