import csv
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from czsl.data.demo import ATTRIBUTES, OBJECTS
from czsl.predict import main
from czsl.utils.output import as_cell
from tests.helpers import finished_run, miniature_dataset, train
from tests.inference.support import image_file, names_in, predictor

SOURCE = "red_star/000.jpg"


def predict(*arguments):
    main([f"checkpoint={finished_run('compcos')}", "device=cpu", *arguments])


def test_a_folder_is_labelled_past_an_unreadable_file(tmp_path, capsys):
    (tmp_path / "in" / "deeper").mkdir(parents=True)
    for name in "=1+1.jpg", "deeper/größe, 2.JPG":
        shutil.copy(image_file(SOURCE), tmp_path / "in" / name)
    (tmp_path / "in" / "broken.png").write_text("not a picture")
    (tmp_path / "in" / "notes.txt").write_text("not a picture either")
    predict(f"images={tmp_path / 'in'}", "topk=2", f"output_dir={tmp_path}")

    assert (tmp_path / "predictions.csv").read_bytes().startswith(b"\xef\xbb\xbfimage,rank,attribute,object,score")
    with (tmp_path / "predictions.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    names = "'=1+1.jpg", "deeper/größe, 2.JPG"
    assert [(row["image"], row["rank"]) for row in rows] == [(name, rank) for name in names for rank in "12"]
    printed = capsys.readouterr()
    for row, expected in zip(rows, 2 * predictor("compcos").predict(image_file(SOURCE), 2), strict=True):
        assert (row["attribute"], row["object"], row["seen"]) == (*names_in(expected), str(expected.seen).lower())
        assert float(row["score"]) == pytest.approx(expected.score, abs=1e-3)
        assert f"{expected.attribute} {expected.object}" in printed.out
    assert "broken.png: it is not an image" in printed.err
    assert printed.err.count("no image suffix (1): 1 '.txt'") == 1
    assert "Labelled 2 images and skipped 1" in printed.out


def test_a_table_is_replaced_until_it_is_edited(tmp_path):
    table, arguments = tmp_path / "predictions.csv", (f"images={image_file(SOURCE)}", f"output_dir={tmp_path}")
    for topk in 2, 1:
        predict(*arguments, f"topk={topk}")
        assert len(table.read_text().splitlines()) == 1 + topk
    table.write_text(edited := table.read_text() + "checked\n")
    with pytest.raises(SystemExit, match=r"holds predictions\.csv"):
        main(["checkpoint=never-opened", *arguments])
    assert table.read_text() == edited


@pytest.mark.parametrize("key", ["cache_tokens=true", "cache_limit_gb=1", "cache_memory_gb=1", "new_names=true"])
def test_a_key_that_would_do_nothing_is_refused(key):
    with pytest.raises(SystemExit, match=f"{key.partition('=')[0]} would have no effect"):
        predict(f"images={image_file(SOURCE)}", key)


def test_the_vectors_of_new_names_are_cached_in_cache_dir_and_get_no_probability(tmp_path, capsys):
    words, rng = ("amber", *ATTRIBUTES, *OBJECTS), np.random.default_rng(0)
    (tmp_path / "glove.txt").write_text("".join(f"{word} {' '.join(map(str, rng.normal(size=8)))}\n" for word in words))
    train(tmp_path / "run", "model=compcos", "labels.vectors=glove", f"word_vectors.glove={tmp_path / 'glove.txt'}")
    (tmp_path / "pairs.txt").write_text("amber star\nred star\n")
    places = {"checkpoint": "run", "pairs": "pairs.txt", "cache_dir": "chosen", "output_dir": "out"}
    main([f"images={image_file(SOURCE)}", *(f"{key}={tmp_path / name}" for key, name in places.items())])
    assert len(list((tmp_path / "chosen/word_vectors").glob("*.gz"))) == 1
    assert not Path(os.environ["CZSL_CACHE"]).exists()
    with (tmp_path / "out/predictions.csv").open(newline="") as file:
        assert [row["probability"] for row in csv.DictReader(file)] == ["", ""]
    assert "the candidates hold new names" in capsys.readouterr().err


def test_mistakes_end_in_a_message_and_leave_no_table(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad" / "a.jpg").write_bytes(image_file(SOURCE).read_bytes()[:200])
    for images, message in [
        ("nowhere", "no file or folder at"),
        ("empty", "holds no image"),
        ("bad", "No image in .* can be read"),
        ("bad/a.jpg", r"Cannot read the image .*a\.jpg"),
    ]:
        with pytest.raises(SystemExit, match=message):
            predict(f"images={tmp_path / images}", f"output_dir={tmp_path / 'out'}")
    assert not list(tmp_path.rglob("*predictions*"))
    with pytest.raises(SystemExit, match="inside the dataset"):
        predict(f"images={image_file(SOURCE)}", f"output_dir={miniature_dataset() / 'out'}")


@pytest.mark.parametrize("name", ["=A1", "+x", "-x", "@x", " =x", "007", "1e5", "1/2", "3-4", "mar1", "TRUE", "'x"])
def test_what_a_spreadsheet_would_change_gets_an_apostrophe(name):
    assert as_cell(name) == f"'{name}"


def test_other_names_stay_and_control_characters_are_spelled_out():
    assert [as_cell(name) for name in ("red", "007.jpg", "a=b", "a\tb")] == ["red", "007.jpg", "a=b", "a\\tb"]
