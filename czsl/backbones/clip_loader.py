"""Any CLIP as a model of open_clip, with the activation and the preprocessing that its weights were trained with."""

import json
import re
from pathlib import Path
from typing import Any

import torch

from czsl.backbones.base import without_warnings
from czsl.backbones.transformers_models import load_pretrained
from czsl.backbones.weights import Weights, libraries_of, load_weights, name_for, read_weights
from czsl.utils.errors import CzslError, did_you_mean, first_few
from czsl.utils.files import local_path, weights_file

NOT_WEIGHTS = ("input_resolution", "context_length", "vocab_size", "attn_mask")  # in OpenAI's files
PREPROCESSING_KEYS = ("mean", "std", "interpolation", "resize_mode")
# transformers' names -> open_clip's, applied in this order.
RENAMED = {
    r"^vision_model\.embeddings\.patch_embedding": "visual.conv1",
    r"^vision_model\.embeddings\.class_embedding": "visual.class_embedding",
    r"^visual_projection\.weight": "visual.proj",
    r"^text_projection\.weight": "text_projection",
    r"^vision_model\.": "visual.",
    r"^text_model\.": "",
    r"embeddings\.position_embedding\.weight": "positional_embedding",
    r"embeddings\.token_embedding": "token_embedding",
    r"encoder\.layers": "transformer.resblocks",
    "pre_layrnorm": "ln_pre",
    "post_layernorm": "ln_post",
    "final_layer_norm": "ln_final",
    "layer_norm": "ln_",
    "self_attn": "attn",
    "fc1": "c_fc",
    "fc2": "c_proj",
}


def load_clip(
    name: str, pretrained: str | None, quick_gelu: bool | None, preprocessing: str | None, random_weights: bool
) -> Any:
    """An `open_clip` model on the CPU. The arguments are those of `ClipBackbone`."""
    import open_clip

    file = None if random_weights else weights_file(pretrained)
    if _is_of_transformers(name):
        if file or quick_gelu is not None or preprocessing:
            raise CzslError(
                f"{name} holds its own weights and settings. Set backbone.pretrained, backbone.quick_gelu and "
                "backbone.preprocessing to null."
            )
        return _from_transformers(name_for("transformers", name), random_weights)

    source = name_for("open_clip", name)
    is_built_in = ":" not in source
    source = source.replace("/", "-") if is_built_in else source  # OpenAI writes ViT-L/14
    if is_built_in and source not in open_clip.list_models():
        hint = did_you_mean(source, open_clip.list_models())
        raise CzslError(f"backbone.name={name} is neither a model of open_clip nor a folder.{hint}")
    # A folder or hub repository holds its own weights; a tag picks among those of a built-in name.
    tag = pretrained if is_built_in and not (file or random_weights) else None
    weights = read_weights(file) if file and file.suffix not in (".npz", ".npy") else {}

    possible: list[dict[str, Any]] = [{}]  # a folder's config is applied by open_clip
    if is_built_in and not random_weights:
        possible = _settings_of_file(source, file, weights) if file else [_published(source, tag, "pretrained")]
    options = _choose(possible, source, pretrained, quick_gelu, preprocessing)
    if tag and quick_gelu is None and options["quick_gelu"] and not _has_quick_gelu(source):
        raise CzslError(f"The {tag} weights were trained with QuickGELU. Use backbone.name={source}-quickgelu.")
    if not weights:
        given = str(file) if file else tag
        return open_clip.create_model(
            source, given, load_weights=not random_weights, require_pretrained=not random_weights, **options
        )
    with without_warnings():  # it would say that the weights are random
        clip = open_clip.create_model(source, load_weights=False, pretrained_text=False, **options)
    load_weights(clip, _in_layout_of(clip, weights), file, name)
    return clip


def load_tokenizer(name: str, context_length: int) -> Any:
    """The tokenizer of the CLIP that `load_clip` gives for `name`."""
    import open_clip

    if not _is_of_transformers(name):
        source = name_for("open_clip", name)
        return open_clip.get_tokenizer(source if ":" in source else source.replace("/", "-"))
    tokenizer = open_clip.tokenizer.HFTokenizer(name_for("transformers", name), context_length)
    if tokenizer.vocab_size <= len(tokenizer.all_special_ids):  # what transformers makes up where the files are absent
        raise CzslError(f"{name} has no tokenizer. Save the model's tokenizer into it too, with save_pretrained.")
    return tokenizer


def _has_quick_gelu(name: str) -> bool:
    import open_clip

    return bool(open_clip.get_model_config(name).get("quick_gelu"))


def _published(name: str, tag: str | None, key: str) -> dict[str, Any]:
    """The activation and preprocessing of one of open_clip's published weights."""
    import open_clip

    if not (settings := open_clip.get_pretrained_cfg(name, tag or "")):
        tags = first_few(open_clip.list_pretrained_tags_by_model(name), 30) or "none"
        also = ", nor a file" if key == "pretrained" else ""
        raise CzslError(f"backbone.{key}={tag} is not a tag of {name}{also}. Its tags are: {tags}.")
    return {"quick_gelu": _has_quick_gelu(name)} | settings


def _settings_of_file(name: str, file: Path, weights: Weights) -> list[dict[str, Any]]:
    """Each activation and preprocessing that the file's weights may have been trained with."""
    import open_clip

    if "input_resolution" in weights:  # OpenAI's own
        return [{"quick_gelu": True}]
    beside = file.with_name("open_clip_config.json")
    if beside.is_file():
        config = json.loads(beside.read_bytes())
        theirs = config["model_cfg"]
        if _outline(theirs) == _outline(open_clip.get_model_config(name)):  # or it belongs to another file there
            return [{"quick_gelu": bool(theirs.get("quick_gelu")), **config.get("preprocess_cfg", {})}]
    published = [_published(name, tag, "pretrained") for tag in open_clip.list_pretrained_tags_by_model(name)]
    named = {"quick_gelu": _has_quick_gelu(name)}  # what training from scratch gives
    return [*published, *(settings | named for settings in published)] or [named]


def _outline(config: dict[str, Any]) -> list[object]:
    vision = config["vision_cfg"]
    return [config["embed_dim"], *(vision.get(key) for key in ("timm_model_name", "width", "patch_size"))]


def _choose(
    possible: list[dict[str, Any]], name: str, weights: str | None, quick_gelu: bool | None, preprocessing: str | None
) -> dict[str, Any]:
    """Options for `create_model`. The user's two keys decide, and must wherever `possible` leaves a doubt."""
    from open_clip.transform import PreprocessCfg

    activations = {settings.get("quick_gelu") for settings in possible} if quick_gelu is None else {quick_gelu}
    if preprocessing:
        possible = [{} if preprocessing == "openai" else _published(name, preprocessing, "preprocessing")]
    usual = PreprocessCfg()
    framings = [{key: settings.get(key, getattr(usual, key)) for key in PREPROCESSING_KEYS} for settings in possible]
    needed = []
    if len(activations) > 1:
        needed.append("backbone.quick_gelu=true if they began as OpenAI's, MetaCLIP's or DFN's, and false if not")
    if any(framing != framings[0] for framing in framings):
        needed.append("backbone.preprocessing to the tag of the weights that they began as, such as openai")
    if needed:
        raise CzslError(
            f"{weights} does not say how it was trained, and the weights of {name} differ in that. "
            f"Put its open_clip_config.json beside it, or set {'; and '.join(needed)}."
        )
    (activation,) = activations
    options: dict[str, Any] = {} if activation is None else {"quick_gelu": activation}
    return options | ({"force_preprocess_cfg": framings[0]} if possible[0] or preprocessing else {})


def _in_layout_of(clip: Any, weights: Weights) -> Weights:
    """The conversions of `open_clip.load_checkpoint`, which takes only a file that it can read itself."""
    from open_clip.convert import convert_state_dict
    from open_clip.model import convert_to_custom_text_state_dict, resize_pos_embed, resize_text_pos_embed

    weights = convert_state_dict(clip, {key: t for key, t in weights.items() if not key.endswith(NOT_WEIGHTS)})
    if "positional_embedding" in weights and not hasattr(clip, "positional_embedding"):
        weights = convert_to_custom_text_state_dict(weights)
    if getattr(clip, "logit_bias", None) is not None:
        weights.setdefault("logit_bias", torch.zeros(()))
    resize_pos_embed(weights, clip)
    resize_text_pos_embed(weights, clip)
    return weights


def _is_of_transformers(name: str) -> bool:
    import open_clip

    if local_path(name):
        return libraries_of(name) == ["transformers"]
    return "/" in name and ":" not in name and name.replace("/", "-") not in open_clip.list_models()


def _from_transformers(source: str, random_weights: bool) -> Any:
    """The same two towers under open_clip's names, so that prompts and tuning need no second implementation."""
    import open_clip
    import transformers

    config = transformers.AutoConfig.from_pretrained(source)
    if config.model_type != "clip":
        raise CzslError(
            f"{source} holds a {config.model_type} model of transformers, and of those backbone=clip reads only CLIP. "
            "Prompts need a model in open_clip's format, such as backbone.name=hf-hub:timm/ViT-B-16-SigLIP. "
            "Use backbone=dinov2_small with the same backbone.name for a model without prompts."
        )
    vision = config.vision_config
    text = config.text_config
    if {vision.hidden_act, text.hidden_act} not in ({"gelu"}, {"quick_gelu"}):
        raise CzslError(f"The towers of {source} must both use gelu or both quick_gelu. Use another CLIP.")
    vision_options = {"image_size": vision.image_size, "patch_size": vision.patch_size}
    vision_options["head_width"] = vision.hidden_size // vision.num_attention_heads
    text_options = {"context_length": text.max_position_embeddings, "vocab_size": text.vocab_size}
    text_options["heads"] = text.num_attention_heads
    if text.eos_token_id not in (2, text.vocab_size - 1):  # with 2, transformers too reads at the highest id
        text_options |= {"pool_type": "eos", "eos_id": text.eos_token_id}
    clip = open_clip.CLIP(
        config.projection_dim,
        _tower_options(vision) | vision_options,
        _tower_options(text) | text_options,
        quick_gelu=text.hidden_act == "quick_gelu",
    )
    clip.visual.preprocess_cfg = _preprocessing_of(transformers.AutoImageProcessor.from_pretrained(source))
    if not random_weights:
        load_weights(clip, _renamed(load_pretrained(source).state_dict()), source, "a CLIP")
    return clip


def _tower_options(tower: Any) -> dict[str, Any]:
    return {
        "width": tower.hidden_size,
        "layers": tower.num_hidden_layers,
        "mlp_ratio": (tower.intermediate_size + 0.5) / tower.hidden_size,  # open_clip rounds the product down
        "norm_kwargs": {"eps": tower.layer_norm_eps},
    }


def _preprocessing_of(processor: Any) -> dict[str, Any]:
    from PIL.Image import Resampling

    return {
        "mean": processor.image_mean if processor.do_normalize else (0.0,) * 3,
        "std": processor.image_std if processor.do_normalize else (1.0,) * 3,
        "interpolation": Resampling(processor.resample).name.lower(),
        "resize_mode": "shortest" if processor.size.get("shortest_edge") else "squash",
        "resize": processor.size.get("shortest_edge"),
    }


def _renamed(theirs: Weights) -> Weights:
    weights = {}
    for key, tensor in theirs.items():
        for old, new in RENAMED.items():
            key = re.sub(old, new, key)
        weights[key] = tensor.T if key in ("visual.proj", "text_projection") else tensor
    for key in [key for key in weights if ".q_proj." in key]:
        fused = [weights.pop(key.replace("q_proj", part)) for part in ("q_proj", "k_proj", "v_proj")]
        weights[key.replace("q_proj.", "in_proj_")] = torch.cat(fused)
    return weights
