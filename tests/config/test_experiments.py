from copy import deepcopy
from functools import cache
from pathlib import Path

import pytest
import torch
import yaml
from omegaconf import OmegaConf

from czsl import train
from czsl.config.composition import CONFIG_DIR, compose, flatten, with_changes
from czsl.config.migrations import method_digest
from czsl.config.schema import RunSettings
from czsl.models.builder import ModelBuilder
from czsl.utils.errors import CzslError
from tests.backbones.miniatures import folder_of
from tests.data.builders import write_files
from tests.helpers import miniature_clip
from tests.models.support import dataset

EXPERIMENTS = sorted(path.stem for path in (CONFIG_DIR / "experiment").glob("*.yaml"))
TWO_RECIPES = [name for name in EXPERIMENTS if name.startswith(("rapr_", "ade_"))]


@cache
def composed(name, *overrides):
    return compose("train", [f"+experiment={name}", "dataset.root=/anywhere", "cache_dir=/anywhere/else", *overrides])


@pytest.mark.parametrize("command", EXPERIMENTS + [f"{name} recipe=paper" for name in TWO_RECIPES])
def test_every_experiment_composes_and_builds(command):
    config = composed(*command.split())
    ModelBuilder(RunSettings.of(config))  # checks the experiment's own backbone, which is too large to build here
    backbone = config["backbone"]
    small = {f"backbone.{key}": 1 for key in ("lora_blocks", "adapter_blocks", "tuned_blocks") if backbone.get(key)}
    if backbone["_target_"].endswith("ClipBackbone"):
        small["backbone.name"] = miniature_clip()
    elif backbone["_target_"].endswith("PooledBackbone"):
        small |= {"backbone.name": folder_of("dinov2"), "backbone.second": folder_of("resnet")}
        small |= {"backbone.side": 32, "backbone.depths": 2}
    else:
        small |= {"backbone._target_": "czsl.backbones.timm_models.TimmBackbone", "backbone.random_weights": True}
        small |= {"backbone.name": "test_resnet.r160_in1k", "backbone.resize": 32, "backbone.crop": 32}
    model = ModelBuilder(RunSettings.of(with_changes(config, small))).build_blank(dataset().vocabulary, 8).eval()
    embeddings = model.embed(model.tokens(torch.zeros(1, 3, 32, 32, dtype=torch.uint8)))
    if not model.has_own_scoring:
        assert {embeddings.get(path).shape for path in model.paths} == {(1, model.labels.width)}


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("model.primitive_weight", (0.2, 0.8, 0.2)),
        ("model.debias_weight", (1.0, 5.0, 5.0)),
        ("model.retrieval_loss_weight", (0.1, 1.0, 0.1)),
        ("model.images_per_primitive", (16, 128, 16)),
        ("model.retrieval_loss_neighbours", (512, 256, 512)),
        ("backbone.lora_blocks", (0, 0, 12)),
        ("trainer.lr", (1e-4, 3e-4, 3e-4)),
    ],
)
def test_rapr_has_the_papers_values(key, values):
    papers = (composed(f"rapr_{name}", "recipe=paper") for name in ("mit_states", "ut_zappos", "cgqa"))
    assert tuple(flatten(config)[key] for config in papers) == values


@pytest.mark.parametrize("name", TWO_RECIPES)
def test_the_recorded_recipe_is_the_one_that_runs(name):
    paper, default = composed(name, "recipe=paper"), composed(name)
    debias = "object_probability" if name == "rapr_ut_zappos" else "probability"
    key, values = (
        ("debias_loss", ["positive_cosine", debias]) if "rapr" in name else ("fusion", ["probability", "cosine"])
    )
    assert [paper["recipe"], default["recipe"]] == ["paper", "released"]
    assert [paper["model"][key], default["model"][key]] == values


def test_a_recipe_is_only_a_set_of_values():
    paper, released = (flatten(composed("ade_vaw_czsl", f"recipe={recipe}")) for recipe in ("paper", "released"))
    differing = {key: released[key] for key in paper if paper[key] != released[key]}
    expected = {"model.fusion": "cosine", "model.object_hidden_width": 1024, "labels.vectors": "glove"}
    assert differing == expected | {"recipe": "released"}


# As the first release named their folders in a reproduction.
RELEASED_DIGESTS = {
    "ade_cgqa": "2ae37d88",
    "rapr_cgqa": "ef40fd39",
    "compcos_cgqa": "a92357b6",
    "primitives_clothing16k": "04d76ac3",
    "csp_fashion": "68c05ecf",
    "rapr_fashion": "22869f25",
    "ade_fashion": "e5d88e8b",
    "clip_zero_shot_cgqa": "3eeea28a",
    "best_frozen_custom": "4cfc77bd",
}


@pytest.mark.parametrize("name", RELEASED_DIGESTS)
def test_added_keys_change_no_reproductions_hash(name):
    config = deepcopy(composed(name, *["recipe=paper"] * name.endswith("cgqa")))
    if "retrieval_loss" in config["model"]:  # the defaults that have changed
        config["model"]["debias_loss"] = config["model"]["debias_loss"].removeprefix("positive_")
        form = config["model"]["retrieval_loss"].removesuffix("_mean")
        config = with_changes(config, {"model.database_update": "after_epoch", "model.retrieval_loss": form})
    assert method_digest(RunSettings.of(config).to_dict()) == RELEASED_DIGESTS[name]


def test_an_added_key_counts_once_it_changes_something():
    changed = RunSettings.of(composed("ade_cgqa", "recipe=paper", "trainer.optimizer=adamw")).to_dict()
    assert method_digest(changed) != RELEASED_DIGESTS["ade_cgqa"]


def test_a_budget_changes_the_schedule_and_a_typed_value_still_wins():
    published, cpu = (composed("ade_ut_zappos", f"budget={budget}")["trainer"] for budget in ("published", "cpu"))
    assert (published["epochs"], published["lr"]) == (300, 5e-6)
    assert cpu["epochs"] < 20
    assert composed("ade_ut_zappos", "budget=cpu", "trainer.epochs=99")["trainer"] == cpu | {"epochs": 99}


def test_a_typed_learning_rate_is_not_scaled_to_the_backbone():
    cases = (), ("trainer.lr=1e-3",), ("trainer.lr=1e-3", "trainer.lr_width=256")
    trainers = (RunSettings.of(composed("rapr_ut_zappos", "budget=cpu", *typed)).trainer for typed in cases)
    assert [trainer.for_width(128).lr for trainer in trainers] == [8e-4, 1e-3, 2e-3]


def test_an_overlay_yields_to_later_files_and_to_python_values():
    assert composed("rapr_mit_states")["model"]["images_per_primitive"] == 128
    assert composed("rapr_cgqa")["model"]["images_per_primitive"] == 16  # which is also the model file's own value
    config = compose("train", ["+experiment=ade_ut_zappos"], {"budget": "cpu", "trainer.lr": 0.5})
    assert (config["trainer"]["epochs"], config["trainer"]["lr"]) == (7, 0.5)


def test_a_users_experiment_can_extend_one_of_ours_and_have_an_overlay(capsys):
    files = {
        "experiment/mine.yaml": "# @package _global_\ndefaults: [ade_ut_zappos, _self_]\ntrainer: {epochs: 300}\n",
        "overlays/budget_cpu/experiment/mine.yaml": "trainer: {batch_size: 7}\n",
    }
    write_files(Path("configs"), {name: text.encode() for name, text in files.items()})
    train.main(["--config-dir", "configs", "+experiment=mine", "budget=cpu", "--cfg", "job"])
    trainer = OmegaConf.create(capsys.readouterr().out).trainer
    assert (trainer.epochs, trainer.batch_size, trainer.lr) == (300, 7, 1e-4)


def test_the_authors_threshold_goes_with_their_filter():
    assert composed("rapr_cgqa")["feasibility"]["threshold"] == 0.4
    assert composed("rapr_cgqa", "feasibility.vectors=null")["feasibility"]["threshold"] is None


def test_a_budget_without_an_overlay_is_refused():
    with pytest.raises(CzslError, match="budget=cpu changes nothing"):
        composed("ade_cgqa", "budget=cpu")


def test_every_overlay_changes_keys_of_an_existing_file():
    undoing_the_recipe = {("rapr_ut_zappos", "backbone.lora_blocks"), ("rapr_ut_zappos", "trainer.select_metric")}
    for overlay in (CONFIG_DIR / "overlays").rglob("*.yaml"):
        plain = flatten(yaml.safe_load((CONFIG_DIR / overlay.parent.name / overlay.name).read_text()))
        if overlay.parent.name == "labels":
            plain = flatten({"labels": plain})
        for key, value in flatten(yaml.safe_load(overlay.read_text())).items():
            assert plain[key] != value or (overlay.stem, key) in undoing_the_recipe, (overlay, key)
