"""CLIP, SigLIP and their kin, through open_clip."""

from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.backbones.base import TextBackbone, loading_weights
from czsl.backbones.clip_loader import load_clip, load_tokenizer
from czsl.backbones.text_tower import CausalTextTower, TextTower
from czsl.backbones.timm_models import grid_of
from czsl.backbones.tunable import TunableBackbone, with_global_token
from czsl.backbones.tuning import Blocks, Tuning
from czsl.config.validation import Count
from czsl.data.transforms import Preprocessing, Squashing
from czsl.utils.errors import CzslError

FRAMINGS = {"shortest": Preprocessing, "squash": Squashing}  # by open_clip's resize_mode


class ClipBackbone(TunableBackbone, TextBackbone):
    """An image tower and a text tower that embed into one space (Radford et al., 2021).

    A ViT's tokens are its last block's output, before CLIP's final norm and projection. Those of a ResNet, or of an
    image tower from timm such as SigLIP's, are its pooled output and its grid, before any projection.

    Args:
        name: a model of open_clip, `hf-hub:REPOSITORY` in open_clip's format, a hub name of a CLIP in transformers'
            format, or a folder in either format.
        pretrained: a weights file, or for a model of open_clip the tag of its published weights.
        quick_gelu: whether the weights were trained with QuickGELU. None finds out, and refuses a file in doubt.
        preprocessing: the tag of the published weights whose preprocessing to use. None finds out likewise.
        mirror: averages the global token with that of the mirrored image.
        random_weights: loads no weights, for tests and timing.
        tuned_blocks, lora_blocks, lora_rank, adapter_blocks, adapter_rank, gradient_checkpointing: see `Tuning`.
    """

    def __init__(
        self,
        *,
        name: str,
        pretrained: str | None = None,
        quick_gelu: bool | None = None,
        preprocessing: str | None = None,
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
            clip = load_clip(name, pretrained, quick_gelu, preprocessing, random_weights)
        _require_known_towers(clip, name)
        settings = clip.visual.preprocess_cfg
        side = clip.visual.image_size[0]
        if settings["resize_mode"] not in FRAMINGS:
            raise CzslError(f"{name} pads its images, which czsl does not do. Use a CLIP that crops or squashes them.")
        statistics = tuple(settings["mean"]), tuple(settings["std"])
        resize = settings.get("resize") or side
        framing = FRAMINGS[settings["resize_mode"]](resize, side, settings["interpolation"], *statistics)
        super().__init__(0, framing, mirror)
        self.name = name
        self.clip = clip
        self.from_timm = hasattr(clip.visual, "trunk")
        self.is_resnet = hasattr(clip.visual, "attnpool")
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
        if self.is_resnet:
            return visual.layer4(visual.layer3(visual.layer2(visual.layer1(visual.stem(images)))))
        return visual.trunk.forward_features(images) if self.from_timm else visual.transformer(visual._embeds(images))

    def as_tokens(self, features: Tensor) -> Tensor:
        if self.is_resnet:
            grid = features.flatten(2).mT
            return with_global_token(grid, _attention_pooled(self.clip.visual.attnpool, grid))
        if not self.from_timm:
            return features
        trunk = self.clip.visual.trunk
        return with_global_token(grid_of(trunk, features), trunk.forward_head(features, pre_logits=True))

    def project(self, tokens: Tensor) -> Tensor:
        visual = self.clip.visual
        if self.is_resnet:
            return visual.attnpool.c_proj(tokens)
        if self.from_timm:  # the projection is either of the two, or neither
            return visual.head(visual.trunk.get_classifier()(tokens))
        return visual.ln_post(tokens) @ visual.proj

    @cached_property
    def text_tower(self) -> TextTower:
        with loading_weights(self.name):
            tokenizer = load_tokenizer(self.name, self.clip.context_length)
        return (CausalTextTower if CausalTextTower.fits(self.clip) else TextTower)(self.clip, tokenizer)

    def extra_repr(self) -> str:
        """Part of the token cache's key: neither weights nor printed modules show the number of heads."""
        return f"heads={sorted({m.num_heads for m in self.clip.visual.modules() if hasattr(m, 'num_heads')})}"


def _attention_pooled(pool: Any, grid: Tensor) -> Tensor:
    """[B, patches, D] -> [B, D]: the attention pool of CLIP's ResNet, up to its output projection."""
    states = with_global_token(grid) + pool.positional_embedding
    projected = pool.q_proj(states[:, :1]), pool.k_proj(states), pool.v_proj(states)
    query, key, value = (part.unflatten(-1, (pool.num_heads, -1)).transpose(1, 2) for part in projected)
    return F.scaled_dot_product_attention(query, key, value).flatten(1)


def _require_known_towers(clip: Any, name: str) -> None:
    import open_clip
    from open_clip.transformer import VisionTransformer

    visual: Any = getattr(clip, "visual", None)
    is_vit = isinstance(visual, VisionTransformer) and (visual.pool_type, visual.attn_pool) == ("tok", None)
    is_timm = hasattr(visual, "trunk") and not hasattr(visual.head, "pool")
    is_clip = isinstance(clip, open_clip.CLIP | open_clip.CustomTextCLIP)
    if not (is_clip and (is_vit or is_timm or hasattr(visual, "attnpool")) and TextTower.fits(clip)):
        raise CzslError(
            f"czsl cannot use {name}: it needs open_clip's own text tower, and an image tower that is a ViT read at "
            "its class token, a ResNet, or from timm. Use a model such as ViT-L-14-quickgelu or ViT-B-16-SigLIP."
        )
