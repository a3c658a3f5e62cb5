"""What earlier versions stored still opens, whole. tests/fixtures/make.py wrote these files."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from czsl import evaluate, report, train
from czsl.config.composition import flatten, with_changes
from czsl.config.schema import model_name
from czsl.reporting.tables import compare
from czsl.reporting.tables.names import as_override
from czsl.runs.folder import RunFolder, find_runs
from tests.data.builders import picture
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


def test_changed_images_are_noticed_if_the_run_has_digests_of_them(stored, tmp_path):
    run, data = (shutil.copytree(stored / name, tmp_path / name) for name in ("run", "dataset"))
    next(data.rglob("test*.png")).write_bytes(picture(1, "PNG"))
    given = [f"dataset.root={data}", *found_here(stored)[1:]]
    evaluate.main([f"checkpoint={run}", "output_dir=again", *given])
    has_digests = stored.name != "format_1"
    assert RunFolder(Path("again")).provenance()["changed_since_training"] == ["dataset.root"] * has_digests
    if has_digests:
        with pytest.raises(SystemExit, match="cannot be resumed"):
            train.main([f"resume={run}", *given])


def test_a_run_shares_its_row_with_a_new_seed_and_is_skipped_in_a_sweep(stored, tmp_path):
    run = shutil.copytree(stored / "run", tmp_path / "sweep/0")
    train.main([f"resume={run}", *found_here(stored)])  # which records where the backbone and the dataset are now
    config = yaml.safe_load((stored / "run/config.yaml").read_text())
    moved = {"backbone.name": miniature_clip(), "dataset.root": str(stored / "dataset")}
    (run / "config.yaml").write_text(yaml.safe_dump(with_changes(config, moved)))
    written = (run / "results.json").stat().st_ino

    given = flatten({section: config[section] for section in ("backbone", "labels", "model", "trainer", "feasibility")})
    overrides = [f"{key}={as_override(value)}" for key, value in given.items() if key != "backbone.name"]
    overrides += [f"data_dir={config['data_dir']}", f"model={model_name(config['model'])}", *found_here(stored)]
    overrides += [f"recipe={config['recipe']}"]  # with the next line, the upgrade steps of the changelog
    overrides += [] if "database_update" in config["model"] else ["model.database_update=after_epoch"]
    train.main(["-m", *overrides, "seed=0,1", f"output_dir={tmp_path}/sweep"])
    assert (run / "results.json").stat().st_ino == written
    (group,) = compare(find_runs(tmp_path / "sweep")).groups
    assert [member.seed for member in group.members] == [0, 1]
