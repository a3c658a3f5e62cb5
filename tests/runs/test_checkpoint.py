"""The checkpoint format, and the files that it refuses."""

import os
import random

import pytest
import torch

from czsl import evaluate
from czsl.runs.checkpoint import FORMAT_VERSION, Checkpoint
from czsl.runs.folder import checkpoint_file
from czsl.utils.errors import CzslError
from tests.training.support import assert_identical, copy_of_small_run, load, results, small_run


@pytest.fixture
def content():
    return load(small_run(), "best")


def test_a_checkpoint_has_a_version_and_no_frozen_weights(content):
    assert (content["format"], content["format_version"]) == ("czsl-checkpoint", FORMAT_VERSION)
    assert content["model"]
    assert not [name for name in content["model"] if name.startswith("backbone.")]
    assert content["calibration"].keys() == {"closed", "open"}
    assert content["trainer"] is None
    assert load(small_run(), "last")["trainer"]["state"].keys() >= {"optimiser", "scaler", "steps_done"}


def test_the_best_checkpoint_is_of_the_best_validation_epoch(content):
    aucs = [record["val/closed/auc"] for record in load(small_run(), "last")["trainer"]["history"]]
    assert content["epoch"] == 1 + aucs.index(max(aucs)) == results(small_run())["test"]["closed"]["epoch"]


def test_a_moved_run_evaluates_to_its_own_results(tmp_path):
    moved = copy_of_small_run(tmp_path / "moved")
    evaluate.main([f"checkpoint={moved}", f"output_dir={tmp_path}/again", "device=cpu"])
    assert results(tmp_path / "again") == results(small_run())


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.999])
def test_a_cut_off_file_is_refused(tmp_path, kept):
    whole = checkpoint_file(small_run()).read_bytes()
    (tmp_path / "cut.pt").write_bytes(whole[: int(kept * len(whole))])
    with pytest.raises(CzslError, match=r"cut\.pt is damaged"):
        Checkpoint.read(tmp_path / "cut.pt")


def test_a_flipped_bit_is_refused_or_changes_nothing(tmp_path, content):
    whole, path, refused = checkpoint_file(small_run()).read_bytes(), tmp_path / "flipped.pt", 0
    generator = random.Random(0)
    # Anywhere, and in each byte of a tensor's entry in the archive's directory, which no checksum covers.
    entry = whole.rindex(b"PK\x01\x02", 0, whole.rindex(b"/data/1"))
    flips = [(place, generator.randrange(8)) for place in generator.sample(range(len(whole)), 50)]
    for place, bit in flips + [(entry + offset, 4) for offset in range(46)]:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << bit
        path.write_bytes(damaged)
        try:
            checkpoint = Checkpoint.read(path)
        except CzslError:
            refused += 1
        else:
            assert_identical(checkpoint.model, content["model"], f"byte {place}")
    assert refused > 50


def test_another_programs_file_is_refused(tmp_path):
    torch.save({"state_dict": {"weight": torch.ones(2)}}, tmp_path / "theirs.pt")
    with pytest.raises(CzslError, match=r"theirs\.pt is not a czsl checkpoint"):
        Checkpoint.read(tmp_path / "theirs.pt")


def test_pickled_code_is_not_run(tmp_path, content):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save(content | {"epoch": MakesFolder()}, tmp_path / "code.pt")
    with pytest.raises(CzslError, match="not a czsl checkpoint"):
        Checkpoint.read(tmp_path / "code.pt")
    assert not (tmp_path / "made").exists()


def test_a_newer_format_is_refused(tmp_path, content):
    torch.save(content | {"format_version": FORMAT_VERSION + 1}, tmp_path / "newer.pt")
    with pytest.raises(CzslError, match=f"format {FORMAT_VERSION + 1}.*Upgrade czsl"):
        Checkpoint.read(tmp_path / "newer.pt")


def test_a_missing_part_is_refused(tmp_path, content):
    del content["model"]
    torch.save(content, tmp_path / "part.pt")
    with pytest.raises(CzslError, match="incomplete"):
        Checkpoint.read(tmp_path / "part.pt")


def test_a_sweep_folder_in_place_of_a_run_names_one_of_its_runs(tmp_path):
    copy_of_small_run(tmp_path / "0")
    with pytest.raises(CzslError, match=f"such as {tmp_path}/0"):
        checkpoint_file(tmp_path)
