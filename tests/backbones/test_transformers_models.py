import json
import logging

import pytest
import torch
import torch.nn.functional as F
import transformers

from czsl.backbones.clip import ClipBackbone
from czsl.backbones.timm_models import TimmBackbone
from czsl.backbones.transformers_models import TransformersBackbone
from czsl.utils.errors import CzslError
from tests.backbones.miniatures import backbone_of, folder_of
from tests.helpers import miniature_clip


@pytest.fixture
def miniature_dinov2(tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 28, "patch_size": 14}
    network = transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).eval()
    network.save_pretrained(tmp_path)
    processor = {"image_processor_type": "BitImageProcessor", "image_mean": [0.5] * 3, "image_std": [0.2] * 3}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    return network


def test_a_transformers_model_gives_its_own_tokens(tmp_path, miniature_dinov2):
    backbone, images = TransformersBackbone(name=str(tmp_path), resize=42, crop=42), torch.randn(2, 3, 42, 42)
    torch.testing.assert_close(backbone.encode(images), miniature_dinov2(images).last_hidden_state)
    assert backbone.preprocessing.std == (0.2, 0.2, 0.2)
    # An untrained model's final norm has no gain or bias, so the deeper half is the same.
    deeper = TransformersBackbone(name=str(tmp_path), resize=42, crop=42, depths=2).encode(images)[..., 16:]
    torch.testing.assert_close(deeper, backbone.encode(images), atol=0.05, rtol=0)


def test_missing_weights_are_never_made_up(tmp_path, miniature_dinov2):
    miniature_dinov2.config.num_hidden_layers = 3
    miniature_dinov2.config.save_pretrained(tmp_path)
    with pytest.raises(CzslError, match=r"has no weights for encoder\.layer\.2"):
        TransformersBackbone(name=str(tmp_path))

    config = miniature_clip().removeprefix("local-dir:") + "/open_clip_config.json"
    (tmp_path / "clip").mkdir()
    (tmp_path / "clip/open_clip_config.json").symlink_to(config)
    with pytest.raises(CzslError, match="Cannot load the pretrained weights"):
        ClipBackbone(name=f"local-dir:{tmp_path / 'clip'}")
    with pytest.raises(CzslError, match="Cannot load the pretrained weights of test_vit"):
        TimmBackbone(name="test_vit.r160_in1k", crop=160)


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
