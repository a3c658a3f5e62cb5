"""Weights files and folders as people have them, and the activation and preprocessing that go with each."""

import argparse
import json
import os
import pickle
import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import open_clip
import pytest
import requests
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

import czsl
from czsl import predict
from czsl.backbones.base import loading_weights
from czsl.backbones.clip import ClipBackbone
from czsl.backbones.timm_models import TimmBackbone
from czsl.backbones.transformers_models import TransformersBackbone
from czsl.config.migrations import upgraded
from czsl.config.schema import RunSettings
from czsl.runs.identity import input_files
from czsl.utils.errors import CzslError
from tests.backbones.miniatures import backbone_of, folder_of
from tests.helpers import miniature_clip, miniature_dataset, settings_for, train

PHOTO = Image.effect_mandelbrot((96, 48), (-2, -1, 1, 1), 30).convert("RGB")


@pytest.fixture(autouse=True)
def _tiny_names(monkeypatch):
    """Built-in names of open_clip. Like ViT-B-32, `mixed` has published weights of both activations."""
    text = {"context_length": 8, "vocab_size": 16, "width": 8, "heads": 1, "layers": 1}
    for name in "tiny", "tiny-quickgelu", "deep-quickgelu", "mixed", "squashed":
        vision = {"image_size": 16, "patch_size": 8, "width": 8, "head_width": 8, "layers": 1 + ("deep" in name)}
        config = {"embed_dim": 4, "vision_cfg": vision, "text_cfg": text, "quick_gelu": "quick" in name}
        monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, name, config)
    published = open_clip.pretrained._PRETRAINED
    monkeypatch.setitem(published, "mixed", published["ViT-L-14"])
    monkeypatch.setitem(published, "squashed", published["ViT-B-16-SigLIP"])


def saved(name, file):
    clip = open_clip.create_model(name, load_weights=False).eval()
    save_file(clip.state_dict(), file)
    return clip


def embedding(backbone):
    images = backbone.normalise(backbone.preprocessing.pixels(PHOTO)[None])
    return backbone.project(backbone.tuned_tokens(backbone.encode(images))[:, 0])


def assert_embeds_like(backbone, clip, **preprocessing):
    preprocess = open_clip.image_transform(clip.visual.image_size, is_train=False, **preprocessing)
    torch.testing.assert_close(embedding(backbone), clip.encode_image(preprocess(PHOTO)[None]))


SIGLIP = {"mean": (0.5,) * 3, "std": (0.5,) * 3, "resize_mode": "squash"}


def test_a_file_gets_the_preprocessing_of_its_architecture():
    clip = saved("squashed", "w.safetensors")
    assert_embeds_like(ClipBackbone(name="squashed", pretrained="w.safetensors"), clip, **SIGLIP)


def test_a_file_gets_the_settings_of_the_config_beside_it_unless_that_is_another_models(tmp_path):
    clip, file = saved("tiny-quickgelu", tmp_path / "w.safetensors"), str(tmp_path / "w.safetensors")
    config = {"model_cfg": open_clip.get_model_config("tiny-quickgelu"), "preprocess_cfg": SIGLIP}
    (tmp_path / "open_clip_config.json").write_text(json.dumps(config))
    assert_embeds_like(ClipBackbone(name="mixed", pretrained=file), clip, **SIGLIP)
    config["model_cfg"]["embed_dim"] = 512
    (tmp_path / "open_clip_config.json").write_text(json.dumps(config))
    assert_embeds_like(ClipBackbone(name="tiny-quickgelu", pretrained=file), clip)


def test_the_config_beside_a_file_is_among_a_runs_inputs():
    folder = Path(folder_of("clip"))
    settings = settings_for("model=clip_zero_shot", f"backbone.pretrained={folder}/open_clip_model.safetensors")
    assert folder / "open_clip_config.json" in input_files(settings).values()


def test_a_file_in_doubt_is_refused_until_the_user_says_how_it_was_trained():
    clip, options = saved("tiny-quickgelu", "w.safetensors"), {"name": "mixed", "pretrained": "w.safetensors"}
    with pytest.raises(CzslError, match=r"backbone\.quick_gelu=true.*backbone\.preprocessing"):
        ClipBackbone(**options)
    with pytest.raises(CzslError, match=r"or set backbone\.preprocessing"):
        ClipBackbone(**options, quick_gelu=True)
    backbone = ClipBackbone(**options, quick_gelu=True, preprocessing="laion2b_s32b_b82k")
    assert_embeds_like(backbone, clip, mean=(0.5,) * 3, std=(0.5,) * 3)


def restored(**backbone):
    """The backbone of a run that was stored before `quick_gelu` and `preprocessing` existed."""
    config = settings_for("model=clip_zero_shot").to_dict() | {"backbone": backbone}
    options = RunSettings.of(upgraded(config)).backbone
    assert upgraded(RunSettings.of(config).to_dict())["backbone"]["quick_gelu"] is None  # a new run is left alone
    return {"ClipBackbone": ClipBackbone, "TimmBackbone": TimmBackbone}[options.pop("_target_").split(".")[-1]](
        **options
    )


@pytest.mark.parametrize("name", ["squashed", "mixed", "tiny-quickgelu"])
def test_a_stored_run_keeps_the_settings_that_it_was_trained_with(name):
    clip = saved(name, "w.safetensors")
    assert_embeds_like(
        restored(_target_="czsl.backbones.clip.ClipBackbone", name=name, pretrained="w.safetensors"), clip
    )


def test_a_file_replaces_a_folders_weights_except_in_a_stored_run():
    other = miniature_clip(1).removeprefix("local-dir:") + "/open_clip_model.safetensors"
    options = {"name": miniature_clip(), "pretrained": other}
    assert_embeds_like(ClipBackbone(**options), open_clip.create_model(miniature_clip(1)).eval())
    stored = restored(_target_="czsl.backbones.clip.ClipBackbone", **options)
    assert_embeds_like(stored, open_clip.create_model(miniature_clip()).eval())


def test_timms_copy_of_openais_weights_gets_quick_gelu_except_in_a_stored_run(tmp_path):
    sizes = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 1, "num_heads": 2}
    plain = timm.create_model("vit_base_patch32_clip_224.openai", num_classes=0, **sizes).eval()
    quick = timm.create_model("vit_base_patch32_clip_quickgelu_224.openai", num_classes=0, **sizes).eval()
    torch.nn.init.normal_(plain.blocks[0].mlp.fc1.weight)  # near 0 the two activations agree
    quick.load_state_dict(plain.state_dict())
    plain.pretrained_cfg["input_size"] = (3, 32, 32)
    timm.models._hub.save_for_hf(plain, tmp_path, model_args=sizes, safe_serialization=True)
    options, images = {"name": str(tmp_path), "resize": 32, "crop": 32}, torch.randn(2, 3, 32, 32)
    assert not torch.allclose(plain(images), quick(images), atol=1e-4)
    torch.testing.assert_close(TimmBackbone(**options).encode(images)[:, 0], quick(images))
    stored = restored(_target_="czsl.backbones.timm_models.TimmBackbone", **options)
    torch.testing.assert_close(stored.encode(images)[:, 0], plain(images))


def test_a_run_on_relative_paths_predicts_from_any_folder_and_after_a_move(tmp_path, monkeypatch):
    shutil.copytree(folder_of("clip"), "model")
    shutil.copy(miniature_clip(1).removeprefix("local-dir:") + "/open_clip_model.safetensors", "w.safetensors")
    train(tmp_path / "run", "model=clip_zero_shot", "backbone.name=model", "backbone.pretrained=w.safetensors")
    file, photo = os.path.abspath("w.safetensors"), next(miniature_dataset().rglob("images/*/*"))
    monkeypatch.chdir(tmp_path)
    assert czsl.Predictor(tmp_path / "run").predict([photo])
    shutil.move(file, "moved.safetensors")
    command = [f"checkpoint={tmp_path}/run", f"images={photo}", "output_dir=tags"]
    with pytest.raises(CzslError, match=r"Set backbone\.pretrained to where it is"):
        czsl.Predictor(tmp_path / "run")
    predict.main([*command, "backbone.pretrained=moved.safetensors"])
    assert (tmp_path / "tags/predictions.csv").is_file()


class Touching:
    """Unpickling it makes a file."""

    def __reduce__(self):
        return open, ("touched", "w")


def prefixed(prefix, weights):
    return {prefix + key: tensor for key, tensor in weights.items()}


CHECKPOINTS = {
    "compiled": lambda weights: {"epoch": 2, "state_dict": prefixed("module._orig_mod.", weights)},
    "one tower compiled": lambda weights: {k.replace("visual.", "visual._orig_mod."): t for k, t in weights.items()},
    "lightning": lambda weights: {"state_dict": prefixed("net.clip.", weights), "options": argparse.Namespace(a=1)},
    "numpy": lambda weights: {"model_state_dict": weights, "lr": np.cos(0.5), "losses": np.zeros(3)},
    "code": lambda weights: {"model": weights, "hook": Touching()},
}


@pytest.mark.parametrize("form", CHECKPOINTS)
def test_a_training_checkpoint_gives_its_weights_and_runs_no_code(form):
    clip = open_clip.create_model("tiny", load_weights=False).eval()
    torch.save(CHECKPOINTS[form](clip.state_dict()), "w.pt")
    assert_embeds_like(ClipBackbone(name="tiny", pretrained="w.pt"), clip)
    assert not os.path.exists("touched")


def test_a_file_without_usable_weights_is_refused_with_its_cause():
    torch.save(Touching(), "old.pt", _use_new_zipfile_serialization=False)
    torch.save(torch.nn.Linear(1, 1), "whole.pt")
    saved("deep-quickgelu", "deep.safetensors")
    causes = {
        "old.pt": "holds code",
        "whole.pt": "no state_dict",
        "deep.safetensors": "another model",
        "x": "not a tag",
    }
    for file, cause in causes.items():
        with pytest.raises(CzslError, match=cause) as raised:
            ClipBackbone(name="tiny", pretrained=file)
        assert "connection" not in str(raised.value)
    assert not os.path.exists("touched")


@pytest.mark.filterwarnings("ignore")
def test_openais_torchscript_archive_gives_its_weights_and_activation(tmp_path):
    clip, file = open_clip.create_model("tiny-quickgelu", load_weights=False).eval(), str(tmp_path / "tiny.pt")
    clip.register_buffer("input_resolution", torch.tensor(16))
    torch.jit.trace_module(clip, {"encode_image": torch.randn(2, 3, 16, 16)}, check_trace=False).half().save(file)
    for name in "tiny-quickgelu", "mixed":
        assert_embeds_like(ClipBackbone(name=name, pretrained=file), clip.half().float())
    with pytest.raises(CzslError, match="holds another model than deep-quickgelu"):
        ClipBackbone(name="deep-quickgelu", pretrained=file)


def test_an_archive_that_names_a_function_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "odd.pt", "w") as archive:
        archive.writestr("odd/constants.pkl", pickle.dumps(()))
        archive.writestr("odd/data.pkl", pickle.dumps(os.getcwd))
    with pytest.raises(CzslError, match="getcwd, which is no weight"):
        ClipBackbone(name="tiny", pretrained=str(tmp_path / "odd.pt"))


def test_timms_training_checkpoint_gives_its_weights_without_the_classifier():
    network, images = timm.create_model("test_resnet", num_classes=7).eval(), torch.randn(2, 3, 32, 32)
    torch.save({"state_dict": network.state_dict(), "args": argparse.Namespace(lr=0.1)}, "best.pth.tar")
    backbone = TimmBackbone(name="test_resnet", pretrained="best.pth.tar", resize=32, crop=32)
    torch.testing.assert_close(backbone.encode(images)[:, 0], network.forward_features(images).mean(dim=(2, 3)))
    with pytest.raises(CzslError, match="holds another model than test_convnext"):
        TimmBackbone(name="test_convnext", pretrained="best.pth.tar")
    with pytest.raises(CzslError, match=r"is a file.*backbone\.pretrained="):
        TimmBackbone(name="best.pth.tar")
    with pytest.raises(CzslError, match=r"differ in their normalisation.*vit_base_patch16_224\.dino"):
        TimmBackbone(name="vit_base_patch16_224", pretrained="best.pth.tar")


def test_weights_that_a_timm_folder_lacks_are_never_made_up():
    file = shutil.copytree(folder_of("test_vit"), "model") + "/model.safetensors"
    save_file({key: tensor.clone() for key, tensor in load_file(file).items() if "blocks.1" not in key}, file)
    with pytest.raises(CzslError, match=r"has no weights for blocks\.1"):
        TimmBackbone(name="model", resize=32, crop=32)


@pytest.mark.parametrize(("activation", "added_tokens"), [("quick_gelu", 0), ("gelu", 2)])
def test_a_clip_of_transformers_gives_its_own_embeddings(tmp_path, activation, added_tokens):
    letters = [letter + end for end in ("", "</w>") for letter in "abcdefghijklmnopqrstuvwxyz"]
    words = {word: index for index, word in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    tokenizer = transformers.CLIPTokenizer(vocab=words, merges=[])
    tokenizer.add_tokens(["zork", "blip"][:added_tokens])
    tower = {"hidden_size": 12, "intermediate_size": 29, "num_hidden_layers": 2, "num_attention_heads": 2}
    tower |= {"hidden_act": activation, "layer_norm_eps": 1e-3}
    text = tower | {"vocab_size": len(tokenizer), "bos_token_id": 52, "eos_token_id": 53, "max_position_embeddings": 16}
    vision = tower | {"image_size": 16, "patch_size": 8}
    clip = transformers.CLIPModel(transformers.CLIPConfig(text_config=text, vision_config=vision, projection_dim=6))
    processor = transformers.CLIPImageProcessor(size=20, crop_size=16, image_mean=[0.3] * 3)
    clip.eval().save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    with pytest.raises(CzslError, match="tokenizer"):
        _ = ClipBackbone(name=str(tmp_path)).text_tower
    tokenizer.save_pretrained(tmp_path)

    backbone, sentences = ClipBackbone(name=str(tmp_path), lora_blocks=1), ["A red zork", "hat"]
    inputs = tokenizer(sentences, padding=True, return_tensors="pt")
    expected = clip(**inputs, **processor(PHOTO, return_tensors="pt"))
    images, texts = embedding(backbone), backbone.text_tower.encode_sentences(sentences)
    torch.testing.assert_close(texts / texts.norm(dim=1, keepdim=True), expected.text_embeds)
    torch.testing.assert_close(images / images.norm(), expected.image_embeds, atol=5e-3, rtol=0)  # another resizer
    assert backbone.logit_scale == pytest.approx(clip.logit_scale.exp().item())


def test_a_resnet_tower_is_tuned_by_stage_and_refuses_lora(tmp_path):
    config = json.loads(Path(folder_of("open_resnet"), "open_clip_config.json").read_text())
    config["model_cfg"]["vision_cfg"]["image_size"] = 64  # a grid of 2 x 2
    clip = open_clip.CLIP(**{key: config["model_cfg"][key] for key in ("embed_dim", "vision_cfg", "text_cfg")}).eval()
    (tmp_path / "open_clip_config.json").write_text(json.dumps(config))
    save_file(clip.state_dict(), tmp_path / "open_clip_model.safetensors")
    backbone = ClipBackbone(name=str(tmp_path), tuned_blocks=1)
    assert backbone.has_frozen_part
    assert_embeds_like(backbone, clip)
    with pytest.raises(CzslError, match="LoRA needs"):
        backbone_of("open_resnet", lora_blocks=1)


def test_only_a_failed_connection_is_blamed_on_the_connection():
    with pytest.raises(CzslError, match="Check your connection"):
        TimmBackbone(name="test_vit.r160_in1k", crop=160)  # the tests are offline
    with pytest.raises(CzslError, match="Check your connection"), loading_weights("a"):
        raise RuntimeError("no download") from ConnectionRefusedError()
    refusal = requests.HTTPError(response=SimpleNamespace(status_code=403))
    with pytest.raises(CzslError, match=r"of a: the model hub .* 403\.\nCheck the name"), loading_weights("a"):
        raise OSError("Check your internet connection") from refusal
    with pytest.raises(CzslError, match=r"Unknown model.*\nCheck backbone\.name"):
        TimmBackbone(name="resnet19")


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
