import pytest

from czsl.preparation.entries import Entry, check_labels
from czsl.utils.errors import CzslError

KNOWN = ["Black", "White", "Off White", "1", "t-shirt"]


def check(label, column):
    pairs = [(name, "x") if column == "attribute" else ("x", name) for name in [*KNOWN, label]]
    return check_labels([Entry.of(f"{row}.jpg", *pair, row=row) for row, pair in enumerate(pairs, 2)], "labels.csv")


@pytest.mark.parametrize("column", ["attribute", "object"])
@pytest.mark.parametrize(
    ("message", "labels"),
    [
        ("several labels", ["Black/White", "black, white", "Gold | Off White", "Black;White", "Black + Red"]),
        ("several labels", ["Black & White", "White and Black", "Black\uff0cWhite"]),
        ("a list of labels", ['{"choices": ["red", "blue"]}', "['red']", "[red, blue]", "('red', 'blue')"]),
        ("differ only in", ["1.0", "tshirt", "T Shirt", "Off-White", "Black."]),
    ],
)
def test_a_label_that_would_become_a_false_class_is_refused(message, labels, column):
    for label in labels:
        with pytest.raises(CzslError, match=rf"(?i){column}.*{message}.*row 7"):
            check(label, column)


@pytest.mark.parametrize(
    "label", ["Black White", "Black-White", "Black & Decker", "1/2", "1,5", "-1", ".1", "1+", "N/A", "Red (dark)"]
)
def test_other_labels_of_several_words_or_signs_are_valid(label):
    assert check(label, "attribute") is None
