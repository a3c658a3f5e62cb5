import gzip
import struct

import numpy as np
import pytest

from czsl.config.composition import compose, with_changes
from czsl.config.migrations import method_digest, method_settings
from czsl.data.vocabulary import SPLITS, Vocabulary
from czsl.labels import word_vectors
from czsl.labels.word_tables import WordLookup
from czsl.labels.word_vectors import read_word_vectors
from czsl.utils.errors import CzslError
from tests.data.builders import logged
from tests.helpers import SHARED, needs_shared

VECTORS = {"Red": [1, 0, 0], "red": [2, 0, 0], "café": [0, 4, -0.5], "hat": [0, 0, 6], "red_hat": [7, 7, 7]}
TEXT = "".join(f"{word} {' '.join(map(str, vector))}\n" for word, vector in VECTORS.items())


def binary(ending=b"\n"):
    entries = (word.encode() + b" " + struct.pack("<3f", *vector) + ending for word, vector in VECTORS.items())
    return b"5 3\n" + b"".join(entries)


def read(folder, content, names, aliases=None):
    (folder / "vectors").write_bytes(content)
    return read_word_vectors(folder / "vectors", names, aliases or {}, folder / "cache")


FORMS = {
    **{encoding: TEXT.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")},
    "crlf, tabs and empty lines": TEXT.replace("\n", "\r\n\r\n").replace(" ", "\t").encode(),
    "a phrase before its first word": TEXT.replace("café", "hat . . 9 9 9\ncafé").encode(),
    "word2vec text": f"5 3\n{TEXT}".encode(),
    "fastText": ("5 3\n" + TEXT.replace("\n", " \n")).encode(),
    "Numberbatch": gzip.compress(f"6 3\n## 0.0295 -0.0405 -0.0341\n{TEXT}".encode()),
    "word2vec binary": binary(),
    "word2vec binary without newlines": binary(b""),
    "gzipped text": gzip.compress(TEXT.encode()),
    "gzipped binary": gzip.compress(binary()),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_vectors(tmp_path, monkeypatch, form):
    monkeypatch.setattr(word_vectors, "_BLOCK", 32)  # so that entries straddle blocks
    table = read(tmp_path, FORMS[form], list(VECTORS))
    assert table.dtype == np.float32
    assert table.tolist() == list(VECTORS.values())


def test_a_name_is_looked_up_whole_then_in_lower_case_then_by_parts(tmp_path):
    names = ["Red", "RED", "Red_Hat", "red.Hat", "red-odd hat", "Nubuck"]
    table = read(tmp_path, TEXT.encode(), names, aliases={"Nubuck": "café hat"})
    assert table.tolist() == [[1, 0, 0], [2, 0, 0], [7, 7, 7], [1, 0, 3], [1, 0, 3], [0, 2, 2.75]]


def test_an_alias_is_looked_up_joined_and_gives_way_to_the_label_if_a_word_is_lacking(tmp_path):
    aliases = {"Cap": "Red hat", "café": "odd hat", "Red": "hat café", "Beret": "odd hat"}
    table = read(tmp_path, TEXT.encode(), list(aliases), aliases)
    assert table.tolist() == [[7, 7, 7], [0, 4, -0.5], [0, 2, 2.75], [0, 0, 6]]


@pytest.mark.parametrize("header", ["", "9 3\n"])
@pytest.mark.parametrize("space", "\u00a0\x85\u2028\u2029\u3000\x0b\x0c\x1c\x1f")
def test_a_token_may_be_or_hold_a_unicode_space(tmp_path, header, space):
    content = f"{header}{space} 9 9 9\nred{space} 9 9 9\n{space}hat 9 9 9\n{TEXT}{space} 9 9 9\n"
    assert read(tmp_path, content.encode(), list(VECTORS)).tolist() == list(VECTORS.values())


@pytest.mark.parametrize("head", range(3))
def test_the_head_that_tells_the_encoding_may_end_inside_a_character(tmp_path, monkeypatch, head):
    monkeypatch.setattr(word_vectors, "_HEAD", head)
    assert read(tmp_path, f"{'中' * 2000} 9 9 9\n{TEXT}".encode(), ["café"]).tolist() == [VECTORS["café"]]


def test_a_cache_that_cannot_be_written_only_warns(tmp_path):
    (tmp_path / "cache").touch()
    with logged() as messages:
        assert read(tmp_path, TEXT.encode(), ["hat"]).tolist() == [[0, 0, 6]]
    assert "without the cache" in messages[-1]


def test_names_without_a_vector_are_listed(tmp_path):
    with logged() as messages:
        assert read(tmp_path, TEXT.encode(), ["odd", "hat", "odd hat"]).tolist() == [[0, 0, 0], [0, 0, 6], [0, 0, 6]]
    assert "has no vector for odd." in messages[-2]
    assert "only some words of odd hat," in messages[-1]


def test_nubuck_is_grainy_leather_in_glove_alone_unless_it_has_an_alias(tmp_path):
    (tmp_path / "vectors").write_text("nubuck 1 0\ngrainy 0 2\nleather 0 4\nhat 5 5\n")
    vocabulary = Vocabulary.from_names({split: [("Nubuck", "hat")] for split in SPLITS})
    files = dict.fromkeys(("glove", "word2vec"), tmp_path / "vectors")
    for aliases, expected in ({}, [0, 3, 1, 0]), ({"Nubuck": "leather"}, [0, 4, 0, 4]):
        assert WordLookup(vocabulary, aliases, None, files, "", tmp_path)(list(files))[0].tolist() == expected


def test_only_a_run_that_read_the_former_fasttext_file_is_another_method():
    for source, is_same in ("glove", True), ("fasttext", False):
        new = compose("train", ["model=compcos", "dataset=demo", f"labels.vectors={source}"])
        assert new["word_vectors"]["fasttext"].endswith("/cc.en.300.vec.gz")
        old = with_changes(new, {"word_vectors.fasttext": f"{new['data_dir']}/word_vectors/crawl-300d-2M.vec"})
        assert (method_settings(old) == method_settings(new)) is is_same
        assert (method_digest(old) == method_digest(new)) is is_same


def test_the_cache_serves_until_the_file_changes_or_it_is_damaged(tmp_path):
    read(tmp_path, TEXT.encode(), ["hat"])
    with logged() as messages:
        assert read_word_vectors(tmp_path / "vectors", ["hat"], {}, tmp_path / "cache").tolist() == [[0, 0, 6]]
    assert messages == []
    next(tmp_path.glob("cache/word_vectors/*")).write_text("{")
    assert read_word_vectors(tmp_path / "vectors", ["hat"], {}, tmp_path / "cache").tolist() == [[0, 0, 6]]
    assert read(tmp_path, b"hat 1 2 3\n", ["hat"]).tolist() == [[1, 2, 3]]


BAD = {
    "it is empty": b"",
    "line 5 is not a word and 3 numbers": TEXT.encode()[:-4],
    "cut off after 5 of 9 words": f"9 3\n{TEXT}".encode(),
    "cut off after 4 of 5 words": binary()[:-6],
    "ended before": gzip.compress(binary())[:-5],
    "line 1 is not a word": b"<!DOCTYPE html>\n<html>",
    "NaN": b"hat 1 nan 3\n",
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, cause):
    with pytest.raises(CzslError, match=cause):
        read(tmp_path, BAD[cause], ["hat"])


def test_a_missing_file_names_the_command(tmp_path):
    with pytest.raises(CzslError, match=r"czsl prepare vectors=glove$"):
        read_word_vectors(tmp_path / "glove.6B.300d.txt", ["hat"], {}, tmp_path)


@needs_shared
def test_real_glove_matches_numpy(tmp_path):
    path = SHARED / "data/splits/mit-states/glove.300d.txt"
    words = [line.split()[0] for line in path.read_text().splitlines()]
    expected = np.loadtxt(path, usecols=range(1, 301), dtype=np.float32)
    np.testing.assert_array_equal(read_word_vectors(path, words, {}, tmp_path), expected)


@needs_shared
@pytest.mark.parametrize("name", ["word2vec.txt", "fasttext.txt"])
def test_a_file_keyed_by_the_zappos_labels_gives_each_its_own_vector(tmp_path, name):
    path = SHARED / "data/splits/ut-zappos" / name
    labels = np.loadtxt(path, usecols=0, dtype=str, skiprows=1).tolist()
    expected = np.loadtxt(path, usecols=range(1, 301), dtype=np.float32, skiprows=1)
    aliases = compose("prepare", ["dataset=ut_zappos"])["dataset"]["aliases"]
    assert len(labels) == 28
    assert aliases.keys() < set(labels)
    np.testing.assert_array_equal(read_word_vectors(path, labels, aliases, tmp_path), expected)
