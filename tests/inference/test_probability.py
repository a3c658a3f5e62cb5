import copy
import csv
import pickle
import shutil
from dataclasses import asdict, replace

import numpy as np
import pytest

from czsl import Predictor, predict, retrieve
from czsl.inference.predictions import COLUMNS
from czsl.runs.checkpoint import Checkpoint
from czsl.runs.folder import RunFolder
from czsl.training.resume import resumed_settings
from czsl.training.run import fit
from tests.data.builders import write_dataset
from tests.helpers import finished_run, train
from tests.inference.support import image_file, names_in, predictor, stored_predictions

FILE = "red_star/000.jpg"


def edited_run(folder, edit):
    run = RunFolder(shutil.copytree(finished_run("compcos"), folder))
    stored = Checkpoint.read(run.best_checkpoint)
    replace(stored, **edit(stored)).write(run.best_checkpoint)
    return folder


def predicted_rows(run, images, output):
    predict.main([f"checkpoint={run}", f"images={images}", f"output_dir={output}", "topk=36", "device=cpu"])
    with (output / "predictions.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("model", ["rapr", "primitives"])
def test_the_best_pairs_probability_is_the_stored_one(model):
    stored = stored_predictions(model)
    for world, split in ("closed", "test"), ("open", None):
        ranked = predictor(model, world=world, split=split).predict(map(image_file, stored["images"]), topk=1)
        assert [best.probability for (best,) in ranked] == pytest.approx(stored[f"{world}_probability"], abs=1e-3)


def test_probabilities_fall_with_the_rank_and_add_up():
    ranked = predictor("compcos").predict(image_file(FILE), topk=36)
    probabilities = [found.probability for found in ranked]
    assert probabilities == sorted(probabilities, reverse=True)
    assert sum(found.attribute_probability for found in ranked) == pytest.approx(6, abs=1e-3)
    assert sum(probabilities) == pytest.approx(1, abs=1e-4)
    for found in ranked:
        alike = [other.probability for other in ranked if other.object == found.object]
        assert found.object_probability == pytest.approx(sum(alike), abs=1e-4)
    assert predictor("compcos").predict(image_file(FILE), topk=1)[0].probability == pytest.approx(probabilities[0])


def test_a_list_shares_the_probability_out_and_a_bias_makes_no_pair_likelier():
    whole = {names_in(found): found.probability for found in predictor("compcos").predict(image_file(FILE), topk=36)}
    pairs = (("red", "star"), ("blue", "ring"), ("red", "cross"))
    for found in predictor("compcos", pairs=pairs).predict(image_file(FILE)):
        assert found.probability == pytest.approx(whole[names_in(found)] / sum(map(whole.get, pairs)), abs=1e-4)
    biased = predictor("compcos", bias=50).predict(image_file(FILE), topk=36)
    expected = np.minimum.accumulate([whole[names_in(found)] for found in biased])
    assert [found.probability for found in biased] == pytest.approx(expected, abs=1e-5)


def test_a_prediction_keeps_every_column_as_a_dict_and_as_a_copy():
    (found,) = predictor("compcos").predict(image_file(FILE), topk=1)
    assert ("image", "rank", *asdict(found)) == (*COLUMNS, "kind")
    assert 0 < asdict(found)["probability"] == found.probability
    assert {pickle.loads(pickle.dumps(found)), copy.deepcopy(found), replace(found, score=found.score)} == {found}


def test_a_model_validated_on_seen_pairs_alone_gives_no_probability_where_others_compete(tmp_path, capsys):
    pairs = [("red", "star"), ("red", "ring"), ("blue", "ring")]
    dataset = write_dataset(tmp_path / "all", [(*pair, split) for pair in pairs for split in ("train", "val", "test")])
    train(tmp_path / "run", "model=compcos", f"dataset.root={dataset}", "feasibility.vectors=clip")
    rows = predicted_rows(tmp_path / "run", image_file(FILE), tmp_path)
    assert {(row["attribute"], row["object"]) for row in rows} == {*pairs, ("blue", "star")}
    assert {row[column] for row in rows for column in row if "probability" in column} == {""}
    assert "the candidates hold unseen pairs, and validation had none" in capsys.readouterr().err
    for options, is_given in ({"world": "closed"}, True), ({"pairs": [("blue", "star"), pairs[0]]}, False):
        ranked = Predictor(tmp_path / "run", device="cpu", **options).predict(image_file(FILE))
        assert {found.probability is not None for found in ranked} == {is_given}


def test_a_model_validated_on_unseen_pairs_alone_gives_no_probability(tmp_path, capsys):
    seen = [("red", "star", "train"), ("blue", "ring", "train"), ("red", "star", "test")]
    dataset = write_dataset(tmp_path / "data", [*seen, ("red", "ring", "val"), ("blue", "star", "test")])
    train(tmp_path / "run", "model=compcos", f"dataset.root={dataset}")
    assert {row["probability"] for row in predicted_rows(tmp_path / "run", image_file(FILE), tmp_path)} == {""}
    assert "the candidates hold seen pairs, and validation had none" in capsys.readouterr().err


def test_a_checkpoint_without_the_calibration_predicts_and_gets_it_by_a_resume(tmp_path, capsys):
    def as_released(stored):
        return {"calibration": {world: replace(c, confidence=None) for world, c in stored.calibration.items()}}

    run = edited_run(tmp_path / "run", as_released)
    rows = predicted_rows(run, image_file("red_star"), tmp_path)
    assert {row[column] for row in rows for column in row if "probability" in column} == {""}
    assert capsys.readouterr().err.count(f"czsl train resume={run}") == 1
    fit(resumed_settings(run, {}), resume=True)
    expected = predictor("compcos").predict(image_file(FILE))[0].probability
    assert Predictor(run, device="cpu").predict(image_file(FILE))[0].probability == pytest.approx(expected)


def test_names_are_shown_as_the_user_spelt_them(tmp_path, capsys):
    run = edited_run(tmp_path / "run", lambda _: {"spellings": {"attribute": {"red": "=Röd"}, "object": {}}})
    rows = predicted_rows(run, image_file(FILE), tmp_path)
    assert list(rows[0])[:6] == ["image", "rank", "attribute", "object", "score", "seen"]
    assert list(rows[0]) == list(COLUMNS)
    assert {row["attribute_spelling"] for row in rows if row["attribute"] in ("red", "blue")} == {"'=Röd", "blue"}
    assert (tmp_path / "predictions.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert "=Röd star (red star)" in capsys.readouterr().out
    retrieve.main([f"checkpoint={run}", "text=red star", f"output_dir={tmp_path}", "topk=1", "device=cpu"])
    assert "'=Röd star (red star)'" in capsys.readouterr().out


def test_a_large_folder_gets_a_summary_in_place_of_its_lines(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("czsl.inference.predictions.MOST_IMAGES_PRINTED", 2)
    best = [row for row in predicted_rows(finished_run("compcos"), image_file(""), tmp_path) if row["rank"] == "1"]
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert len(best) == 192
    assert len(lines) < 25
    *pair, count, _ = lines[1]
    assert int(count) == sum([row["attribute"], row["object"]] == pair for row in best)
    (sure,) = (line[3] for line in lines if line[:3] == ["at", "least", "0.5"])
    assert int(sure) == sum(float(row["probability"]) >= 0.5 for row in best)
