"""Two gloo processes on loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from czsl import evaluate, train
from czsl.cache.store import SHARD_IMAGES
from czsl.data.demo import generate_demo
from czsl.data.sampler import plan_epoch
from czsl.runs.folder import RunFolder
from tests.helpers import arguments, scratch
from tests.training.processes import LOOPBACK, PATIENCE, free_port, run_two_ranks, signal_at_step
from tests.training.support import assert_same_run, epochs, history, load, results, small, small_run

# Without dropout, which each process draws for itself, two processes must take the steps that one takes.
WITHOUT_DROPOUT = {
    "rapr": ("model=rapr", "backbone.lora_blocks=1", "model.adapter_dropout=0.0", "labels.dropout=0.0"),
    "ade": ("model=ade", "labels.vectors=random", "model.dropout=0.0"),
}


def succeed(module, given):
    first, second = run_two_ranks(module, given)
    assert (first.code, second.code) == (0, 0), first.output + second.output
    return first.output, second.output


@pytest.mark.parametrize("ranks", [1, 2, 3, 8])
def test_an_epoch_counts_every_image_once_with_equal_weight(ranks):
    pairs = np.stack(np.divmod(np.arange(23) % 6, 3), axis=1)
    plans = [plan_epoch(pairs, True, 5, 2, np.random.default_rng(0), rank, ranks) for rank in range(ranks)]
    assert {len(plan) for plan in plans} == {5}, "or the processes would wait for each other"
    weights = [(row, share.weight / share.rows.shape[1]) for plan in plans for share in plan for row in share.rows[0]]
    counted = [(row, weight) for row, weight in weights if weight]
    assert sorted(row for row, _ in counted) == list(range(23))
    assert sorted(weight for _, weight in counted) == pytest.approx([1 / 10] * 20 + [1 / 3] * 3)


def test_two_processes_evaluate_an_odd_split_as_one_does(tmp_path):
    generate_demo(tmp_path / "data", images_per_pair=24, size=16)
    for pair in (tmp_path / "data" / "images").iterdir():
        if (pair / "025.jpg").exists():  # a seen pair, whose images 24 and 25 are in val and test
            (pair / "024.jpg").unlink()
            (pair / "025.jpg").unlink()
            break
    given = [f"checkpoint={small_run()}", f"dataset.root={tmp_path}/data", "dataset.skip_bad_images=true", "device=cpu"]

    succeed("czsl.evaluate", [*given, f"output_dir={tmp_path}/two", f"cache_dir={tmp_path}/cache-two"])
    evaluate.main([*given, f"output_dir={tmp_path}/one", f"cache_dir={tmp_path}/cache-one"])

    assert results(tmp_path / "two") == results(tmp_path / "one")
    one, two = (RunFolder(tmp_path / name) for name in ("one", "two"))
    assert two.provenance()["processes"] == 2
    assert len(two.test_predictions()["open"]) == 287 > SHARD_IMAGES, "odd, and enough to give both processes work"
    np.testing.assert_equal(two.test_predictions(), one.test_predictions())


@pytest.mark.parametrize("model", WITHOUT_DROPOUT)
def test_two_processes_train_to_the_results_of_one(tmp_path, model):
    # 96 = 5 x 19 + 1: each batch splits unevenly, and the last leaves one process without an image.
    given = arguments(*WITHOUT_DROPOUT[model], "trainer.batch_size=19", "trainer.accumulate=2", "trainer.lr=1e-3")
    first, second = succeed("czsl.train", [*given, f"cache_dir={tmp_path}/cache"])
    (two,) = (path.parent for path in Path.cwd().rglob("results.json"))
    assert list(two.parent.iterdir()) == [two]
    assert "Epoch 1/1" in first
    assert second == ""

    train.main([*given, f"output_dir={tmp_path}/one"])
    for name, value in history(tmp_path / "one")[0].items():
        if name.startswith("train/loss"):
            assert history(two)[0][name] == pytest.approx(value, rel=1e-3, abs=1e-4), name
    # Adam's first moments are the gradients of the global batch, at their true scale.
    ours, theirs = (load(run, "last")["trainer"]["state"]["optimiser"]["state"] for run in (two, tmp_path / "one"))
    ours, theirs = (torch.cat([entry["exp_avg"].flatten() for entry in state.values()]) for state in (ours, theirs))
    assert (ours - theirs).norm() < 1e-2 * theirs.norm()
    assert results(two)["test"].keys() == {"closed", "open"}
    if model == "rapr":
        ours, theirs = (load(run, "best")["model"]["retrieval.object.embeddings"] for run in (two, tmp_path / "one"))
        torch.testing.assert_close(ours, theirs, atol=1e-2, rtol=0)


def test_a_sweep_of_two_processes_needs_a_folder(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(SystemExit, match="Add output_dir"):
        train.main(["-m", *small("seed=0,1")])


@pytest.mark.slow
def test_two_processes_resume_exactly(tmp_path):
    succeed("czsl.train", small(f"output_dir={tmp_path}/whole"))
    stopped = tmp_path / "stopped"
    ranks = run_two_ranks("czsl.train", small(f"output_dir={stopped}"), partial(signal_at_step, signal.SIGTERM, 4))
    assert [rank.code for rank in ranks] == [130, 130]
    assert ranks[0].output.endswith(
        f"torchrun --nproc-per-node 2 -m czsl.train resume={stopped} cache_dir={scratch()}/cache\n"
    )
    alone = shutil.copytree(stopped, tmp_path / "alone")

    succeed("czsl.train", [f"resume={stopped}"])
    assert_same_run(stopped, tmp_path / "whole")
    train.main([f"resume={alone}"])
    assert epochs(alone) == [1, 2, 3]


@pytest.mark.slow
def test_a_mistake_stops_both_processes_without_a_traceback(tmp_path):
    (tmp_path / "file").touch()
    for output_dir, message in (small_run(), "already holds a run"), (tmp_path / "file" / "run", "Not a directory"):
        for rank in run_two_ranks("czsl.train", small(f"output_dir={output_dir}")):
            assert rank.code == 1
            assert message in rank.output
            assert "Traceback" not in rank.output


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        "model=clip_zero_shot",
        "model=csp",
        "model=primitives",
        "model=compcos model.negatives=open trainer.average_epochs=1",
        "model=rapr recipe=released model.adapter=block trainer.augment=[] workers=1",
        "model=rapr backbone.lora_blocks=2 backbone.gradient_checkpointing=true labels.chunk_size=7",
        "model=rapr labels=word_tables model.retrieval=false",
        "model=ade model.pair_attention=none model.primitive_attention=none model.regulariser=none",
        "model=ade model.primitive_attention=self model.regulariser=none",
        "model=ade model.regulariser=cosine",
    ],
)
def test_every_kind_of_model_trains_in_two_processes(tmp_path, overrides):
    succeed("czsl.train", arguments(*overrides.split(), f"output_dir={tmp_path}"))
    assert RunFolder(tmp_path).is_finished


@pytest.mark.slow
def test_torchrun_runs_a_sweep(tmp_path):
    launcher = [
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    command = [
        sys.executable,
        "-m",
        *launcher,
        "-m",
        "czsl.train",
        "-m",
        *small("seed=0,1,2", f"output_dir={tmp_path}"),
    ]
    done = subprocess.run(command, env=os.environ | LOOPBACK, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    for job in "012":
        assert epochs(tmp_path / job) == [1, 2, 3]
        assert json.loads((tmp_path / job / "provenance.json").read_text())["processes"] == 2
