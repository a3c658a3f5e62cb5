"""czsl.evaluate, on score files and on checkpoints."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from czsl import CzslError, evaluate, evaluate_scores
from czsl.config.composition import compose
from czsl.data.checks import open_dataset
from czsl.data.demo import generate_demo
from tests.evaluation.test_protocol import assert_agree, random_problem
from tests.helpers import MODELS, finished_run, miniature_clip, miniature_dataset, settings_for, train
from tests.plain.protocol import dense_metrics

MODEL_LIBRARIES = {"torch", "open_clip", "timm", "transformers", "peft", "wandb"}


def results_in(folder):
    return json.loads((folder / "results.json").read_text())


def imported_by(*command):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "hydra" in modules
    return modules


def test_a_score_file_is_evaluated_without_the_model_libraries(tmp_path):
    np.savez(tmp_path / "scores.npz", **random_problem(0))
    modules = imported_by("czsl.evaluate", f"scores={tmp_path / 'scores.npz'}", "topk=3", f"output_dir={tmp_path}")
    assert not modules & MODEL_LIBRARIES
    assert_agree(results_in(tmp_path), dense_metrics(**random_problem(0), topk=3))


@pytest.mark.parametrize("command", ["train", "evaluate", "prepare"])
def test_help_needs_no_model_library(command):
    assert not imported_by(f"czsl.{command}", "--help") & MODEL_LIBRARIES


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "no score file"),
        (lambda path: path.write_text("1,2,3"), "not an .npz"),
        (lambda path: np.savez(path, scores=np.zeros((2, 2))), "no array called pairs or seen or labels"),
        (lambda path: np.savez(path, **random_problem(0), candidate=np.ones(42)), "candidate is not one of"),
        (lambda path: np.savez(path, **random_problem(0) | {"seen": np.array([{}])}), "more than plain arrays"),
    ],
)
def test_a_bad_score_file_is_named_with_its_fault(tmp_path, write, message):
    write(tmp_path / "bad.npz")
    with pytest.raises(SystemExit, match=message) as stopped:
        evaluate.main([f"scores={tmp_path / 'bad.npz'}"])
    assert "bad.npz" in str(stopped.value)


@pytest.mark.parametrize("model", MODELS)
def test_a_checkpoint_repeats_its_run_without_training_images(tmp_path, model):
    root = shutil.copytree(miniature_dataset(), tmp_path / "data")
    settings = settings_for(f"dataset.root={root}")
    for file in open_dataset(settings.dataset, settings.cache_dir).splits["train"].files:
        (root / file).unlink()
    overrides = [f"checkpoint={finished_run(model)}", f"dataset.root={root}", f"output_dir={tmp_path / 'out'}"]
    evaluate.evaluate_from_config(compose("evaluate", [*overrides, "device=cpu"]))
    assert results_in(tmp_path / "out") == results_in(finished_run(model))


def test_a_checkpoint_is_refused_for_another_backbone():
    checkpoint = f"checkpoint={finished_run('csp')}"
    with pytest.raises(SystemExit, match="not the backbone that this checkpoint was trained on"):
        evaluate.main([checkpoint, f"backbone.name={miniature_clip(seed=1)}"])


@pytest.mark.parametrize(
    ("tensor", "part"),
    [("text_projection", "text encoder"), ("visual.proj", "image encoder"), ("logit_scale", "logit scale")],
)
def test_a_clip_that_differs_in_one_part_is_refused(tmp_path, tensor, part):
    folder = shutil.copytree(miniature_clip().removeprefix("local-dir:"), tmp_path / "clip")
    weights = load_file(folder / "open_clip_model.safetensors")
    save_file(weights | {tensor: -weights[tensor]}, folder / "open_clip_model.safetensors")
    with pytest.raises(SystemExit, match=f"its {part} differs"):
        evaluate.main([f"checkpoint={finished_run('rapr')}", f"backbone.name=local-dir:{folder}"])


def test_the_feasibility_filter_can_be_added_and_removed(tmp_path):
    filtered = train(tmp_path / "filtered", "model=clip_zero_shot", "feasibility.vectors=clip")
    assert filtered["test"]["open"]["calibration"]["threshold"] is not None
    plain = finished_run("clip_zero_shot")
    for run, vectors, expected in (plain, "clip", tmp_path / "filtered"), (tmp_path / "filtered", "none", plain):
        evaluate.main([f"checkpoint={run}", f"feasibility.vectors={vectors}", f"output_dir={vectors}", "device=cpu"])
        assert results_in(Path(vectors)) == results_in(expected)


def test_a_key_that_could_have_no_effect_is_refused():
    with pytest.raises(SystemExit, match=r"labels\.vectors cannot change at evaluation"):
        evaluate.main([f"checkpoint={finished_run('compcos')}", "+labels.vectors=glove"])


def test_a_run_is_evaluated_in_its_own_precision(tmp_path):
    train(tmp_path / "run", "model=csp", "precision=bf16")
    evaluate.main([f"checkpoint={tmp_path / 'run'}", f"output_dir={tmp_path / 'out'}", "device=cpu"])
    assert results_in(tmp_path / "out") == results_in(tmp_path / "run")


def test_another_split_of_the_same_pairs_gets_a_warning(tmp_path, capsys):
    generate_demo(tmp_path / "more", images_per_pair=5, size=32)
    for root, warns in (miniature_dataset(), False), (tmp_path / "more", True):
        evaluate.main([f"checkpoint={finished_run('csp')}", f"dataset.root={root}"])
        assert ("other images, labels or splits" in capsys.readouterr().err) == warns


def test_scores_overwrite_neither_a_dataset_nor_other_results(tmp_path):
    np.savez("scores.npz", **random_problem(0))
    (tmp_path / "provenance.json").write_text("{}")
    for folder, message in (miniature_dataset() / "out", "inside the dataset"), (tmp_path, "would be lost"):
        with pytest.raises(SystemExit, match=message):
            evaluate.main(["scores=scores.npz", f"output_dir={folder}"])


def test_images_whose_pair_is_no_candidate_are_counted_in_a_warning(caplog):
    problem = random_problem(0) | {"candidates": None}
    evaluate_scores(**problem)
    assert not caplog.text
    evaluate_scores(**problem | {"candidates": problem["seen"]})
    assert f"of {(~problem['seen'][problem['labels']]).sum()} of {len(problem['labels'])} images" in caplog.text
    with pytest.raises(CzslError, match="topk must be from 1 to the number of pairs"):
        evaluate_scores(**problem, topk=10**9)
