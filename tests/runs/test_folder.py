"""The files of a run folder, and its provenance."""

import json
import shutil
import subprocess

import pytest
import torch

import czsl
from czsl.config.schema import RunSettings
from czsl.data.checks import open_dataset
from czsl.runs.folder import FORMAT_VERSION, RunFolder
from czsl.runs.provenance import describe_run
from czsl.runs.stored_run import open_run
from czsl.utils.errors import CzslError
from tests.helpers import REPOSITORY, miniature_dataset
from tests.training.support import copy_of_small_run, small_run


def test_a_run_records_where_it_came_from():
    provenance = RunFolder(small_run()).provenance()
    assert provenance["versions"]["czsl"] == czsl.__version__
    assert provenance["versions"]["torch"].partition("+")[0] == torch.__version__.partition("+")[0]
    assert (provenance["seed"], provenance["processes"], provenance["precision"]) == (0, 1, "float32")
    assert provenance["device"].startswith("cpu")
    expected = {"recipe": "paper", "budget": "published", "negatives": "seen", "held_out_names": False, "topk": 1}
    expected["feasibility"] = {"vectors": None, "measure": "companions", "threshold": None}
    assert provenance["comparability"].items() >= expected.items()


@pytest.mark.skipif(not (REPOSITORY / ".git").exists(), reason="needs a git checkout")
def test_a_run_records_the_commit():
    commit = RunFolder(small_run()).provenance()["git_commit"].removesuffix("-dirty")
    kind = subprocess.run(["git", "-C", REPOSITORY, "cat-file", "-t", commit], capture_output=True, text=True)
    assert (len(commit), kind.stdout) == (40, "commit\n")


def test_provenance_follows_the_split_and_not_its_place(tmp_path):
    folder = RunFolder(small_run())
    data = shutil.copytree(miniature_dataset(), tmp_path / "data")

    loaded = open_run(small_run(), {}).load_model()

    def features():
        config = folder.config()
        published = {"attributes": 6, "train_images": 96}
        config["dataset"] |= {"root": data, "skip_bad_images": True, "published": published}
        settings = RunSettings.of(config)
        return describe_run(settings, loaded.model, open_dataset(settings.dataset, tmp_path / "cache"), loaded.runtime)

    moved = features()
    assert moved["split_fingerprint"] == folder.provenance()["split_fingerprint"]
    assert moved["comparability"]["unlike_published"] == {}

    seen_pair = next((data / "images").glob("*/005.jpg")).parent
    (seen_pair / "000.jpg").unlink()
    smaller = features()
    assert smaller["split_fingerprint"] != moved["split_fingerprint"]
    assert smaller["comparability"]["skipped_images"]["train"] == 1
    assert smaller["comparability"]["unlike_published"] == {"train_images": 95}


def test_a_newer_folder_is_refused(tmp_path):
    folder = RunFolder(copy_of_small_run(tmp_path / "run"))
    (folder.path / "provenance.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(CzslError, match="Upgrade czsl"):
        folder.config()


@pytest.mark.parametrize(
    ("name", "reader"),
    [
        ("config.yaml", "config"),
        ("provenance.json", "provenance"),
        ("results.json", "results"),
        ("metrics.jsonl", "history"),
        ("test_predictions.npz", "test_predictions"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, name, reader):
    folder = RunFolder(copy_of_small_run(tmp_path / "run"))
    (folder.path / name).write_text("{: [")
    with pytest.raises(CzslError, match=name):
        getattr(folder, reader)()
