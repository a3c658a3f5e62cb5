"""No command scores an image that the weights were trained on."""

import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

import czsl
from czsl import evaluate, train
from czsl.data.layout import read_metadata, write_layout
from czsl.reporting.tables import compare
from czsl.runs.checkpoint import Checkpoint
from czsl.runs.folder import RunFolder
from czsl.runs.training_record import TrainingRecord
from tests.data.builders import METADATA
from tests.helpers import miniature_dataset, scratch
from tests.training.support import assert_same_run, copy_of_small_run, results, small, small_run

ORIGINAL = cache(lambda: read_metadata(miniature_dataset() / METADATA))


def rewritten(root, change):
    """The miniature dataset under other file names, so that only content can tell an image."""
    records = []
    (root / "images").mkdir(parents=True)
    for record in filter(None, map(change, ORIGINAL())):
        name = record["image"].replace("/", "-")
        shutil.copy(miniature_dataset() / "images" / record["image"], root / "images" / name)
        records.append(record | {"image": name})
    write_layout(root, records)
    return root.absolute()


@cache
def split_anew():
    """Each seen pair's first training image is now in test. Those 24 are the only ones that end in 000 and are seen."""

    def change(record):
        return record | {"set": "test"} if record["set"] == "train" and "000" in record["image"] else record

    return rewritten(scratch() / "split-anew", change)


def assert_clean(images):
    expected = [record["image"].replace("/", "-") for record in ORIGINAL() if record["set"] == "test"]
    assert sorted(images) == sorted(expected)


def as_version_2(run):
    for file in run.glob("checkpoints/*.pt"):
        content = torch.load(file)
        del content["trained_on"], content["input_digests"]
        torch.save(content | {"format_version": 2}, file)
    return run


@pytest.mark.parametrize("more", [(), ("dataset.skip_bad_images=true",)], ids=["plain", "skipping"])
def test_evaluate_leaves_training_images_out_and_says_so(more, capsys):
    lone = shutil.copy(RunFolder(small_run()).best_checkpoint, "lone.pt")
    evaluate.main([f"checkpoint={lone}", f"dataset.root={split_anew()}", "output_dir=out", *more])
    assert "Left out 24 test images" in capsys.readouterr().err
    assert_clean(RunFolder(Path("out")).test_predictions()["images"])
    metrics = results(Path("out"))["test"]["closed"]
    assert (metrics["training_images_left_out"], metrics["auc"]) == (24, results(small_run())["test"]["closed"]["auc"])


def test_load_leaves_them_out_too():
    run = czsl.load(small_run(), {"dataset.root": split_anew()})
    assert_clean(run.embeddings("test")["images"])
    assert (len(run.scores()["labels"]), run.results["test"]["open"]["training_images_left_out"]) == (48, 24)


def test_a_chain_of_runs_remembers_the_first_ones_images_and_resumes(capsys):
    given = f"dataset.root={split_anew()}", "trainer.epochs=1"
    train.main(small(*given, f"init_from={small_run()}", "output_dir=second"))
    third = small(*given, "init_from=second", "trainer.epochs=2", "output_dir=third")
    train.main(["-m", *third])
    train.main(small(*given, "init_from=second", "output_dir=resumed"))
    train.main(["resume=resumed", "trainer.epochs=2"])
    evaluate.main(["checkpoint=third/0", "output_dir=again"])
    for name in "second", "third/0", "resumed", "again":
        assert_clean(RunFolder(Path(name)).test_predictions()["images"])
    assert_same_run(Path("resumed"), Path("third/0"))
    assert results(Path("again")) == results(Path("third/0"))
    train.main(["-m", *third])
    assert "Skipping" in capsys.readouterr().err


def test_a_pair_that_an_earlier_run_saw_is_not_scored_as_unseen():
    def change(record):
        if (record["attr"], record["obj"]) == ("red", "square"):
            return record if record["set"] == "test" else None
        return record

    root = rewritten(Path("data"), change)
    train.main(small(f"dataset.root={root}", "trainer.epochs=0", f"init_from={small_run()}", "output_dir=run"))
    scored = RunFolder(Path("run")).test_predictions()["images"].tolist()
    assert (len(scored), [name for name in scored if "red_square" in name]) == (47, [])


def test_a_split_of_nothing_but_training_images_is_refused():
    swap = {"train": "test", "test": "train", "val": "val"}
    root = rewritten(Path("data"), lambda record: record | {"set": swap[record["set"]]})
    with pytest.raises(SystemExit, match=r"trained on every test image.*keep_split="):
        train.main(small(f"dataset.root={root}", f"init_from={small_run()}", "output_dir=run"))
    assert not Path("run").exists()


def test_an_image_that_the_runs_own_split_tolerates_twice_is_scored_as_in_the_run():
    root = shutil.copytree(miniature_dataset(), Path("data"))
    shutil.copy(root / "images/red_square/000.jpg", root / "images/red_square/005.jpg")
    train.main(small(f"dataset.root={root}", "dataset.tolerate=[identical_images]", "trainer.epochs=0", "output_dir=a"))
    evaluate.main(["checkpoint=a", "output_dir=b"])
    assert results(Path("a")) == results(Path("b"))
    assert len(RunFolder(Path("b")).test_predictions()["images"]) == 48


def test_an_older_checkpoints_images_are_known_while_its_dataset_is_at_hand(capsys):
    run = as_version_2(copy_of_small_run(Path("run").absolute()))
    given = [f"checkpoint={run}", f"dataset.root={split_anew()}", "output_dir=out"]
    evaluate.main(given)
    assert_clean(RunFolder(Path("out")).test_predictions()["images"])

    for file in run.glob("checkpoints/*.pt"):
        content = torch.load(file)
        content["config"]["dataset"]["root"] = "/gone"
        torch.save(content, file)
    capsys.readouterr()
    evaluate.main(given)
    assert "training images are unknown" in capsys.readouterr().err
    assert not RunFolder(Path("out")).provenance()["knows_training_images"]
    assert "may be among those scored" in compare([RunFolder(Path("out"))]).as_text()

    train.main([f"resume={run}", f"dataset.root={miniature_dataset()}"])
    evaluate.main(given)
    assert_clean(RunFolder(Path("out")).test_predictions()["images"])


def test_a_million_images_take_eight_megabytes(tmp_path):
    file = RunFolder(small_run()).best_checkpoint
    replace(Checkpoint.read(file), trained_on=TrainingRecord(np.arange(10**6))).write(tmp_path / "large.pt")
    assert (tmp_path / "large.pt").stat().st_size - file.stat().st_size < 8.01e6
    assert len(Checkpoint.read(tmp_path / "large.pt").trained_on.images) == 10**6
