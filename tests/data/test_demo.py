import numpy as np
import pytest

from czsl.config.schema import DatasetSettings
from czsl.data.checks import open_dataset
from czsl.data.demo import generate_demo
from czsl.data.images import load_image
from czsl.utils.errors import CzslError
from tests.data.builders import METADATA, read_files


def generated(root, seed=0):
    generate_demo(root, seed=seed, images_per_pair=1, size=24)
    return {name: content for name, content in read_files(root).items() if name != METADATA}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    root = tmp_path_factory.mktemp("generated") / "demo"
    generated(root)
    return open_dataset(DatasetSettings(name="demo", root=root), root.parent / "cache")


def test_val_and_test_have_unseen_pairs_of_their_own(demo):
    seen, val, test = (demo.vocabulary.grid(split) for split in ("train", "val", "test"))
    assert (seen.sum(), (val & ~seen).sum(), (test & ~seen).sum(), (val & test & ~seen).sum()) == (24, 6, 6, 0)
    assert (seen.sum(axis=0) == 4).all()
    assert (seen.sum(axis=1) == 4).all()


@pytest.mark.parametrize(("channel", "colour"), list(enumerate(["red", "green", "blue"])))
def test_images_show_their_colour(demo, channel, colour):
    files = [file for samples in demo.splits.values() for file in samples.files if f"/{colour}_" in file]
    assert np.mean([np.asarray(load_image(file))[8:16, 8:16] for file in files], axis=(0, 1, 2)).argmax() == channel


def test_the_seed_decides_the_images_and_a_dataset_is_kept(demo, tmp_path):
    kept = generated(demo.root, seed=1)
    assert kept == generated(tmp_path / "same", seed=0) != generated(tmp_path / "other", seed=1)


def test_a_folder_in_use_is_left_alone(tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    with pytest.raises(CzslError, match="is not empty"):
        generate_demo(tmp_path)
    assert read_files(tmp_path) == {"mine.txt": b"mine"}
