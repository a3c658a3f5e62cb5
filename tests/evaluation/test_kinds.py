import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import czsl
from czsl import evaluate, export, predict, report, retrieve, train
from czsl.data.dataset import Samples
from czsl.data.sampler import sample_partners, training_share
from czsl.data.vocabulary import Vocabulary
from czsl.evaluation.bootstrap import labels_per_image
from czsl.evaluation.metrics import compute_metrics
from czsl.evaluation.score_files import summarise
from czsl.runs.folder import RunFolder
from tests.fixtures.make import tags_of
from tests.helpers import REPOSITORY, finished_run, miniature_clip
from tests.kinds import COLOURS, MATERIALS, kinds_dataset, kinds_run

NAMES = {"colour": {name.lower() for name in COLOURS}, "material": {name.lower() for name in MATERIALS}}


def photo():
    return kinds_dataset() / "images" / RunFolder(kinds_run("compcos")).test_predictions()["images"][0]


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
    predict.main([f"checkpoint={kinds_run('compcos')}", f"images={photo()}", "topk=99", "output_dir=out"])
    with open("out/predictions.csv") as file:
        rows = list(csv.DictReader(file))
    for kind, names in NAMES.items():
        own = [row for row in rows if row["kind"] == kind]
        assert [int(row["rank"]) for row in own] == list(range(1, 17))
        assert {row["attribute"] for row in own} == names
        assert sum({row["attribute"]: float(row["attribute_probability"]) for row in own}.values()) == pytest.approx(1)


def test_listed_pairs_are_ranked_within_their_kind():
    pairs = [("red", "hat"), ("wool", "hat"), ("blue", "hat")]
    ranked = czsl.Predictor(kinds_run("compcos"), pairs=pairs).predict(photo())
    assert [found.kind for found in ranked] == ["colour", "colour", "material"]
    assert [found.kind for found in czsl.Predictor(kinds_run("compcos"), pairs=pairs[1:2]).predict(photo())] == [
        "material"
    ]
    with pytest.raises(czsl.CzslError, match="which kind of attribute amber"):
        czsl.Predictor(kinds_run("csp"), pairs=[("amber", "hat")], new_names=True)


def test_an_evaluation_a_published_model_and_a_resumed_run_have_the_runs_results():
    expected = RunFolder(kinds_run("compcos")).results()
    export.main([f"checkpoint={kinds_run('compcos')}", "format=hub", "output_dir=hub"])
    evaluate.main(["checkpoint=hub", f"dataset.root={kinds_dataset()}", "save_scores=true", "output_dir=again"])
    train.main([f"resume={shutil.copytree(kinds_run('compcos'), 'resumed')}"])
    assert RunFolder(Path("again")).results() == RunFolder(Path("resumed")).results() == expected
    evaluate.main(["scores=again/scores_test_open.npz", f"dataset.root={kinds_dataset()}", "name=X", "output_dir=x"])
    outside = json.loads(Path("x/results.json").read_text())
    for theirs, ours in (outside, expected), (outside["kinds"]["material"], expected["kinds"]["material"]):
        assert [theirs["test"]["open"][key] == ours["test"]["open"][key] for key in ("auc", "hm")] == [True, True]


def test_retrieval_shows_a_photo_once_and_a_report_has_a_line_for_each_kind(capsys):
    retrieve.main([f"checkpoint={kinds_run('compcos')}", "text=red hat", "topk=12", "output_dir=found"])
    shown = [word for word in capsys.readouterr().out.split() if word.endswith(".png") and "matches" not in word]
    assert len(set(shown)) == len(shown) == 12
    report.main([f"runs={kinds_run('compcos')}", "html=false", "output_dir=report"])
    first = Path("report/comparison.md").read_text().split("\n\n")[1]
    assert [line.split("|")[2].strip() for line in first.splitlines()[2:]] == list(NAMES)


def test_a_stored_dataset_with_kinds_and_its_checkpoint_give_the_same_tags_and_results():
    stored = REPOSITORY / "tests/fixtures/dataset_2"
    expected = [pytest.approx(tag, rel=0.02, abs=0.02) for tag in json.loads((stored / "tags.json").read_text())]
    assert tags_of(stored / "compcos.pt", stored / "dataset") == expected
    again = czsl.load(stored / "compcos.pt", {"dataset.root": stored / "dataset", "backbone.name": miniature_clip()})
    for kind, results in json.loads((stored / "results.json").read_text())["kinds"].items():
        assert again.results["kinds"][kind]["test"]["open"]["auc"] == pytest.approx(results["test"]["open"]["auc"])


def test_methods_stand_side_by_side_for_each_kind():
    runs = f"runs=[{kinds_run('compcos')},{kinds_run('ade')}]"
    report.main([runs, "compare=[compcos,ade]", "detailed=0", "output_dir=report"])
    assert len(list(Path("report/figures").glob("methods-side-by-side*.pdf"))) == 2
    assert "Predictions and attention: material" in Path("report/report.html").read_text()


def test_labels_that_always_err_together_give_the_interval_of_their_images(all_resamples):
    random = np.random.default_rng(0)
    labels = random.integers(9, size=400)
    scores, pairs = random.normal(size=(400, 9)) + 1.5 * np.eye(9)[labels], np.argwhere(np.ones((3, 3)))
    once, twice = (
        summarise(np.tile(scores, (n, 1)), pairs, np.arange(9) < 5, np.tile(labels, n), topk=1) for n in (1, 2)
    )
    widened = compute_metrics(twice, labels_per_image=labels_per_image([*map(str, range(400))] * 2))
    assert np.ptp(widened["auc_interval"]) == pytest.approx(np.ptp(compute_metrics(once)["auc_interval"]), rel=0.12)


def test_a_training_fraction_counts_photos_and_partners_are_of_their_kind():
    pairs = np.array([[photo % 2 + 2 * kind, photo // 2 % 2] for photo in range(400) for kind in (0, 1)])
    names = [str(row // 2) for row in range(800)]
    share = training_share(Samples(names, names, pairs), 0.25, seed=0, has_kinds=True)
    assert 100 <= len(set(share.names)) == len(share) / 2 <= 108
    vocabulary = Vocabulary(tuple("abcd"), tuple("xy"), {}, {"colour": ["a", "b"], "material": ["c", "d"]})
    partners = pairs[sample_partners(vocabulary.objects_by_kind(pairs), 1, np.random.default_rng(0))]
    assert (partners == pairs ^ [1, 0]).all()
