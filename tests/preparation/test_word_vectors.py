import gzip
import struct

import pytest

from czsl.config.composition import compose
from czsl.labels.word_vectors import read_word_vectors
from czsl.utils.errors import CzslError
from tests.data.builders import read_files, write_files
from tests.preparation.support import prepare, zipped

RED = list(range(300))
GLOVE = f"the{' 0.5' * 300}\nred {' '.join(map(str, RED))}\n".encode()
WORD2VEC = b"1 300\nred " + struct.pack("<300f", *RED)
DOWNLOADS = {
    "glove": zipped({"glove.6B.50d.txt": b"red 1 2\n", "glove.6B.300d.txt": GLOVE}),
    "word2vec": gzip.compress(WORD2VEC),
}


@pytest.mark.parametrize("kind", DOWNLOADS)
def test_vectors_land_where_training_looks(tmp_path, server, command, kind):
    arguments = [f"vectors={kind}", f"vector_sources.{kind}={server.offer('vectors', DOWNLOADS[kind])}"]
    command(*arguments)
    training = compose("train", ["dataset=demo", f"data_dir={tmp_path / 'data'}"])
    (file,) = (tmp_path / "data/word_vectors").glob("[!.]*")
    assert str(file) == training["word_vectors"][kind]
    assert read_word_vectors(file, ["red"], {}, tmp_path / "cache").tolist() == [RED]
    assert "are ready" in prepare(tmp_path, *arguments)
    assert len(server.requests) == 1


def test_fasttext_is_fetched_and_unzipped(tmp_path, server):
    content = zipped({"cc.en.300.vec": b"2 300\n" + GLOVE.replace(b"\n", b" \n")})
    prepare(tmp_path, "vectors=fasttext", f"vector_sources.fasttext={server.offer('vectors', content)}")
    file = tmp_path / "data/word_vectors/cc.en.300.vec.gz"
    assert read_word_vectors(file, ["red"], {}, tmp_path / "cache").tolist() == [RED]


def test_a_users_file_is_stored_as_its_new_name_says(tmp_path):
    write_files(tmp_path, {"glove.gz": gzip.compress(GLOVE), "vectors.bin": WORD2VEC})
    prepare(tmp_path, "vectors=glove", f"archives={tmp_path / 'glove.gz'}")
    prepare(tmp_path, "vectors=word2vec", f"archives={tmp_path / 'vectors.bin'}")
    stored = read_files(tmp_path / "data/word_vectors")
    assert stored["glove.6B.300d.txt"] == GLOVE
    assert gzip.decompress(stored["GoogleNews-vectors-negative300.bin.gz"]) == WORD2VEC
    with pytest.raises(CzslError, match="overwrite=true"):
        prepare(tmp_path, "vectors=glove", f"archives={tmp_path / 'glove.gz'}")


def test_checking_reports_a_missing_or_cut_file_and_fetches_nothing(tmp_path, server):
    arguments = ["vectors=glove", "check=true", f"vector_sources.glove={server.offer('vectors', DOWNLOADS['glove'])}"]
    with pytest.raises(CzslError, match="There are no word vectors"):
        prepare(tmp_path, *arguments)
    write_files(tmp_path, {"data/word_vectors/glove.6B.300d.txt": GLOVE[:-100]})
    with pytest.raises(CzslError, match="vectors=glove overwrite=true"):
        prepare(tmp_path, *arguments)
    assert server.requests == []


WRONG = {
    "not a word and 300 numbers": GLOVE[:-100],
    "have 2 numbers each": b"red 1 2\n",
    "does not hold glove.6B.300d.txt": zipped({"glove.6B.50d.txt": b"red 1 2\n"}),
    "is a web page": b"<html>",
}


@pytest.mark.parametrize("message", WRONG)
def test_a_wrong_file_is_neither_installed_nor_deleted(tmp_path, message):
    write_files(tmp_path, {"given": WRONG[message]})
    with pytest.raises(CzslError, match=message):
        prepare(tmp_path, "vectors=glove", f"archives={tmp_path / 'given'}")
    assert not list(tmp_path.glob("data/word_vectors/[!.]*"))
    assert (tmp_path / "given").read_bytes() == WRONG[message]
