import shutil

import pytest
import torch
import torch.nn.functional as F
import transformers
from PIL import Image

import czsl
from czsl.backbones.pooled import PooledBackbone
from czsl.reporting.tables.names import names_of
from czsl.utils.errors import CzslError
from tests.backbones.miniatures import folder_of
from tests.helpers import miniature_dataset


def pooled(**options):
    return PooledBackbone(**{"name": folder_of("dinov2"), "second": folder_of("resnet"), "side": 32} | options)


def states_of(kind, images):
    network = transformers.AutoModel.from_pretrained(folder_of(kind)).eval()
    return network(pixel_values=(images - 0.5) / 0.2, output_hidden_states=True).hidden_states[1:]


@torch.no_grad()
def test_the_vector_is_each_depths_class_token_mean_and_maximum():
    pixels = torch.randint(256, (3, 3, 32, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    parts = []
    for state in states_of("dinov2", pixels / 255):
        parts += [state[:, 0], state[:, 1:].mean(dim=1), state[:, 1:].max(dim=1).values]
    for state in states_of("resnet", pixels / 255):
        parts += [state.flatten(2).mean(dim=2), state.flatten(2).max(dim=2).values]
    expected = torch.cat([F.layer_norm(part, part.shape[1:]) for part in parts], dim=1)

    backbone = pooled(depths=2)
    assert backbone.width == 2 * 3 * 16 + 2 * (8 + 16)
    torch.testing.assert_close(backbone.tokens(pixels, patches=False)[:, 0], expected, atol=2e-3, rtol=2e-3)
    assert pooled(depths=1, second=None).width == 3 * 16


def test_no_edge_of_a_wide_image_is_cut_off():
    image = Image.new("RGB", (200, 40))
    image.paste("red", (0, 0, 20, 40))
    assert pooled(depths=1).preprocessing.pixels(image)[:, 16, 0].tolist() == [255, 0, 0]


def test_a_model_that_reads_patches_is_refused():
    with pytest.raises(CzslError, match="backbone=pooled has none"):
        pooled(depths=1).tokens(torch.zeros(1, 3, 32, 32, dtype=torch.uint8), patches=True)


def test_a_run_follows_its_second_network_to_another_folder_and_refuses_other_weights(tmp_path):
    second = shutil.copytree(folder_of("resnet"), tmp_path / "before")
    small = {"backbone.name": folder_of("dinov2"), "backbone.second": second, "backbone.side": 32, "backbone.depths": 2}
    run = czsl.fit("best_custom", small | {"dataset.root": miniature_dataset(), "trainer.epochs": 1, "device": "cpu"})
    image = next(miniature_dataset().rglob("images/*/*"))
    before = czsl.Predictor(run.folder, device="cpu").predict(image)

    moved = second.rename(tmp_path / "after")
    assert czsl.Predictor(run.folder, second_backbone=str(moved), device="cpu").predict(image) == before
    with pytest.raises(CzslError, match="not the backbone that this checkpoint was trained on"):
        czsl.Predictor(run.folder, second_backbone=folder_of("convnext"), device="cpu")


def test_a_table_tells_two_networks_from_the_first_alone():
    alone = {"model._target_": "czsl.models.compcos.CompCos", "backbone.name": "microsoft/resnet-18"}
    names = names_of([alone, alone | {"backbone.second": "facebook/dinov2-small"}])
    assert [name.usual_backbone for name in names] == ["ResNet-18", "resnet-18 + dinov2-small"]
