import json
import shutil

import open_clip
import pytest
import torch
from PIL import Image

from czsl.backbones.clip import ClipBackbone
from czsl.utils.errors import CzslError
from tests.backbones.miniatures import OPEN_CLIP, backbone_of, folder_of
from tests.helpers import miniature_clip, train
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


def test_openais_weights_need_their_own_activation():
    with pytest.raises(CzslError, match=r"backbone\.name=ViT-L-14-quickgelu"):
        ClipBackbone(name="ViT-L-14", pretrained="openai")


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
