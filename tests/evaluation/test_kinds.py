import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import czsl
from czsl import evaluate, export, predict, report, retrieve, train
from czsl.runs.folder import RunFolder
from tests.helpers import finished_run
from tests.kinds import COLOURS, MATERIALS, kinds_dataset, kinds_run

NAMES = {"colour": {name.lower() for name in COLOURS}, "material": {name.lower() for name in MATERIALS}}


def photo():
    return kinds_dataset() / "images" / RunFolder(kinds_run()).test_predictions()["images"][0]


@pytest.mark.parametrize("world", ["closed", "open"])
@pytest.mark.parametrize("model", ["compcos", "ade"])
def test_each_kinds_results_are_those_of_its_own_labels_and_pairs(model, world):
    run = czsl.load(kinds_run(model))
    arrays = run.scores("test", world)
    names = np.array(run.model.vocabulary.attributes)[arrays["pairs"][:, 0]]
    for kind, own in NAMES.items():
        columns = np.isin(names, list(own))
        rows = columns[arrays["labels"]]
        assert np.isneginf(arrays["scores"][rows][:, ~columns]).all()
        labels = np.cumsum(columns)[arrays["labels"][rows]] - 1
        alone = arrays["scores"][rows][:, columns], arrays["pairs"][columns], arrays["seen"][columns], labels
        expected = czsl.evaluate_scores(*alone)
        for metric in "auc", "hm", "accuracy", "attr_acc":
            assert run.results["kinds"][kind]["test"][world][metric] == pytest.approx(expected[metric])
    assert run.results["test"][world]["auc"] == pytest.approx(czsl.evaluate_scores(**arrays)["auc"])


def test_one_attribute_column_gives_no_kinds():
    assert set(RunFolder(finished_run("compcos")).results()) == {"val", "test"}


@pytest.mark.parametrize("model", ["compcos", "ade"])
def test_the_predictor_gives_what_the_evaluator_stored_for_each_kind(model):
    stored = RunFolder(kinds_run(model)).test_predictions()
    ranked = czsl.Predictor(kinds_run(model)).predict([kinds_dataset() / "images" / n for n in stored["images"]], 1)
    for row, best in enumerate(ranked):
        assert [found.kind for found in best] == ["colour", "material"]
        (found,) = (found for found in best if found.kind == stored["attribute_kinds"][stored["true"][row, 0]])
        attribute, obj = stored["open"][row]
        assert (found.attribute, found.object) == (stored["attributes"][attribute], stored["objects"][obj])
        assert found.probability == pytest.approx(stored["open_probability"][row], abs=1e-3)


def test_each_kind_has_its_own_ranks_in_the_csv_file():
    predict.main([f"checkpoint={kinds_run()}", f"images={photo()}", "topk=99", "output_dir=out"])
    with open("out/predictions.csv") as file:
        rows = list(csv.DictReader(file))
    for kind, names in NAMES.items():
        own = [row for row in rows if row["kind"] == kind]
        assert [int(row["rank"]) for row in own] == list(range(1, 17))
        assert {row["attribute"] for row in own} == names
        assert sum({row["attribute"]: float(row["attribute_probability"]) for row in own}.values()) == pytest.approx(1)


def test_listed_pairs_are_ranked_within_their_kind():
    pairs = [("red", "hat"), ("wool", "hat"), ("blue", "hat")]
    ranked = czsl.Predictor(kinds_run(), pairs=pairs).predict(photo())
    assert [found.kind for found in ranked] == ["colour", "colour", "material"]
    assert [found.kind for found in czsl.Predictor(kinds_run(), pairs=pairs[1:2]).predict(photo())] == ["material"]
    with pytest.raises(czsl.CzslError, match="which kind of attribute amber"):
        czsl.Predictor(kinds_run("csp"), pairs=[("amber", "hat")], new_names=True)


def test_an_evaluation_a_published_model_and_a_resumed_run_have_the_runs_results():
    expected = RunFolder(kinds_run()).results()
    export.main([f"checkpoint={kinds_run()}", "format=hub", "output_dir=hub"])
    evaluate.main(["checkpoint=hub", f"dataset.root={kinds_dataset()}", "save_scores=true", "output_dir=again"])
    train.main([f"resume={shutil.copytree(kinds_run(), 'resumed')}"])
    assert RunFolder(Path("again")).results() == RunFolder(Path("resumed")).results() == expected
    evaluate.main(["scores=again/scores_test_open.npz", f"dataset.root={kinds_dataset()}", "name=X", "output_dir=x"])
    assert json.loads(Path("x/results.json").read_text())["test"]["open"]["auc"] == expected["test"]["open"]["auc"]


def test_retrieval_shows_a_photo_once_and_a_report_has_a_line_for_each_kind(capsys):
    retrieve.main([f"checkpoint={kinds_run()}", "text=red hat", "topk=12", "output_dir=found"])
    shown = [word for word in capsys.readouterr().out.split() if word.endswith(".png") and "matches" not in word]
    assert len(set(shown)) == len(shown) == 12
    report.main([f"runs={kinds_run()}", "html=false", "output_dir=report"])
    first = Path("report/comparison.md").read_text().split("\n\n")[1]
    assert [line.split("|")[2].strip() for line in first.splitlines()[2:]] == list(NAMES)
