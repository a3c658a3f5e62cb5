"""What may change when a run is continued, and what is refused."""

import shutil
from pathlib import Path

import pytest

from czsl.reporting.tables import compare
from czsl.runs import folder as folder_module
from czsl.runs.checkpoint import Checkpoint
from czsl.runs.folder import RunFolder
from czsl.train import main
from czsl.training.resume import resumed_settings, values_left_behind
from tests.helpers import miniature_clip, miniature_dataset
from tests.training.support import assert_same_run, copy_of_small_run, epochs, load, results, small, small_run


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_a_run_moved_with_its_dataset_and_backbone_and_given_more_epochs_equals_a_longer_run(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    shutil.copytree(miniature_dataset(), old / "data")
    shutil.copytree(miniature_clip().removeprefix("local-dir:"), old / "clip")
    places = [f"dataset.root={old}/data", f"backbone.name=local-dir:{old}/clip", f"cache_dir={old}/cache"]
    main(small("trainer.epochs=1", *places, f"output_dir={old}/run"))
    old.rename(new)

    with pytest.raises(SystemExit, match=r"dataset\.root"):
        main([f"resume={new}/run"])
    main([f"resume={new}/run", "trainer.epochs=3", *(place.replace(str(old), str(new)) for place in places)])

    assert_same_run(new / "run", small_run())
    assert not old.exists()
    folder = RunFolder(new / "run")
    assert folder.config()["dataset"]["root"] == str(new / "data")
    assert len(folder.provenance()["resumed"]) == 1


def test_a_finished_run_resumed_by_its_checkpoint_trains_no_more(tmp_path, capsys):
    folder = copy_of_small_run(tmp_path / "run")
    capsys.readouterr()
    main([f"resume={folder}/checkpoints/last.pt"])
    assert "Epoch" not in capsys.readouterr().err
    assert_same_run(folder, small_run())


@pytest.mark.slow
def test_the_loss_scale_of_half_precision_is_continued(tmp_path):
    main(small("precision=fp16", f"output_dir={tmp_path}/whole"))
    main(small("precision=fp16", "trainer.epochs=1", f"output_dir={tmp_path}/parts"))
    main([f"resume={tmp_path}/parts", "trainer.epochs=3"])
    assert load(tmp_path / "whole", "last")["trainer"]["state"]["scaler"]["scale"] > 1
    assert_same_run(tmp_path / "parts", tmp_path / "whole")


@pytest.mark.slow
def test_more_epochs_on_a_cosine_schedule_give_the_run_a_row_of_its_own(tmp_path, capsys):
    main(small("trainer.epochs=1", "trainer.schedule=cosine", f"output_dir={tmp_path}"))
    main([f"resume={tmp_path}", "trainer.epochs=2"])
    assert "started with trainer.epochs=1" in capsys.readouterr().err
    assert epochs(tmp_path) == [1, 2]
    main(small("trainer.epochs=2", "trainer.schedule=cosine", "seed=1", "output_dir=whole"))
    assert len(compare([RunFolder(tmp_path), RunFolder(Path("whole"))]).groups) == 2


def test_a_patience_that_would_have_stopped_the_run_earlier_is_recorded():
    last = Checkpoint.read(RunFolder(small_run()).last_checkpoint)
    last.trainer["history"] = [{"epoch": n + 1, "val/selection": value} for n, value in enumerate([2, 1, 3])]
    for patience, expected in (1, ["trainer.patience=null"]), (2, []):
        assert values_left_behind(last, resumed_settings(small_run(), {"trainer.patience": patience})) == expected


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.lr=0.5", r"Cannot change trainer\.lr from 0\.01 to 0\.5"),
        ("seed=1", "Cannot change seed from 0 to 1"),
        ("model.dropout=0.1", r"Cannot change model\.dropout"),
        ("trainer.epochs=2", "can only be raised"),
        ("trainer.epoch=5", "Did you mean epochs"),
        ("emd=sinkhorn", r"emd is not a key of .*config\.yaml"),
        ("model=ade", "Cannot apply model=ade"),
        ("output_dir=elsewhere", "stays in its folder"),
    ],
)
def test_a_change_that_would_invalidate_the_run_is_refused_by_name(tmp_path, override, message):
    folder = copy_of_small_run(tmp_path / "run")
    before = contents(folder)
    with pytest.raises(SystemExit, match=message):
        main([f"resume={folder}", override])
    assert contents(folder) == before


@pytest.mark.slow
def test_epochs_may_be_raised_in_the_config_file(tmp_path):
    folder = copy_of_small_run(tmp_path / "run")
    config = folder / "config.yaml"
    config.write_text(config.read_text().replace(" epochs: 3", " epochs: 12"))
    main([f"resume={folder}"])
    assert epochs(folder) == list(range(1, 13))
    assert load(folder, "best")["epoch"] == results(folder)["test"]["closed"]["epoch"] > 3


def test_an_edited_config_file_is_refused(tmp_path):
    folder = copy_of_small_run(tmp_path / "run")
    config = folder / "config.yaml"
    config.write_text(config.read_text().replace("batch_size: 32", "batch_size: 16"))
    with pytest.raises(SystemExit, match=r"trainer\.batch_size from 32 to 16"):
        main([f"resume={folder}"])


def test_other_weights_and_other_images_are_refused(tmp_path):
    folder = copy_of_small_run(tmp_path / "run")
    with pytest.raises(SystemExit, match="its image encoder differs"):
        main([f"resume={folder}", f"backbone.name={miniature_clip(seed=1)}"])

    data = shutil.copytree(miniature_dataset(), tmp_path / "data")
    next((data / "images").glob("*/001.jpg")).unlink()
    with pytest.raises(SystemExit, match="other images, labels or splits"):
        main([f"resume={folder}", f"dataset.root={data}", "dataset.skip_bad_images=true"])
    assert results(folder) == results(small_run())


def test_a_run_without_its_last_checkpoint_is_not_trained_anew(tmp_path):
    folder = copy_of_small_run(tmp_path / "run")
    checkpoints = folder / "checkpoints"
    (checkpoints / "last.pt").unlink()
    with pytest.raises(SystemExit, match=r"last\.pt is missing"):
        main([f"resume={folder}"])
    shutil.copy(checkpoints / "best.pt", checkpoints / "last.pt")
    with pytest.raises(SystemExit, match="no optimiser state"):
        main([f"resume={folder}"])


def test_a_folder_without_a_run_is_refused(tmp_path):
    with pytest.raises(SystemExit, match="no training run"):
        main([f"resume={tmp_path}"])


def test_a_new_run_never_overwrites_an_old_one(tmp_path):
    folder = copy_of_small_run(tmp_path / "run")
    before = contents(folder)
    with pytest.raises(SystemExit, match=f"(?s)already holds a run.*resume={folder}"):
        main(small(f"output_dir={folder}"))
    assert contents(folder) == before


def test_two_processes_cannot_train_in_one_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_module, "LOCK_PATIENCE", 0)
    folder = copy_of_small_run(tmp_path / "run")
    with RunFolder(folder).locked(), pytest.raises(SystemExit, match="Another process is training"):
        main([f"resume={folder}"])
