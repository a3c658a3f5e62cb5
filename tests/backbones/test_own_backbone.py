import re
from pathlib import Path

import pytest
import torch

from czsl import train
from czsl.models.build import ModelBuilder
from czsl.runs.load import open_run
from tests.data.builders import write_files
from tests.helpers import REPOSITORY, arguments


@pytest.mark.parametrize(("blocks", "lowest"), [(1, "layer4"), pytest.param("all", "conv1", marks=pytest.mark.slow)])
def test_the_example_in_the_docs_trains_and_its_checkpoint_holds_what_was_trained(blocks, lowest, monkeypatch):
    page = (REPOSITORY / "docs/backbones.md").read_text()
    files = dict(re.findall(r"`(my_\S+)`:\n\n```\w+\n(.*?)```", page, flags=re.DOTALL))
    monkeypatch.syspath_prepend(write_files(Path.cwd(), {name: text.encode() for name, text in files.items()}))
    small = [word for word in arguments("model=compcos", "backbone=resnet18") if not word.startswith("backbone")]
    small += ["backbone.weights=null", "backbone.crop=32", f"backbone.tuned_blocks={blocks}", "output_dir=run"]
    train.main(["--config-dir", "my_configs", "backbone=torchvision", *small])

    run = open_run(Path("run"), {})
    checkpoint, settings = run.checkpoint, run.settings
    stored = {name.removeprefix("backbone."): t for name, t in checkpoint.model.items() if name.startswith("backbone.")}
    start = ModelBuilder(settings).backbone.build()
    assert stored.keys() == start.tuned_names()
    assert next(iter(stored)).startswith(f"network.{lowest}.")
    assert [name for name, tensor in stored.items() if torch.equal(tensor, start.state_dict()[name])] == []
