"""The papers' own architectures at C-GQA's vocabulary, on random weights."""

import math

import pytest
import torch

from czsl.building import Blueprint
from czsl.config.composition import compose
from czsl.config.schema import RunSettings
from czsl.data.feeding import Feeder
from czsl.runtime import Runtime
from czsl.training.trainer import Trainer
from scripts.benchmark_cases.workloads import CGQA, image_files, vocabulary_of
from tests.models.support import trainable


@pytest.mark.slow
@pytest.mark.parametrize(
    ("experiment", "width"), [("+experiment=rapr_cgqa", 1024), ("+experiment=ade_cgqa labels.vectors=random", 768)]
)
def test_a_training_step(tmp_path, experiment, width):
    small_batch = ["backbone.random_weights=true", "feasibility.vectors=null", "trainer.gradient_norms=false"]
    settings = RunSettings.of(compose("train", [*experiment.split(), *small_batch]))
    vocabulary, runtime = vocabulary_of(*CGQA), Runtime.choose()
    model = Blueprint(settings).build_new(vocabulary)[0].to(runtime.device)
    samples = image_files(tmp_path, vocabulary.pairs["train"][:2], (300, 240))
    trainer = Trainer(model, samples, Feeder(model.backbone, model.reads_patches, runtime, None), settings.trainer, 0)
    before = {name: tensor.clone() for name, tensor in trainable(model).items()}

    trainer.refresh()
    assert math.isfinite(trainer.train_epoch()["loss"])
    assert (trainer.optimiser.steps_done, model.backbone.width) == (1, width)
    assert [name for name, tensor in trainable(model).items() if torch.equal(tensor, before[name])] == []
