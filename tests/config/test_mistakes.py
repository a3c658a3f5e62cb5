"""A user's mistake ends in a few lines with its cause and fix, and leaves no run folder behind."""

from pathlib import Path

import pytest
import torch

from czsl import train
from czsl.backbones.clip import ClipBackbone
from czsl.cli.overrides import quote_if_needed
from czsl.training.trainer import Trainer
from tests.helpers import arguments, miniature_dataset


def message_for(*command):
    with pytest.raises(SystemExit) as stopped:
        train.main(list(command))
    message = stopped.value.code
    assert message.startswith("Error: ")
    assert len(message.splitlines()) <= 5
    return message


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("+experiment=ade_dmeo", "Did you mean ade_demo"),
        ("+experiment=ade_demo trainer.epoch=3", "trainer.epoch is not a known key. Did you mean epochs"),
        ("+experiment=ade_demo +model.neighbours=3", "model.neighbours is not a known key"),
        ("+experiment=ade_demo +learning_rate=3", "learning_rate is not a known key"),
        ("+experiment=ade_demo trainer.lr=-1", "trainer.lr=-1 is not valid"),
        ("+experiment=ade_demo model.dropout=1.5", "model.dropout=1.5 is not valid"),
        ("+experiment=ade_demo emd=fast", "'exact' or 'sinkhorn'"),
        ("+experiment=ade_demo device=cuda:99", "needs GPU 99"),
        ("+experiment=ade_fashion", "Add dataset.root="),
        ("+experiment=ade_cgqa", "czsl prepare dataset=cgqa"),
        ("+experiment=rapr_demo labels=soft_prompts ~labels.vectors", "Use labels=word_tables or backbone=clip"),
        ("+experiment=csp_cgqa recipe=released", "only RAPR and ADE have two recipes"),
        ("+experiment=ade_demo backbone=clip", "add '~backbone.resize'"),
        ("model=null", "model cannot be null"),
    ],
)
def test_a_mistake_in_the_command(command, expected):
    assert expected in message_for(*command.split())
    assert not Path("outputs").exists()


def test_weights_that_cannot_be_had():
    assert "set backbone.name to a local copy" in message_for(
        *arguments("model=csp", "backbone.name=local-dir:nowhere")
    )
    assert not Path("outputs").exists()


def test_word_vectors_that_are_missing():
    assert "czsl prepare vectors=glove" in message_for(*arguments("model=compcos", "labels.vectors=glove"))


@pytest.mark.parametrize("model", ["ade", "rapr"])
def test_a_loss_that_is_not_finite(model):
    message = message_for(*arguments(f"model={model}", "trainer.lr=1e30"))
    assert "NaN or infinite in epoch 1" in message
    assert "trainer.lr" in message


@pytest.mark.parametrize("caches", [True, False])
def test_tokens_beyond_half_precision(monkeypatch, caches):
    monkeypatch.setattr(ClipBackbone, "as_tokens", lambda self, features: 1e5 * features)
    message = message_for(*arguments("model=compcos", "cache_dir=cache", f"cache_tokens={caches}"))
    assert "outside float16's range" in message
    assert "trainer.lr" not in message
    assert not list(Path("cache").rglob("*.f16"))


def test_infinite_tokens_that_reach_a_step_are_not_blamed_on_the_learning_rate(monkeypatch):
    """As on a GPU, where no step checks them."""
    monkeypatch.setattr(ClipBackbone, "as_tokens", lambda self, features: 1e5 * features)
    monkeypatch.setattr("czsl.backbones.base.check_range", lambda tokens: None)
    assert "outside float16's range" in message_for(*arguments("model=compcos", "cache_tokens=false"))


def test_keys_that_would_do_nothing_are_refused_but_may_serve_a_sweeps_other_jobs(capsys):
    command = arguments("model=compcos", "trainer.momentum=0.5", "backbone.gradient_checkpointing=false")
    assert message_for(*command) == (
        "Error: trainer.momentum does nothing in this run: it needs trainer.optimizer=sgd. Add that, or remove it."
    )
    train.main(["-m", *command, "trainer.optimizer=adam,sgd"])
    assert capsys.readouterr().err.count("trainer.momentum does nothing") == 1


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("model=csp topk=100", "Lower topk"),
        ("model=rapr model.anchor_weight=0.1 backbone.lora_blocks=1", "Set backbone.lora_blocks=0"),
    ],
)
def test_settings_that_do_not_fit_together(overrides, expected, capsys):
    assert expected in message_for(*arguments(*overrides.split()))
    assert "Error executing job" not in capsys.readouterr().err
    assert not Path("outputs").exists()


def test_a_gpu_that_is_too_small(monkeypatch):
    def overflow(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB. GPU 0 has a total capacity of ...")

    monkeypatch.setattr(Trainer, "train_step", overflow)
    assert "allocate 2 GiB.\nLower trainer.batch_size" in message_for(*arguments("model=csp"))


def test_one_gpu_for_several_processes(monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert "every process on one GPU" in message_for("+experiment=ade_demo", "device=cuda:0")


def test_a_sweep_writes_nothing_into_a_dataset():
    assert "lies inside the dataset" in message_for("-m", *arguments(f"output_dir={miniature_dataset()}/out"))
    assert not (miniature_dataset() / "out").exists()


def test_a_sweep_expands_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    train.main(["-m", *arguments("model=clip_zero_shot"), "output_dir=~/sweep"])
    assert (tmp_path / "sweep/0/results.json").is_file()


@pytest.mark.parametrize("name", ["2024.10", "1_000", "1e3", "[old]", "a,b"])
def test_a_folder_keeps_a_name_that_hydra_could_parse(name):
    Path(name).mkdir()
    assert quote_if_needed(f"images={name}", sweeping=False) == f"images='{name}'"
    assert quote_if_needed("trainer.lr=1e3", sweeping=False) == "trainer.lr=1e3"
