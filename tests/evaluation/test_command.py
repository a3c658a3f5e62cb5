"""czsl.evaluate, on score files and on checkpoints."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from czsl import evaluate
from czsl.config.composition import compose
from czsl.data.opening import open_dataset
from tests.data.builders import write_dataset
from tests.evaluation.test_protocol import assert_agree, random_problem
from tests.helpers import MODELS, finished_run, miniature_clip, miniature_dataset, settings_for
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


def test_a_checkpoint_is_refused_for_another_vocabulary_or_backbone(tmp_path):
    checkpoint = f"checkpoint={finished_run('csp')}"
    with pytest.raises(SystemExit, match="another vocabulary"):
        evaluate.main([checkpoint, f"dataset.root={write_dataset(tmp_path / 'other')}"])
    with pytest.raises(SystemExit, match="not the backbone that this checkpoint was trained on"):
        evaluate.main([checkpoint, f"backbone.name={miniature_clip(seed=1)}"])
