"""A user's mistake ends in a few lines with its cause and fix, and leaves no run folder behind."""

from pathlib import Path

import pytest

from czsl import train
from tests.helpers import arguments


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
        ("+experiment=ade_cgqa", "czsl.prepare dataset=cgqa"),
        ("+experiment=rapr_demo labels=soft_prompts ~labels.vectors", "Use labels=word_tables or backbone=clip"),
        ("+experiment=csp_cgqa recipe=released", "only RAPR and ADE have two recipes"),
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
    assert "czsl.prepare vectors=glove" in message_for(*arguments("model=compcos", "labels.vectors=glove"))


@pytest.mark.parametrize("model", ["ade", "rapr"])
def test_a_loss_that_is_not_finite(model):
    message = message_for(*arguments(f"model={model}", "trainer.lr=1e30"))
    assert "NaN or infinite in epoch 1" in message
    assert "trainer.lr" in message
