"""The backbones of docs/extending.md, as printed."""

import re
import sys
from pathlib import Path

import pytest
import torch
from torchvision.transforms.functional import normalize

import czsl
from czsl import train
from czsl.models.builder import ModelBuilder
from czsl.runs.stored_run import open_run
from tests.data.builders import write_files
from tests.helpers import REPOSITORY, arguments


@pytest.fixture(autouse=True)
def _examples(monkeypatch):
    page = (REPOSITORY / "docs/extending.md").read_text()
    files = dict(re.findall(r"`(my_\S+)`:\n\n```\w+\n(.*?)```", page, flags=re.DOTALL))
    monkeypatch.syspath_prepend(write_files(Path.cwd(), {name: text.encode() for name, text in files.items()}))
    yield
    for name in [name for name in sys.modules if name.startswith("my_backbones")]:
        del sys.modules[name]


def train_on(backbone, *overrides):
    small = [word for word in arguments("model=compcos", "backbone=resnet18") if not word.startswith("backbone")]
    small += ["backbone.weights=null", "output_dir=run", *overrides]
    train.main(["--config-dir", "my_configs", f"backbone={backbone}", *small])


def test_the_frozen_example_trains_and_gives_its_networks_grid_after_the_mean():
    train_on("squeezenet", "backbone.crop=48")
    backbone = czsl.load("run").model.backbone
    assert not backbone.tuned_names()

    pixels = torch.randint(256, (2, 3, 48, 48), dtype=torch.uint8)
    grid = backbone.network(normalize(pixels / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    expected = [grid.mean(dim=(2, 3)), *(grid[:, :, row, column] for row in (0, 1) for column in (0, 1))]
    torch.testing.assert_close(backbone.tokens(pixels, patches=True).half(), torch.stack(expected, dim=1).half())


@pytest.mark.parametrize(("blocks", "lowest"), [(1, "layer4"), pytest.param("all", "conv1", marks=pytest.mark.slow)])
def test_the_tunable_example_trains_and_its_checkpoint_holds_what_was_trained(blocks, lowest):
    train_on("torchvision", "backbone.crop=32", f"backbone.tuned_blocks={blocks}")
    run = open_run(Path("run"), {})
    checkpoint, settings = run.checkpoint, run.settings
    stored = {name.removeprefix("backbone."): t for name, t in checkpoint.model.items() if name.startswith("backbone.")}
    start = ModelBuilder(settings).backbone.build()
    assert stored.keys() == start.tuned_names()
    assert next(iter(stored)).startswith(f"network.{lowest}.")
    assert [name for name, tensor in stored.items() if torch.equal(tensor, start.state_dict()[name])] == []
