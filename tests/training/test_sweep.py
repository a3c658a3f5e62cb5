"""Hydra multirun, in this process and through the launchers."""

import os
import shutil
import signal
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from czsl.config.composition import compose
from czsl.config.schema import RunSettings
from czsl.reporting.tables import compare
from czsl.runs.folder import RunFolder, find_runs
from czsl.train import main, train_from_config
from czsl.training.sweep import job_folder
from tests.data.builders import read_files
from tests.helpers import REPOSITORY, arguments, miniature_dataset
from tests.training.processes import PATIENCE, Command, run, signal_at_step
from tests.training.support import assert_same_run, epochs, results, small, small_run
from tests.training.wandb_files import private_environment, recordings

GRID = ("trainer.lr=1e-3,1e-2", "seed=2,1,0")  # the last job is small_run()


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    home = tmp_path_factory.mktemp("sweep")
    given = ["-m", *small(*GRID, "wandb.mode=offline", f"output_dir={home}/grid")]
    ended = Command("czsl.train", given, environment=private_environment(home)).wait()
    assert ended.code == 0, ended.output
    assert "wandb failed" not in ended.output
    return home / "grid"


def test_a_job_in_a_sweep_equals_the_same_job_alone(sweep):
    assert_same_run(sweep / "5", small_run())
    assert results(sweep / "4") != results(sweep / "5")


def test_a_sweep_over_models_takes_keys_that_the_default_model_lacks():
    given = [text for text in arguments("model=compcos") if not text.startswith(("model=", "labels.vectors="))]
    main(
        [
            "-m",
            "model=compcos,primitives",
            *given,
            "labels.vectors=[clip,clip]",
            "labels.trained=false",
            "output_dir=grid",
        ]
    )
    configs = [folder.config() for folder in find_runs(Path("grid"))]
    assert [config["model"]["_target_"].rpartition(".")[2] for config in configs] == ["CompCos", "Primitives"]
    assert [(c["labels"]["vectors"], c["labels"]["trained"]) for c in configs] == [(["clip", "clip"], False)] * 2


def test_two_settings_by_three_seeds_give_one_table(sweep):
    comparison = compare(find_runs(sweep))
    assert len(comparison.sections) == 1
    assert not comparison.left_out
    closed_table = comparison.as_text().split("\n\n")[0]
    for label, jobs in ("compcos lr=0.001", "012"), ("compcos lr=0.01", "345"):
        (group,) = (group for group in comparison.groups if group.label == label)
        aucs = [results(sweep / job)["test"]["closed"]["auc"] for job in jobs]
        assert group.spread("test", "closed", "auc") == pytest.approx((statistics.mean(aucs), statistics.stdev(aucs)))
        assert f"\n{label} " in closed_table


def test_six_jobs_give_six_offline_wandb_runs_in_one_group(sweep):
    ids = set()
    for folder in find_runs(sweep):
        (recording,) = recordings(folder.path)
        ids.add(recording.id)
        assert (recording.group, recording.exit_code) == ("grid", 0)
        assert recording.config["seed"] == folder.config()["seed"]
        losses = [row["train/loss"] for row in recording.rows if "train/loss" in row]
        assert losses == [record["train/loss"] for record in folder.history()]
        assert recording.summary["final/test/open/auc"] == folder.results()["test"]["open"]["auc"]
        assert any(key.startswith("curve/closed") for row in recording.rows for key in row)
    assert len(ids) == 6


def test_a_sweep_started_again_skips_finished_jobs_even_with_the_dataset_moved(sweep, tmp_path, capsys):
    copy, data = shutil.copytree(sweep, tmp_path / "grid"), shutil.copytree(miniature_dataset(), tmp_path / "data")
    again = ["-m", *small("trainer.lr=1e-3", "seed=2,1", f"output_dir={copy}", f"dataset.root={data}")]
    main(again)
    assert capsys.readouterr().err.count("Skipping") == 2

    next((data / "images").glob("*/001.jpg")).unlink()
    with pytest.raises(SystemExit, match=r"dataset\.root .* another split"):
        main([*again, "dataset.skip_bad_images=true"])


def test_a_sweep_that_gains_a_seed_runs_only_the_new_jobs(sweep, tmp_path, capsys):
    copy = shutil.copytree(sweep, tmp_path / "grid")
    before = read_files(copy)
    main(["-m", *small("trainer.lr=1e-3,1e-2", "seed=2,1,0,3", f"output_dir={copy}")])
    said = capsys.readouterr().err
    assert (said.count("Skipping"), said.count("Training compcos")) == (6, 2)
    assert read_files(copy).items() >= {name: file for name, file in before.items() if name[0].isdigit()}.items()
    configs = [folder.config() for folder in find_runs(copy)]
    assert [(config["trainer"]["lr"], config["seed"]) for config in configs[6:]] == [(1e-3, 3), (1e-2, 3)]


def test_jobs_that_differ_only_in_what_a_resume_may_change_are_different_jobs(capsys):
    for values in "1,2", "0,2,1":
        main(["-m", *small(f"trainer.epochs={values}", "output_dir=grid")])
    assert [epochs(folder.path) for folder in find_runs(Path("grid"))] == [[1], [1, 2], []]
    assert capsys.readouterr().err.count("Skipping") == 2


def test_jobs_that_start_together_take_different_folders(sweep, tmp_path):
    copy = shutil.copytree(sweep, tmp_path / "grid")
    settings = [RunSettings.of(compose("train", small(f"seed={seed}"))) for seed in (7, 8)]
    with (
        job_folder(settings[0], copy / "0", ["seed"], ()) as one,
        job_folder(settings[1], copy / "6", ["seed"], ()) as two,
    ):
        assert (one.path.name, two.path.name) == ("6", "7")


def test_another_sweep_does_not_take_over_a_folder_that_the_user_named(tmp_path):
    shutil.copytree(small_run(), tmp_path / "grid/mine")
    with pytest.raises(SystemExit, match="another sweep: this one changes seed from 0 to 7"):
        main(["-m", *small("seed=7", f"output_dir={tmp_path}/grid", "hydra.sweep.subdir=mine")])


def test_an_interrupted_sweep_says_how_to_go_on_and_resumes():
    given = ["-m", *small("seed=0")]
    ended = run(given, partial(signal_at_step, signal.SIGINT, 4))
    assert ended.code == 130
    output_dir = ended.output.split()[-1]
    main([*given, output_dir])
    (folder,) = find_runs(Path.cwd() / "outputs")
    assert len(folder.provenance()["resumed"]) == 1
    assert_same_run(folder.path, small_run())


def test_a_job_that_cannot_start_is_reported_and_listed_and_the_others_run(tmp_path, capsys):
    with pytest.raises(SystemExit, match=r"model\.dropout=7"):
        main(["-m", *small("model.dropout=7,0.5", "trainer.epochs=1", f"output_dir={tmp_path}")])
    assert "Job 0 failed: model.dropout=7" in capsys.readouterr().err
    comparison = compare(find_runs(tmp_path))
    assert [group.runs for group in comparison.groups] == [[RunFolder(tmp_path / "1")]]
    assert [left_out.run.path for left_out in comparison.left_out] == [tmp_path / "0"]


def test_the_task_returns_its_validation_metric(tmp_path):
    chosen = "trainer.select_world=open", "trainer.select_metric=seen"
    objective = train_from_config(compose("train", small(*chosen, f"output_dir={tmp_path}")))
    assert objective == results(tmp_path)["val"]["open"]["seen"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("model", ["rapr", "ade"])
def test_nothing_leaks_from_a_job_of_another_precision(tmp_path, model):
    given = arguments(f"model={model}", "trainer.augment=[flip]")
    main(["-m", *given, "precision=bf16,fp32", f"output_dir={tmp_path}/sweep"])
    assert run([*given, f"output_dir={tmp_path}/alone"]).code == 0
    assert_same_run(tmp_path / "sweep" / "1", tmp_path / "alone")


def launch(*overrides, **environment):
    command = [sys.executable, "-m", "czsl.train", "-m", *small(*overrides)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.slow
@pytest.mark.parametrize(
    "launcher", [("hydra/launcher=joblib", "hydra.launcher.n_jobs=2"), ("hydra/launcher=submitit_local",)], ids=str
)
def test_a_launcher_runs_jobs_in_parallel_with_loader_workers(launcher):
    done = launch(*launcher, "seed=1,0", "workers=1")
    assert done.returncode == 0, done.stderr
    first, second = find_runs(Path.cwd() / "outputs")
    assert first.path.parent == second.path.parent
    assert_same_run(second.path, small_run())


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_a_mistake_under_a_launcher_has_no_traceback(launcher):
    done = launch(f"hydra/launcher={launcher}", "dataset.root=nowhere")
    assert done.returncode == 1
    assert "nowhere" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_a_requeued_job_resumes(tmp_path):
    target = "model._target_=tests.training.preempted.PreemptedOnce"
    done = launch("hydra/launcher=submitit_local", target, f"output_dir={tmp_path}/sweep", PYTHONPATH=str(REPOSITORY))
    assert done.returncode == 0, done.stderr
    job = tmp_path / "sweep" / "0"
    assert len(RunFolder(job).provenance()["resumed"]) == 1
    assert epochs(job) == [1, 2, 3]
    assert_same_run(job, small_run())


@pytest.mark.slow
def test_the_slurm_launcher_submits_an_array_and_passes_a_refusal_on(tmp_path, monkeypatch):
    for name in "sbatch", "srun":
        (tmp_path / name).write_text(f'#!/bin/sh\ncp "$1" {tmp_path}/script\necho "invalid partition" >&2\nexit 1\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    ended = run(["-m", *small("seed=0,1,2", "hydra/launcher=slurm", "hydra.launcher.partition=gpu")])
    assert "The launcher failed: invalid partition" in ended.output
    assert "Traceback" not in ended.output
    script = (tmp_path / "script").read_text()
    for option in "array=0-2", "gpus-per-node=1", "partition=gpu", "signal=USR2":
        assert f"#SBATCH --{option}" in script


def test_a_launcher_that_cannot_work_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit, match="Add -m"):
        main(small("hydra/launcher=joblib"))
    with pytest.raises(SystemExit, match="has no srun"):
        main(["-m", *small("hydra/launcher=slurm")])
    monkeypatch.setitem(sys.modules, "hydra_plugins.hydra_joblib_launcher", None)
    with pytest.raises(SystemExit, match=r"czsl\[joblib\]"):
        main(["-m", *small("hydra/launcher=joblib")])
