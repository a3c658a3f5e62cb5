"""The kinds of model, folder and file that a backbone can come from."""

import logging

import open_clip
import pytest
import torch
import torch.nn.functional as F
import transformers

from czsl.backbones.clip import ClipBackbone
from czsl.backbones.timm_models import TimmBackbone
from czsl.backbones.transformers_models import TransformersBackbone
from czsl.errors import CzslError
from tests.backbones.miniatures import OPEN_CLIP, backbone_of, folder_of
from tests.helpers import train


@pytest.mark.parametrize("kind", ["resnet", "convnext", "swin", "siglip"])
def test_without_a_class_token_the_mean_of_the_grid_comes_first(kind):
    network, images = transformers.AutoModel.from_pretrained(folder_of(kind)).eval(), torch.randn(2, 3, 32, 32)
    output = getattr(network, "vision_model", network)(images, output_hidden_states=True)

    def grid(state):
        return state.flatten(2).mT if state.ndim == 4 else state

    last = grid(output.last_hidden_state)
    torch.testing.assert_close(backbone_of(kind).encode(images), torch.cat([last.mean(1, keepdim=True), last], dim=1))
    means = [grid(state).mean(dim=1) for state in output.hidden_states[-2:]]
    deep = backbone_of(kind, depths=2).encode(images)
    assert deep.shape[1] == 1 + last.shape[1]
    expected = torch.cat([F.layer_norm(mean, mean.shape[1:]) for mean in means], dim=1)
    torch.testing.assert_close(deep[:, 0], expected, atol=1e-4, rtol=1e-4)


def test_an_unused_classifier_is_not_reported(caplog, monkeypatch):
    folder_of("resnet")
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    assert backbone_of("resnet").preprocessing.interpolation == "bilinear"
    assert "classifier" not in caplog.text
    transformers.AutoModel.from_pretrained(folder_of("resnet"))
    assert "classifier" in caplog.text


@pytest.mark.parametrize("kind", OPEN_CLIP)
def test_any_image_tower_and_any_text_tower_give_open_clips_own_embeddings(kind):
    backbone, name = backbone_of(kind), f"local-dir:{folder_of(kind)}"
    clip, images = open_clip.create_model(name).eval(), torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(backbone.project(backbone.encode(images)[:, 0]), clip.encode_image(images))
    sentences = ["A photo of red boat shoes.", "dog", "wet hat"]
    expected = clip.encode_text(open_clip.get_tokenizer(name)(sentences))
    torch.testing.assert_close(backbone.text_tower.encode_sentences(sentences, chunk_size=2), expected)
    with pytest.raises(CzslError, match="Shorten it"):
        backbone.text_tower.encode_sentences(["dog " * 12])


@pytest.mark.parametrize("model", ["clip_zero_shot", "csp", "rapr"])
def test_the_prompt_models_run_on_siglip(model, tmp_path):
    train(tmp_path, f"model={model}", f"backbone.name={folder_of('open_siglip')}", "feasibility.vectors=clip")
    assert (tmp_path / "results.json").is_file()


@pytest.mark.parametrize(
    ("backbone", "kind", "group"),
    [
        (ClipBackbone, "test_vit", "resnet18"),
        (TimmBackbone, "vit", "dinov2_small"),
        (TransformersBackbone, "clip", "clip"),
    ],
)
def test_a_folder_of_another_library_names_its_group(backbone, kind, group, tmp_path):
    with pytest.raises(CzslError, match=f"Use backbone={group} "):
        backbone(name=folder_of(kind))
    with pytest.raises(CzslError, match="is not a folder with a model's config"):
        backbone(name=str(tmp_path))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("dinov2", {"crop": 4}),
        ("dinov2", {"crop": 4, "depths": 2}),
        ("vit", {"crop": 16}),
        ("test_convnext", {"crop": 8}),
    ],
)
def test_a_crop_that_is_too_small(kind, options):
    with pytest.raises(CzslError, match=r"cannot read images of(.|\n)*Set backbone\.crop=32"):
        backbone_of(kind, **options)


def test_a_network_that_masks_at_random_is_refused():
    with pytest.raises(CzslError, match="other tokens in every pass"):
        backbone_of("vit_mae")
