"""CLIP, SigLIP and their kin, through open_clip."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from czsl.backbones.base import TextBackbone, loading_weights, without_warnings
from czsl.backbones.causal_text import CausalTextTower
from czsl.backbones.folders import SCHEME, name_for
from czsl.backbones.text_tower import TextTower
from czsl.backbones.timm_models import grid_of
from czsl.backbones.torchscript import is_torchscript, read_torchscript
from czsl.backbones.tunable import TunableBackbone, with_global_token
from czsl.backbones.tuning import Blocks, Tuning
from czsl.config.validation import Count
from czsl.data.transforms import Preprocessing, Squashing
from czsl.errors import CzslError

FRAMINGS = {"shortest": Preprocessing, "squash": Squashing}  # by open_clip's resize_mode
NOT_WEIGHTS = ("input_resolution", "context_length", "vocab_size", "attn_mask")  # in OpenAI's files


class ClipBackbone(TunableBackbone, TextBackbone):
    """Its tokens are the last block's output, before CLIP's final norm and projection.

    Those of an image tower from timm, such as SigLIP's, are its pooled output and its grid, before any projection.
    """

    def __init__(
        self,
        *,
        name: str,
        pretrained: str | None = None,
        mirror: bool = False,
        random_weights: bool = False,
        tuned_blocks: Blocks = 0,
        lora_blocks: Blocks = 0,
        lora_rank: Count = 4,
        adapter_blocks: Blocks = 0,
        adapter_rank: Count = 64,
        gradient_checkpointing: bool = False,
    ) -> None:
        tuning = Tuning(tuned_blocks, lora_blocks, lora_rank, adapter_blocks, adapter_rank, gradient_checkpointing)
        with loading_weights(name):
            source = name_for("open_clip", name)
            clip = _load(source, pretrained, random_weights)
        _require_known_towers(clip, name)
        settings = clip.visual.preprocess_cfg
        side = clip.visual.image_size[0]
        if settings["resize_mode"] not in FRAMINGS:
            raise CzslError(f"{name} pads its images, which czsl does not do. Use a CLIP that crops or squashes them.")
        preprocessing = FRAMINGS[settings["resize_mode"]](
            side, side, settings["interpolation"], *(tuple(settings[k]) for k in ("mean", "std"))
        )
        super().__init__(0, preprocessing, mirror)
        self.name, self.clip, self.from_timm = source, clip, hasattr(clip.visual, "trunk")
        tokens = self.set_up(clip.visual.trunk if self.from_timm else clip.visual, name, tuning, side)
        self.logit_scale = float(clip.logit_scale.exp())
        self._signature = {
            "image encoder": self.project(tokens[:, 0])[0],
            "text encoder": clip.encode_text(torch.arange(clip.context_length)[None])[0],
            "logit scale": torch.tensor([self.logit_scale]),
        }
        self.embedding_width = len(self._signature["image encoder"])

    def features(self, images: Tensor) -> Tensor:
        visual = self.clip.visual
        return visual.trunk.forward_features(images) if self.from_timm else visual.transformer(visual._embeds(images))

    def as_tokens(self, features: Tensor) -> Tensor:
        if not self.from_timm:
            return features
        trunk = self.clip.visual.trunk
        return with_global_token(grid_of(trunk, features), trunk.forward_head(features, pre_logits=True))

    def project(self, tokens: Tensor) -> Tensor:
        visual = self.clip.visual
        if self.from_timm:  # the projection is either of the two, or neither
            return visual.head(visual.trunk.get_classifier()(tokens))
        return visual.ln_post(tokens) @ visual.proj

    @cached_property
    def text_tower(self) -> TextTower:
        import open_clip

        with loading_weights(self.name):
            tokenizer = open_clip.get_tokenizer(self.name)
        return (CausalTextTower if CausalTextTower.fits(self.clip) else TextTower)(self.clip, tokenizer)

    def extra_repr(self) -> str:
        """Part of the token cache's key: neither weights nor printed modules show the number of heads."""
        return f"heads={sorted({m.num_heads for m in self.clip.visual.modules() if hasattr(m, 'num_heads')})}"


def _load(name: str, pretrained: str | None, random_weights: bool) -> Any:
    import open_clip

    # A folder or hub repository holds its own weights; `pretrained` picks among those of a built-in name.
    tag = None if random_weights or name.startswith((SCHEME, "hf-hub:")) else pretrained
    archived = read_torchscript(tag) if tag and is_torchscript(tag) else {}
    needs_quick_gelu = "input_resolution" in archived or (
        tag and open_clip.get_pretrained_cfg(name, tag).get("quick_gelu")
    )
    if needs_quick_gelu and not open_clip.get_model_config(name).get("quick_gelu"):  # open_clip would only warn
        raise CzslError(f"The {tag} weights were trained with QuickGELU. Use backbone.name={name}-quickgelu.")
    if not archived:
        return open_clip.create_model(name, tag, load_weights=not random_weights, require_pretrained=not random_weights)
    with without_warnings():  # it would say that the weights are random
        clip = open_clip.create_model(name, load_weights=False)
    weights = {key: tensor for key, tensor in archived.items() if not key.endswith(NOT_WEIGHTS)}
    if {key: t.shape for key, t in weights.items()} != {key: t.shape for key, t in clip.state_dict().items()}:
        raise CzslError(f"{tag} holds another model than {name}. Set backbone.name to the model in the file.")
    clip.load_state_dict(weights)
    return clip


def _require_known_towers(clip: Any, name: str) -> None:
    import open_clip
    from open_clip.transformer import VisionTransformer

    visual: Any = getattr(clip, "visual", None)
    is_vit = isinstance(visual, VisionTransformer) and (visual.pool_type, visual.attn_pool) == ("tok", None)
    is_timm = hasattr(visual, "trunk") and not hasattr(visual.head, "pool")
    if not (
        isinstance(clip, open_clip.CLIP | open_clip.CustomTextCLIP) and (is_vit or is_timm) and TextTower.fits(clip)
    ):
        raise CzslError(
            f"czsl cannot use {name}: it needs open_clip's own text tower, and an image tower that is a ViT read at "
            "its class token or comes from timm. Use a model such as ViT-L-14-quickgelu or ViT-B-16-SigLIP."
        )
