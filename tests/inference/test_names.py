import pytest

from czsl import CzslError
from czsl.data.vocabulary import SPLITS, Vocabulary
from czsl.inference.names import Names

PAIRS = [("Faux.Fur", "Shoes.Heels"), ("navy_blue", "orange"), ("orange", "casual_shoes")]
NAMES = Names(Vocabulary.from_names(dict.fromkeys(SPLITS, PAIRS)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Navy Blue  casual shoes", [{"attribute": "navy_blue", "object": "casual_shoes"}]),
        ("faux fur shoes heels", [{"attribute": "Faux.Fur", "object": "Shoes.Heels"}]),
        ("Faux.Fur", [{"attribute": "Faux.Fur"}]),
        ("orange", [{"attribute": "orange"}, {"object": "orange"}]),
    ],
)
def test_a_text_is_read_in_every_way_that_fits(text, expected):
    assert list(map(NAMES.spelled, NAMES.concepts(text))) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("navy bleu orange", "no attribute 'navy_bleu'. The nearest are: navy_blue"),
        ("casual shoe", "no object 'casual_shoe'. The nearest are: casual_shoes"),
        ("casual shoes navy blue", "object first. Write: navy_blue casual_shoes"),
        (" ", "is empty"),
        ("orange", "does not name one pair"),
    ],
)
def test_an_unknown_pair_gets_a_way_out(text, message):
    with pytest.raises(CzslError, match=message):
        NAMES.pair(text)


def test_a_file_of_pairs_names_its_unknown_words(tmp_path):
    (tmp_path / "pairs.txt").write_text("orange orange\nornage orange\n")
    with pytest.raises(CzslError, match=r"pairs\.txt has pairs.*\n.*'ornage'. The nearest are: orange"):
        NAMES.pairs(tmp_path / "pairs.txt")


@pytest.mark.parametrize(
    "text",
    [
        "navy blue,orange\norange,casual shoes\n",
        "My pairs\nNote;Object;Attribute\nx;orange;Navy Blue\n;;\ny;casual shoes;orange\n",
        "# mine\nnavy blue,orange\n# orange,orange\n#orange orange\norange,casual shoes\n",
        "attribute,object\nnavy blue,orange\n# orange,orange\nattribute,object\norange,casual shoes\n",
        "id,attribute,object\n#1,navy blue,orange\n# the rest,,\n#2,orange,casual shoes\n",
        "image,rank,attribute,object\na.jpg,1,orange,casual_shoes\nb.jpg,1,navy_blue,orange\n",
    ],
)
def test_a_table_of_pairs_is_read_by_its_header_if_it_has_one(text, tmp_path):
    (tmp_path / "pairs.csv").write_text(text)
    assert NAMES.pairs(tmp_path / "pairs.csv").tolist() == [[1, 2], [2, 1]]


def test_only_comments_and_a_header_are_passed_over(tmp_path):
    (tmp_path / "pairs.txt").write_text("# mine\nAttribute Object\norange orange\n# navy_blue orange\n")
    assert NAMES.pairs(tmp_path / "pairs.txt").tolist() == [[2, 2]]
    (tmp_path / "pairs.txt").write_text("ornage oranges\norange orange\n")
    with pytest.raises(CzslError, match="no attribute 'ornage'"):
        NAMES.pairs(tmp_path / "pairs.txt")


@pytest.mark.parametrize("listed", [[(1, 2)], [1, 2], [None], 5, [("orange", None)]])
def test_pairs_must_be_names(listed):
    with pytest.raises(CzslError, match="two names, as text"):
        NAMES.pairs(listed)


def test_a_table_with_half_a_pair_is_refused(tmp_path):
    (tmp_path / "pairs.csv").write_text("attribute,object\norange,orange\norange\n")
    with pytest.raises(CzslError, match=r"pairs\.csv, row 3 lacks its object"):
        NAMES.pairs(tmp_path / "pairs.csv")
