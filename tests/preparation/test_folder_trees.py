import pytest

from czsl.preparation.folder_trees import read_folder_tree
from czsl.utils.errors import CzslError
from tests.data.builders import write_files

JUNK = [".DS_Store", "__MACOSX/red_hat/._1.jpg", "Thumbs.db", "README.txt"]


def read(root, folders):
    write_files(root, dict.fromkeys([*(f"{folder}/1.jpg" for folder in folders), *JUNK], b""))
    return sorted((*entry.pair, entry.split) for entry in read_folder_tree(root))


@pytest.mark.parametrize(
    "folders",
    [
        ["navy_blue casual_shoes", "Red Hat"],
        ["Navy Blue_Casual Shoes", "red_hat"],
        ["navy blue/casual_shoes", "red/hat"],
        ["images/navy_blue/casual_shoes", "images/red/hat"],
    ],
)
def test_every_form_gives_the_same_labels(tmp_path, folders):
    assert read(tmp_path, folders) == [("navy_blue", "casual_shoes", None), ("red", "hat", None)]


def test_two_word_names_may_mix_their_signs(tmp_path):
    assert read(tmp_path, ["red_hat", "blue bag"]) == [("blue", "bag", None), ("red", "hat", None)]


def test_top_folders_may_give_the_split(tmp_path):
    found = read(tmp_path, ["Train/red_hat", "validation/red_bag", "test/blue_hat"])
    assert found == [("blue", "hat", "test"), ("red", "bag", "val"), ("red", "hat", "train")]


@pytest.mark.parametrize("form", ["{0}_hat/{1}", "{0}/hat/{1}", "images/{1}/{0}/hat"])
def test_any_level_may_give_the_split(tmp_path, form):
    found = read(tmp_path, [form.format("blue", "test"), form.format("red", "train")])
    assert found == [("blue", "hat", "test"), ("red", "hat", "train")]


def test_a_train_may_be_an_object(tmp_path):
    found = read(tmp_path, ["red/train", "red/test_tube", "old/train_set"])
    assert found == [("old", "train_set", None), ("red", "test_tube", None), ("red", "train", None)]


def test_odd_splits_do_not_matter_if_the_split_is_remade(tmp_path):
    write_files(tmp_path, {f"{split}/red_hat/1.jpg": b"" for split in ("train", "test", "extra")})
    assert {(*entry.pair, entry.split) for entry in read_folder_tree(tmp_path, True)} == {("red", "hat", None)}


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["red_hat", "navy_blue_casual_shoes"], ": 'navy_blue_casual_shoes'. Nest them"),
        (["navy_blue shoes", "dark red_hat"], "'dark red_hat', 'navy_blue shoes'"),
        (["red_hat", "misc"], ": 'misc'"),
        (["red_hat", "red_hat/more"], "two depths, as in 'red_hat' and 'red_hat/more'"),
        (["red/hat/more"], "red/hat/more"),
        (["red_hat", "."], "in no labelled folder"),
        (["train/red_hat", "eval/red_hat"], "not train, val or test: 'eval'"),
        (["train/red_hat", "val/red_hat", "extra/red_hat"], "not train, val or test: 'extra'"),
        (["red_hat/train", "red_hat/val", "red_bag"], "not train, val or test: 'red_bag'"),
        (["photos/red_hat", "photos/blue_bag"], r"give source=\S+/photos\."),
        (["photos/train/red_hat", "photos/val/red_hat"], r"give source=\S+/photos\."),
        ([], "no images"),
    ],
)
def test_unclear_trees_are_refused(tmp_path, folders, message):
    with pytest.raises(CzslError, match=message):
        read(tmp_path, folders)
