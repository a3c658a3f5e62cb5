import pytest

from czsl.data.pair_files import read_pairs
from czsl.data.text import as_label
from czsl.utils.errors import CzslError
from tests.helpers import SHARED, needs_shared

PAIRS = [("red", "café"), ("navy_blue", "casual_shoes"), ("18+", "film"), ("na", "42")]
CLEAN = "red café\nnavy_blue casual_shoes\n18+ film\nna 42\n"


def read(path, content, pairs=PAIRS):
    path.write_bytes(content)
    found = read_pairs(path, {attribute for attribute, _ in pairs}, {obj for _, obj in pairs})
    return [(as_label(attribute), as_label(obj)) for attribute, obj in found]


VARIANTS = {
    **{encoding: CLEAN.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
    **{f"separator {sign!r}": CLEAN.replace(" ", sign).encode() for sign in ("\t", ",", "; ", "  ")},
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "no last newline": CLEAN.strip().encode(),
    "empty rows and stray spaces": CLEAN.replace("\n", " \n\n,,\n ").encode(),
    "title and header": f"Training pairs\nattribute object\n{CLEAN}".encode(),
    "comments": CLEAN.replace("\n", "\n# red film\n#na film\n", 1).encode(),
    "capitals and spaces in names": CLEAN.replace("_", " ").title().encode(),
    "quoted": "".join(f'"{attribute}","{obj}"\n' for attribute, obj in PAIRS).encode(),
    "accent apart": CLEAN.replace("é", "e\u0301").encode(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_give_the_same_pairs(tmp_path, variant):
    assert read(tmp_path / "pairs.txt", VARIANTS[variant]) == PAIRS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"red hat\ndark blue hat\n", "line 2: cannot tell the attribute from the object in 'dark blue hat'"),
        (b"red hat\nred\n", "line 2: cannot tell"),
        (b"\n", "lists no pair"),
        (b"\x89PNG\r\n\x00\x81", "is not text"),
    ],
)
def test_unclear_files_are_refused(tmp_path, content, message):
    with pytest.raises(CzslError, match=message):
        read(tmp_path / "pairs.txt", content, [("red", "hat"), ("dark", "blue_hat"), ("dark_blue", "hat")])


@needs_shared
@pytest.mark.parametrize(("benchmark", "separator"), [("cgqa", " "), ("vaw-czsl", "+")])
def test_every_real_pair_is_read(tmp_path, benchmark, separator):
    text = (SHARED / "data/splits" / benchmark / "all_pairs.tsv").read_text()
    pairs = [tuple(line.split("\t")) for line in text.splitlines()]
    assert read(tmp_path / "pairs.txt", text.replace("\t", separator).encode(), pairs) == pairs


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("name", ["é", "℃", "€", "x²", "靴", "قبعة", "👟"])
def test_a_short_file_of_odd_names_is_not_taken_for_another_encoding(tmp_path, encoding, name):
    assert read(tmp_path / "pairs.txt", f"{name} {name}\n".encode(encoding), [(name, name)]) == [(name, name)]
