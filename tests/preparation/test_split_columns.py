import pytest

from czsl.preparation.config import TableSettings
from czsl.preparation.tables import read_table
from czsl.utils.errors import CzslError


def splits(folder, headings, cells, **columns):
    rows = "".join(f"{number}.jpg,red,hat,{cell}\n" for number, cell in enumerate(cells.split(" ")))
    (folder / "labels.csv").write_text(f"image,attribute,object,{headings}\n{rows}")
    return [entry.split for entry in read_table(folder / "labels.csv", TableSettings(columns=columns))]


@pytest.mark.parametrize(
    ("headings", "cells", "expected"),
    [
        ("is_valid", "False True False", ["train", "val", "train"]),
        ("Is Test", "0 1 0", ["train", "test", "train"]),
        ("is_training_image", "1 0 1", ["train", "test", "train"]),
        ("holdout", " x ", ["train", "test", "train"]),
        ("validation", "no YES no", ["train", "val", "train"]),
        ("is_val,is_test", "0,0 1,0 0,1", ["train", "val", "test"]),
        ("train,val,test", "1,0,0 0,1,0 0,0,1", ["train", "val", "test"]),
        ("is_valid,set", "1,train 1,test 1,val", ["train", "test", "val"]),
        ("in_stock", "0 1 0", [None, None, None]),
    ],
)
def test_flags_give_the_split(tmp_path, headings, cells, expected):
    assert splits(tmp_path, headings, cells) == expected


def test_a_named_flag_is_taken_at_its_word(tmp_path):
    assert splits(tmp_path, "is_valid", "1 1 0", split="is_valid") == ["val", "val", "train"]


@pytest.mark.parametrize(
    ("headings", "cells", "message"),
    [
        ("is_valid", "1 1 0", "marks most rows"),
        ("is_valid", "WAHR FALSCH FALSCH", "'is_valid' looks like a split, but holds falsch, wahr"),
        ("partition", "0 1 2", "'partition' looks like a split"),
        ("kfold", "0 3 4", "'kfold' looks like a split"),
        ("train_test", "a b a", "'train_test' looks like a split"),
        ("set", "0 1 0", "'set' looks like a split"),
        ("is_val,is_test", "0,0 1,1 0,0", "row 3: the split is 'test and val'"),
        ("note", " test ", "no split in row 2, 4"),
    ],
)
def test_a_column_that_looks_like_a_split_is_never_passed_over(tmp_path, headings, cells, message):
    with pytest.raises(CzslError, match=message):
        splits(tmp_path, headings, cells)
