"""ADE's files: the scores of the authors' own module, and files that do not fit."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import czsl
from tests.conversion.support import converted, refusal
from tests.data.builders import write_dataset
from tests.helpers import SHARED, finished_run, miniature_clip, miniature_dataset, needs_shared, scratch

FIXTURE = SHARED / "data/authors-checkpoints"


def miniature(*overrides):
    backbone = "backbone=clip", f"backbone.name={miniature_clip()}"
    return "+experiment=ade_ut_zappos", "dataset=custom", f"dataset.root={miniature_dataset()}", *backbone, *overrides


def authors_file(width=32, hidden=(24, 24, 40), names=(6, 6), edit=None):
    """Random weights in the authors' format."""
    shapes = {"projection": (10, 20)}
    net = {"attr_embedder.weight": torch.randn(names[0], 10), "obj_embedder.weight": torch.randn(names[1], 10)}
    for suffix, inner in zip(("", "_attr", "_obj"), hidden, strict=True):
        block, embedder = f"cross_attn{suffix}", f"image_embedder{suffix}.mod"
        net |= {f"{block}.attn.q.weight": torch.randn(width, width)}
        net |= {f"{block}.attn.kv.weight": torch.randn(2 * width, width)}
        shapes |= {f"{block}.{norm}": (width,) for norm in ("norm1", "norm2", "norm_last")}
        shapes |= {f"{block}.attn.proj": (width, width), f"{block}.mlp.fc1": (4 * width, width)}
        shapes |= {f"{block}.mlp.fc2": (width, 4 * width), f"{embedder}.0": (inner, width)}
        shapes |= {f"{embedder}.1": (inner,), f"{embedder}.4": (10, inner)}
    for layer, shape in shapes.items():
        net |= {f"{layer}.weight": torch.randn(shape), f"{layer}.bias": torch.randn(shape[0])}
    if edit:
        edit(net)
    torch.save({"net": net, "epoch": 4, "AUC": np.float64(0.5), "image_extractor": {}}, "ckpt_best_auc.t7")
    return Path("ckpt_best_auc.t7")


@cache
def wider_clip():
    """Tokens [10, 64], like the fixture's."""
    import open_clip
    from safetensors.torch import save_file

    config = {
        "embed_dim": 8,
        "vision_cfg": {"image_size": 24, "patch_size": 8, "width": 64, "layers": 1},
        "text_cfg": {"context_length": 8, "vocab_size": 16, "width": 8, "heads": 1, "layers": 1},
    }
    (folder := scratch() / "wider-clip").mkdir()
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return f"local-dir:{folder}"


@needs_shared
def test_the_converted_run_gives_the_scores_of_the_authors_module():
    expected = np.load(FIXTURE / "ade.npz")
    attributes, objects = expected["attributes"].tolist(), expected["objects"].tolist()
    pairs = [(attribute, name) for attribute in attributes for name in objects]
    labels = [(*pair, "train") for pair in pairs[2:]] + [(*pairs[index], "val") for index in (0, 2)]
    root = write_dataset(Path("data"), labels + [(*pairs[index], "test") for index in (1, 3)])
    converted(FIXTURE / "ade.t7", *miniature(f"dataset.root={root}", f"backbone.name={wider_clip()}"))

    model = czsl.load("run", {"device": "cpu"}).model
    with torch.no_grad():
        images = model.embed(torch.from_numpy(expected["tokens"]).float()).normalised()
        tables = model.labels(torch.cartesian_prod(torch.arange(4), torch.arange(5))).normalised()
    for path in "pair", "attribute", "object":
        cosines = images.get(path) @ tables.get(path).T
        np.testing.assert_allclose(cosines, expected[f"{path}_scores"].reshape(6, -1), atol=1e-5, rtol=0)
    assert {fusion.rule for fusion in model.fusions()} == {"product"}


def test_the_file_and_its_yml_decide_the_config():
    Path("ut-zappos.yml").write_text("---\ndataset:\n  splitname: natural\ntraining:\n  open_world: True\n")
    provenance = json.dumps(converted(authors_file(), *miniature()))
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    assert (config["recipe"], config["trainer"]["select_world"]) == ("released", "open")
    wanted = {"hidden_width": 24, "object_hidden_width": 40, "negatives": "open", "fusion": "cosine"}
    assert config["model"].items() >= wanted.items()
    assert '"source_epoch": 5' in provenance
    assert set(czsl.load("run").results["test"]) == {"closed", "open"}


def test_without_a_yml_it_says_which_world_is_recorded(capsys):
    converted(authors_file(), *miniature())
    assert "No .yml beside" in capsys.readouterr().err
    assert yaml.safe_load(Path("run/config.yaml").read_text())["model"]["negatives"] == "closed"


@pytest.mark.parametrize(
    ("file", "overrides", "expected"),
    [
        ({"names": (6, 7)}, [], "has 6 attributes and 7 objects, but the dataset has 6 attributes and 6 objects"),
        ({"width": 16}, [], "tokens of width 16, and this backbone's have 32"),
        ({"hidden": (24, 30, 40)}, [], "24 for pairs and 30 for attributes"),
        ({"edit": lambda net: net.pop("projection.bias")}, [], "differs in projection.bias"),
        ({"edit": lambda net: net.update({"projection.bias": None})}, [], "differs in projection.bias"),
        ({"edit": lambda net: net["projection.bias"].fill_(torch.nan)}, [], "NaN or infinite"),
        ({}, ["model.hidden_width=8"], "Remove any override of the model's widths"),
        ({}, ["model.pair_attention=none"], "only one of the two has blocks.pair"),
    ],
)
def test_a_file_that_does_not_fit(file, overrides, expected):
    assert expected in refusal(authors_file(**file), *miniature(*overrides))


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["open_world: true", "open_world: false"], "disagree on open_world"),
        (["open_world: perhaps"], "neither true nor false"),
        (["a: ["], "Cannot read"),
    ],
)
def test_settings_that_do_not_give_one_world(texts, expected):
    for number, text in enumerate(texts):
        Path(f"{number}.yml").write_text(text)
    assert expected in refusal(authors_file(), *miniature())


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_a_foreign_file():
    torch.save({"net": {"projection.weight": torch.zeros(2, 2)}, "epoch": 1}, "compcos.t7")
    torch.save({"net": Touches()}, "code.t7")
    Path("page.t7").write_text("<html>Download quota exceeded</html>")
    for name in "compcos.t7", "code.t7", "page.t7":
        message = refusal(name, *miniature())
        assert name in message
        assert "Give ADE's ckpt_best_auc.t7" in message
    assert "nowhere.t7. Set checkpoint= to a file that ADE's" in refusal("nowhere.t7", *miniature())
    assert not Path("ran").exists()
    assert "a czsl checkpoint already" in refusal(finished_run("csp") / "checkpoints/best.pt", *miniature())
    assert "+experiment=ade_" in refusal(authors_file(), "model=csp", f"dataset.root={miniature_dataset()}")
