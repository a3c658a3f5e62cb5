"""A run that is killed, signalled or short of disk space, and then resumed."""

import errno
import os
import resource
import shlex
import shutil
import signal
import time
from functools import partial
from pathlib import Path

import pytest

from czsl.runs.folder import RunFolder
from czsl.train import main
from czsl.training.resume import resumable
from tests.helpers import arguments
from tests.training.processes import run, signal_at_step
from tests.training.support import (
    assert_same_run,
    copy_of_small_run,
    epochs,
    load,
    small,
    small_run,
)

AUGMENTED = ("trainer.augment=[crop,flip,perspective,rotation]", "trainer.epochs=2", "trainer.lr=3e-3")


@pytest.mark.parametrize(
    ("overrides", "step"),
    [
        (("model=rapr", "backbone.lora_blocks=1", "trainer.accumulate=2", "trainer.schedule=cosine"), 3),
        (("model=ade", "labels.vectors=random", "trainer.average_epochs=1"), 5),
    ],
    ids=["rapr", "ade"],
)
def test_a_run_killed_mid_epoch_and_resumed_equals_an_uninterrupted_one(tmp_path, overrides, step):
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    given = arguments(*overrides, *AUGMENTED)
    main([*given, "workers=0", f"output_dir={whole}"])  # so the workers are shown to change nothing, too

    ended = run([*given, "workers=2", f"output_dir={killed}"], partial(signal_at_step, signal.SIGKILL, step))
    assert ended.code == -signal.SIGKILL, ended.output
    assert epochs(killed) == [1]
    assert not (killed / "results.json").exists()

    ended = run([f"resume={killed}"])
    assert ended.code == 0, ended.output
    assert "Epoch 1/2" not in ended.output
    assert epochs(killed) == [1, 2]
    assert_same_run(killed, whole)


def test_a_kill_before_any_write_leaves_a_run_that_can_be_finished(tmp_path, monkeypatch):
    """Files appear only by renaming, so the folder just before each rename is all that a kill can leave."""
    whole, states, rename = tmp_path / "whole", [], Path.replace

    def copy_then_rename(source, target):
        if target.is_relative_to(whole):
            states.append(shutil.copytree(whole, tmp_path / f"before-{len(states)}-{target.name}"))
        return rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copy_then_rename)
        main(small("trainer.epochs=2", f"output_dir={whole}"))

    assert {state.name.rpartition("-")[2] for state in states} >= {"config.yaml", "last.pt", "best.pt", "results.json"}
    for state in states:
        has_started = (state / "config.yaml").exists()
        main([f"resume={state}"] if has_started else small("trainer.epochs=2", f"output_dir={state}"))
        assert_same_run(state, whole)
        assert not list(state.rglob("*.partial"))


@pytest.mark.parametrize(
    ("number", "whole_group"),
    [(signal.SIGINT, True), pytest.param(signal.SIGTERM, False, marks=pytest.mark.slow), (signal.SIGTERM, True)],
    ids=["ctrl-c", "sigterm", "sigterm-to-all"],
)
def test_a_signal_ends_with_the_command_that_resumes(tmp_path, number, whole_group):
    folder = tmp_path / "my run's (1), é"
    given = [*small("workers=1"), f'output_dir="{folder}"']
    ended = run(given, partial(signal_at_step, number, 4, whole_group))
    assert ended.code == 130, ended.output
    assert "Traceback" not in ended.output
    assert epochs(folder) == [1]

    command = shlex.split(ended.output.splitlines()[-1])
    assert command[:2] == ["czsl", "train"]
    main([*command[2:], "workers=0"])
    assert_same_run(folder, small_run())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_arrives_in_a_destructor_is_not_lost(tmp_path, number):
    class Loader:
        def __del__(self):
            signal.raise_signal(number)

    def train_on():
        Loader()
        for _ in range(6000):
            time.sleep(0.01)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
    try:
        with pytest.raises(KeyboardInterrupt, match="resume="), resumable(RunFolder(small_run()), {}):
            train_on()
    finally:
        signal.signal(signal.SIGINT, handler)


def test_a_full_disk_costs_no_earlier_checkpoint(tmp_path):
    folder = copy_of_small_run(tmp_path / "run")
    before = {path.name: path.read_bytes() for path in (folder / "checkpoints").iterdir()}
    limit = len(before["last.pt"]) // 2  # the system then fails the write halfway, as on a full disk

    ended = run([f"resume={folder}", "trainer.epochs=4"], partial(_limit_file_size, limit))
    assert ended.code == 1
    assert "Cannot write" in ended.output
    assert "Traceback" not in ended.output
    assert ended.output.endswith(f"czsl train resume={folder}\n")
    assert {path.name for path in (folder / "checkpoints").iterdir()} == before.keys()
    assert (folder / "checkpoints" / "last.pt").read_bytes() == before["last.pt"]
    assert (folder / "checkpoints" / "best.pt").read_bytes() == before["best.pt"]
    assert not (folder / "results.json").exists(), "three epochs' results must not pass for those of four"

    main([f"resume={folder}"])
    assert epochs(folder) == [1, 2, 3, 4]


def _limit_file_size(limit):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))


@pytest.mark.slow
def test_a_disk_that_reports_it_is_full_only_on_flushing_keeps_the_last_epoch(tmp_path, monkeypatch):
    folder, flush = tmp_path / "run", os.fsync

    def full_after_one_epoch(descriptor):
        if (folder / "metrics.jsonl").exists() and epochs(folder):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        flush(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_after_one_epoch)
        with pytest.raises(SystemExit, match=r"last\.pt: No space left"):
            main(small(f"output_dir={folder}"))
    assert load(folder, "last")["epoch"] == 1
    main([f"resume={folder}"])
    assert_same_run(folder, small_run())
