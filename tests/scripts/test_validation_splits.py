"""scripts/validation_splits.py"""

import sys
from pathlib import Path

import numpy as np
import pytest

from czsl.config.schema import DatasetSettings
from czsl.data.layout import read_layout
from czsl.utils.errors import CzslError
from tests.helpers import REPOSITORY, miniature_dataset

sys.path.append(str(REPOSITORY / "scripts"))  # as Python does for a script

from validation_splits import held_out, write_splits


@pytest.mark.parametrize("seed", range(5))
def test_unseen_pairs_leave_whole_and_seen_ones_give_their_last_fifth(seed):
    grid = np.argwhere(np.ones((4, 4)))
    training = np.repeat(grid[3:], 10, axis=0)
    validation = np.repeat(grid[:5], [10, 10, 10, 2, 2], axis=0)  # three unseen pairs and two seen ones
    pairs = np.concatenate([training, validation])
    chosen = held_out(pairs, len(training), seed)
    by_pair = [chosen[(pairs == pair).all(axis=1)] for pair in grid]
    assert sum(own.all() for own in by_pair) == 3
    assert [own[-2:].all() and not own[:-2].any() for own in by_pair if own.any() and not own.all()] == [True, True]
    assert [set(column) for column in pairs[~chosen].T] == [{0, 1, 2, 3}] * 2


def test_a_dataset_that_cannot_be_split_again_is_refused():
    with pytest.raises(CzslError, match="trains every name"):
        held_out(np.array([[0, 0], [1, 1]]), 1, 0)


def test_a_new_split_has_the_training_and_validation_images_and_no_test_image():
    def labelled(root, *splits):
        dataset = read_layout(DatasetSettings(name="custom", root=root))
        samples = [dataset.splits[split] for split in splits]
        return sorted((Path(f).resolve(), *p) for own in samples for f, p in zip(own.files, own.pairs, strict=True))

    write_splits(miniature_dataset(), Path("out"), 1)
    assert labelled(Path("out/1"), "train", "val") == labelled(miniature_dataset(), "train", "val")
    assert labelled(Path("out/1"), "test") == labelled(Path("out/1"), "val") != labelled(miniature_dataset(), "val")
