import pytest

from czsl.errors import CzslError
from czsl.preparation.folder_trees import read_folder_tree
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


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["red_hat", "navy_blue_casual_shoes"], ": 'navy_blue_casual_shoes'. Nest them"),
        (["navy_blue shoes", "dark red_hat"], "'dark red_hat', 'navy_blue shoes'"),
        (["red_hat", "misc"], ": 'misc'"),
        (["red_hat", "red_hat/more"], "two depths, as in 'red_hat' and 'red_hat/more'"),
        (["red/hat/more"], "red/hat/more"),
        (["red_hat", "."], "in no labelled folder"),
        ([], "no images"),
    ],
)
def test_unclear_trees_are_refused(tmp_path, folders, message):
    with pytest.raises(CzslError, match=message):
        read(tmp_path, folders)
