"""Tiny random models of each library, saved as folders. All read 32 x 32 pixels."""

import json
from functools import cache

import open_clip
import timm
import torch
import transformers
from safetensors.torch import save_file

from czsl.backbones.clip import ClipBackbone
from czsl.backbones.timm_models import TimmBackbone
from czsl.backbones.transformers_models import TransformersBackbone
from tests.helpers import miniature_clip, miniature_dataset, scratch

_VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
_MLP = {"intermediate_size": 32}
_STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
_TEXT = _MLP | {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
TRANSFORMERS = {
    "dinov2": _VIT,
    "dinov3_vit": _VIT | _MLP | {"num_register_tokens": 2},
    "vit": _VIT | _MLP,
    "vit_mae": _VIT | _MLP,
    "siglip": {"vision_config": _VIT | _MLP, "text_config": _TEXT},
    "swin": {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 2},
    "convnext": _STAGES | {"num_stages": 2, "layer_scale_init_value": 0.5},
    "resnet": _STAGES | {"embedding_size": 8, "layer_type": "basic"},
}
_TIMM_VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 2, "num_heads": 2}
TIMM = {
    "test_vit": _TIMM_VIT,
    "eva02_tiny_patch14_224": _TIMM_VIT,
    "test_resnet": {},
    "test_efficientnet": {},
    "test_convnext": {"ls_init_value": 0.5},
}
# The image tower, and whether the text tower is SigLIP's or CLIP's.
OPEN_CLIP = {
    "open_siglip": ({"timm_model_name": "test_vit3", "timm_pool": "map", "timm_proj": "none"}, True),
    "open_convnext": ({"timm_model_name": "test_convnext", "timm_pool": "", "timm_proj": "linear"}, False),
    "open_resnet": ({"layers": [1, 1, 1, 1], "width": 4, "head_width": 16, "patch_size": None}, False),
    "open_vit": ({"timm_model_name": "test_vit", "timm_pool": "token", "timm_proj": None}, False),
}


@cache
def folder_of(kind):
    if kind == "clip":
        return miniature_clip().removeprefix("local-dir:")
    folder = scratch() / "backbones" / kind
    folder.mkdir(parents=True)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        (_save_transformers if kind in TRANSFORMERS else _save_timm if kind in TIMM else _save_open_clip)(kind, folder)
    return str(folder)


def backbone_of(kind, **options):
    if kind == "clip" or kind in OPEN_CLIP:
        return ClipBackbone(name=folder_of(kind), **options)
    library = TransformersBackbone if kind in TRANSFORMERS else TimmBackbone
    return library(name=folder_of(kind), **{"resize": 32, "crop": 32} | options)


def _save_transformers(kind, folder):
    config = transformers.AutoConfig.for_model(kind, **TRANSFORMERS[kind])
    with_head = transformers.AutoModelForImageClassification if kind == "resnet" else transformers.AutoModel
    with_head.from_config(config).save_pretrained(folder)
    processor = {"image_processor_type": "BitImageProcessor", "image_mean": [0.5] * 3, "image_std": [0.2] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))


def _save_timm(kind, folder):
    network = timm.create_model(kind, **TIMM[kind])
    network.pretrained_cfg["input_size"] = (3, 32, 32)
    timm.models._hub.save_for_hf(network, folder, model_args=TIMM[kind], safe_serialization=True)


def _save_open_clip(kind, folder):
    vision, is_siglip = OPEN_CLIP[kind]
    is_vit = "vit" in vision.get("timm_model_name", "")
    vision = vision | {"image_size": 32} | ({"timm_model_kwargs": _TIMM_VIT} if is_vit else {})
    if is_siglip:  # at timm's start of 1e-5, the layer scale would hide whatever LoRA does
        vision["timm_model_kwargs"] = _TIMM_VIT | {"init_values": 1.0}
    text = {"context_length": 12, "width": 8, "heads": 2, "layers": 2}
    if is_siglip:
        text |= {"no_causal_mask": True, "pool_type": "last", "proj_bias": True, "vocab_size": 64}
        text |= {"hf_tokenizer_name": "in-this-folder", "tokenizer_kwargs": {"clean": "canonicalize"}}
        _save_tokenizer(folder)
    config = {"embed_dim": 16, "vision_cfg": vision, "text_cfg": text}
    is_custom = kind != "open_convnext"
    weights = (open_clip.CustomTextCLIP if is_custom else open_clip.CLIP)(**config).state_dict()
    save_file(weights, folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config | {"custom_text": is_custom}}))


def _save_tokenizer(folder):
    """Like SigLIP's, it has no start token, and pads with its end token."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    names = {word for file in miniature_dataset().rglob("*_pairs.txt") for word in file.read_text().split()}
    names |= {"a", "photo", "of", "object", "red", "old", "wet", "hat", "dog", "car", "boat", "shoes"}
    words = ["<unk>", "</s>", *sorted(names)]
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    tokens = {"unk_token": "<unk>", "eos_token": "</s>", "pad_token": "</s>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **tokens).save_pretrained(folder)
