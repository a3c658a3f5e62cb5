import pytest
import torch

from czsl.building import Blueprint
from czsl.config.composition import CONFIG_DIR, compose, flatten, with_changes
from czsl.config.schema import RunSettings
from czsl.config.stored import method_digest
from tests.backbones.miniatures import folder_of
from tests.helpers import miniature_clip
from tests.models.support import dataset

EXPERIMENTS = sorted(path.stem for path in (CONFIG_DIR / "experiment").glob("*.yaml"))
TWO_RECIPES = [name for name in EXPERIMENTS if name.startswith(("rapr_", "ade_"))]


def composed(name, *overrides):
    return compose("train", [f"+experiment={name}", "dataset.root=anywhere", *overrides])


@pytest.mark.parametrize(
    ("name", "recipe"), [(name, "paper") for name in EXPERIMENTS] + [(name, "released") for name in TWO_RECIPES]
)
def test_every_experiment_composes_and_builds(name, recipe):
    config = composed(name, f"recipe={recipe}")
    Blueprint(RunSettings.of(config))  # checks the experiment's own backbone, which is too large to build here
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
    model = Blueprint(RunSettings.of(with_changes(config, small))).build_blank(dataset().vocabulary, 8).eval()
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
    assert tuple(flatten(composed(f"rapr_{name}"))[key] for name in ("mit_states", "ut_zappos", "cgqa")) == values


@pytest.mark.parametrize("name", TWO_RECIPES)
def test_the_recorded_recipe_is_the_one_that_runs(name):
    for recipe, debias_loss, fusion in ("paper", "cosine", "probability"), ("released", "probability", "cosine"):
        model = composed(name, f"recipe={recipe}")["model"]
        assert model["debias_loss"] == debias_loss if name.startswith("rapr") else model["fusion"] == fusion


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
    "best_clip_custom": "d3c12341",
}


@pytest.mark.parametrize("name", RELEASED_DIGESTS)
def test_added_keys_change_no_reproductions_hash(name):
    assert method_digest(RunSettings.of(composed(name)).to_dict()) == RELEASED_DIGESTS[name]


def test_an_added_key_counts_once_it_changes_something():
    changed = RunSettings.of(composed("ade_cgqa", "trainer.optimizer=adamw")).to_dict()
    assert method_digest(changed) != RELEASED_DIGESTS["ade_cgqa"]


def test_a_budget_changes_the_schedule_and_a_typed_value_still_wins():
    published, cpu = (composed("ade_ut_zappos", f"budget={budget}")["trainer"] for budget in ("published", "cpu"))
    assert (published["epochs"], published["lr"]) == (300, 5e-6)
    assert cpu["epochs"] < 20
    assert composed("ade_ut_zappos", "budget=cpu", "trainer.epochs=99")["trainer"] == cpu | {"epochs": 99}
