"""The papers' own architectures at the benchmarks' vocabularies, on random weights."""

import json
import math

import open_clip
import pytest
import torch

from czsl.backbones.clip import ClipBackbone
from czsl.backbones.tuning import BlockAdapters
from czsl.config.composition import compose
from czsl.config.schema import RunSettings
from czsl.data.loader import Loader
from czsl.labels.base import LabelContext
from czsl.models.builder import ModelBuilder
from czsl.training.trainer import Trainer
from czsl.utils.device import Runtime
from scripts.benchmark_cases.workloads import CGQA, UT_ZAPPOS, image_files, vocabulary_of
from tests.models.made_up import parameter_count
from tests.models.support import trainable

PARAMETERS = {  # trainable, with ViT-L/14 on UT-Zappos, as counted in the authors' modules
    "coop_ut_zappos": 2_304,
    "csp_ut_zappos": 21_504,
    "drpt_ut_zappos": 21_504,
    "dfsp_ut_zappos": 33_151_457,
    "dfsp_ut_zappos model.form=i2t": 28_232_896,
    "dfsp_ut_zappos model.form=bif": 41_676_449,
    "troika_ut_zappos": 21_726_720,
    "plid_ut_zappos": 36_243_712,
    "cams_ut_zappos": 57_282_433,
}
VIT_L = "ViT-L-14-quickgelu"


def builder_for(experiment):
    unloaded = ["backbone.random_weights=true", "feasibility.vectors=null", "trainer.gradient_norms=false"]
    return ModelBuilder(RunSettings.of(compose("train", [*f"+experiment={experiment}".split(), *unloaded])))


@pytest.fixture(scope="module")
def one_block(tmp_path_factory):
    """ViT-L/14's shapes with one frozen block per tower."""
    config, folder = open_clip.get_model_config(VIT_L), tmp_path_factory.mktemp("clip")
    config["vision_cfg"]["layers"] = config["text_cfg"]["layers"] = 1
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return ClipBackbone(name=f"local-dir:{folder}", random_weights=True)


@pytest.mark.parametrize(("experiment", "expected"), PARAMETERS.items())
def test_the_number_of_trainable_parameters(one_block, monkeypatch, experiment, expected):
    builder = builder_for(experiment)
    tuning, depth = builder.backbone.options, open_clip.get_model_config(VIT_L)["vision_cfg"]["layers"]
    adapted = depth if tuning["adapter_blocks"] == "all" else tuning["adapter_blocks"]
    monkeypatch.setattr(one_block, "is_tuned", bool(adapted))
    labels = builder.labels.build(LabelContext(vocabulary_of(*UT_ZAPPOS), one_block, builder.model.kind.paths, None))
    with torch.device("meta"):
        model, adapters = (
            builder.model.build(one_block, labels),
            BlockAdapters(one_block.width, tuning["adapter_rank"]),
        )
    block = sum(parameter.numel() for parameter in one_block.clip.visual.transformer.parameters())
    assert parameter_count(model) + adapted * parameter_count(adapters) + tuning["tuned_blocks"] * block == expected


@pytest.mark.slow
@pytest.mark.parametrize(("experiment", "width"), [("rapr_cgqa", 1024), ("ade_cgqa labels.vectors=random", 768)])
def test_a_training_step(tmp_path, experiment, width):
    assert after_one_step(tmp_path, experiment, CGQA).backbone.width == width


@pytest.mark.slow
@pytest.mark.parametrize(("experiment", "expected"), PARAMETERS.items())
def test_a_training_step_on_prompts(tmp_path, experiment, expected):
    assert parameter_count(after_one_step(tmp_path, experiment, UT_ZAPPOS)) == expected


def after_one_step(tmp_path, experiment, sizes):
    """The model, once every tensor that the first epoch trains has moved."""
    builder, vocabulary, runtime = builder_for(experiment), vocabulary_of(*sizes), Runtime.choose()
    model, settings = builder.build_new(vocabulary)[0].to(runtime.device), builder.settings
    samples = image_files(tmp_path, vocabulary.pairs["train"][:2], (300, 240))
    trainer = Trainer(model, samples, Loader(model.backbone, model.reads_patches, runtime, None), settings.trainer, 0)
    before = {name: tensor.clone() for name, tensor in trainable(model).items()}

    trainer.refresh()
    assert math.isfinite(trainer.train_epoch()["loss"])
    assert trainer.optimizer.steps_done == 1
    unchanged = {name for name, tensor in trainable(model).items() if torch.equal(tensor, before[name])}
    frozen = {name for name, tensor in trainable(model).items() if any(tensor is t for t in model.frozen_in(1))}
    # An adapter's first layer gets no gradient while its second is zero, and weight decay cannot move a zero bias.
    assert {name for name in unchanged if not (".adapters." in name and name.endswith(".down.bias"))} == frozen
    return model
