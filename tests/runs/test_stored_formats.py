"""What earlier versions stored still opens, whole. tests/fixtures/make.py wrote these files."""

import json
import shutil

import pytest

from czsl import evaluate, report, train
from tests.fixtures.make import scores_of
from tests.helpers import MODELS, REPOSITORY, miniature_clip
from tests.training.support import epochs, history, results

pytestmark = pytest.mark.parametrize(
    "stored", sorted(REPOSITORY.glob("tests/fixtures/format_*")), ids=lambda folder: folder.name
)


def found_here(stored):
    return [f"dataset.root={stored / 'dataset'}", f"backbone.name={miniature_clip()}", "device=cpu"]


@pytest.mark.parametrize("model", MODELS)
def test_a_checkpoint_gives_the_same_scores(stored, model):
    for world, expected in json.loads((stored / "scores.json").read_text())[model].items():
        # Tokens are rounded to half precision, and another processor may round some the other way.
        close = [pytest.approx(image, rel=5e-3, abs=5e-3) for image in expected]
        assert scores_of(stored / f"{model}.pt", stored / "dataset", world) == close


def test_a_run_evaluates_to_its_results_on_its_dataset(stored, tmp_path):
    evaluate.main([f"checkpoint={stored / 'run'}", f"output_dir={tmp_path}/again", *found_here(stored)])
    for split, worlds in results(stored / "run").items():
        for world, expected in worlds.items():
            metrics = results(tmp_path / "again")[split][world]
            for name in "auc", "hm", "seen", "unseen", "attr_acc", "obj_acc", "epoch":
                assert metrics[name] == pytest.approx(expected[name])


def test_a_run_resumes_and_is_reported(stored, tmp_path):
    run = shutil.copytree(stored / "run", tmp_path / "run")
    train.main([f"resume={run}", "trainer.epochs=3", f"cache_dir={tmp_path}/cache", *found_here(stored)])
    assert (epochs(run), history(run)[:2]) == ([1, 2, 3], history(stored / "run"))
    report.main([f"runs={stored / 'run'}", "html=false", f"output_dir={tmp_path}/report"])
    assert f"{results(stored / 'run')['val']['closed']['auc']:.1f}" in (tmp_path / "report/comparison.md").read_text()
