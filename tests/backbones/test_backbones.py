import json
import shutil

import open_clip
import pytest
import timm
import torch
import torch.nn.functional as F
import transformers
from PIL import Image

from czsl.backbones.clip import ClipBackbone
from czsl.backbones.timm_models import TimmBackbone
from czsl.backbones.transformers_models import TransformersBackbone
from czsl.errors import CzslError
from tests.helpers import miniature_clip
from tests.models.support import shaken, trainable


@pytest.mark.parametrize("lora_blocks", [0, 1, 2])
def test_untrained_clip_is_open_clips_own_image_encoder(lora_blocks):
    backbone = ClipBackbone(name=miniature_clip(), lora_blocks=lora_blocks)
    clip, _, preprocess = open_clip.create_model_and_transforms(miniature_clip())
    image = Image.effect_mandelbrot((61, 45), (-2, -1, 1, 1), 30).convert("RGB")
    tokens = backbone.tuned_tokens(backbone.encode(backbone.normalise(backbone.preprocessing.pixels(image)[None])))
    torch.testing.assert_close(backbone.project(tokens[:, 0]), clip.eval().encode_image(preprocess(image)[None]))
    assert len(trainable(backbone)) == 4 * lora_blocks


def test_a_clip_that_squashes_its_images_gets_them_squashed(tmp_path):
    folder = shutil.copytree(miniature_clip().removeprefix("local-dir:"), tmp_path / "clip")
    config = json.loads((folder / "open_clip_config.json").read_text())
    (folder / "open_clip_config.json").write_text(json.dumps(config | {"preprocess_cfg": {"resize_mode": "squash"}}))
    backbone = ClipBackbone(name=f"local-dir:{folder}")
    preprocess = open_clip.create_model_and_transforms(f"local-dir:{folder}")[2]
    image = Image.effect_mandelbrot((61, 45), (-2, -1, 1, 1), 30).convert("RGB")
    torch.testing.assert_close(backbone.normalise(backbone.preprocessing.pixels(image)), preprocess(image))


def test_lora_adds_its_product_to_the_top_blocks_queries_and_values():
    backbone, images = shaken(ClipBackbone(name=miniature_clip(), lora_blocks=1)), torch.randn(2, 3, 32, 32)
    clip = open_clip.create_model(miniature_clip()).eval().requires_grad_(False)
    q_a, q_b, v_a, v_b = trainable(backbone).values()
    update = torch.cat([q_b @ q_a, torch.zeros(32, 32), v_b @ v_a]).detach()
    clip.visual.transformer.resblocks[1].attn.in_proj_weight.add_(update)
    tokens = backbone.tuned_tokens(backbone.encode(images))
    torch.testing.assert_close(backbone.project(tokens[:, 0]), clip.encode_image(images))


def test_mirror_averages_the_global_token_with_the_mirror_images():
    plain, mirrored = (ClipBackbone(name=miniature_clip(), mirror=mirror) for mirror in (False, True))
    pixels = torch.randint(256, (2, 3, 32, 32), dtype=torch.uint8)
    expected = plain.frozen_tokens(pixels, patches=True)
    expected[:, 0] = (expected[:, 0] + plain.frozen_tokens(pixels.flip(-1), patches=True)[:, 0]) / 2
    torch.testing.assert_close(mirrored.frozen_tokens(pixels, patches=True), expected, atol=5e-3, rtol=0)
    with pytest.raises(CzslError, match=r"Set backbone\.lora_blocks=0"):
        ClipBackbone(name=miniature_clip(), mirror=True, lora_blocks=1)


@pytest.mark.parametrize(("name", "crop", "tokens"), [("resnet18.a1_in1k", 64, 5), ("test_vit.r160_in1k", 160, 101)])
def test_the_global_token_of_a_timm_model_is_its_pooled_output(name, crop, tokens):
    backbone = TimmBackbone(name=name, resize=crop, crop=crop, random_weights=True).train()
    network = timm.create_model(name, num_classes=0).eval()
    network.load_state_dict(backbone.network.state_dict())
    images = torch.randn(2, 3, crop, crop)
    assert backbone.encode(images).shape == (2, tokens, backbone.width)
    torch.testing.assert_close(backbone.encode(images)[:, 0], network(images))


@pytest.mark.parametrize(
    ("name", "crop", "layers"),
    [("resnet18.a1_in1k", 64, ["layer1", "layer3", "layer4"]), ("test_vit.r160_in1k", 160, ["blocks.2", "blocks.5"])],
)
def test_several_depths_are_each_layers_normalised_global_token(name, crop, layers):
    backbone = TimmBackbone(name=name, resize=crop, crop=crop, depths=len(layers), random_weights=True)
    outputs = []
    for layer in layers:
        backbone.network.get_submodule(layer).register_forward_hook(lambda _, __, output: outputs.append(output))
    tokens = backbone.encode(torch.randn(2, 3, crop, crop))
    pooled = [output.mean(dim=(2, 3)) if output.ndim == 4 else output[:, 0] for output in outputs]
    assert tokens.shape[-1] == backbone.width
    torch.testing.assert_close(tokens[:, 0], torch.cat([F.layer_norm(part, part.shape[1:]) for part in pooled], dim=1))
    with pytest.raises(CzslError, match=r"stages\. Use at most that"):
        TimmBackbone(name=name, resize=crop, crop=crop, depths=7, random_weights=True)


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


def test_openais_weights_need_their_own_activation():
    with pytest.raises(CzslError, match=r"backbone\.name=ViT-L-14-quickgelu"):
        ClipBackbone(name="ViT-L-14", pretrained="openai")
