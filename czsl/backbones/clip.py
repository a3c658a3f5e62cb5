"""CLIP through open_clip, with LoRA on the top blocks of its image tower."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from czsl.backbones.base import TextBackbone, loading_weights
from czsl.backbones.lora import add_lora
from czsl.backbones.text_tower import TextTower
from czsl.config.validation import Count, CountOrZero
from czsl.data.transforms import Preprocessing, Squashing
from czsl.errors import CzslError

FRAMINGS = {"shortest": Preprocessing, "squash": Squashing}  # by open_clip's resize_mode


class ClipBackbone(TextBackbone):
    """Its tokens are the last block's output, before CLIP's final norm and projection."""

    def __init__(
        self,
        *,
        name: str,
        pretrained: str | None = None,
        mirror: bool = False,
        random_weights: bool = False,
        lora_blocks: CountOrZero = 0,
        lora_rank: Count = 4,
        gradient_checkpointing: bool = False,
    ) -> None:
        if mirror and lora_blocks:
            raise CzslError("backbone.mirror averages the frozen tower's output. Set backbone.lora_blocks=0.")
        clip = _load(name, pretrained, random_weights)
        settings = clip.visual.preprocess_cfg
        side = clip.visual.image_size[0]
        if settings["resize_mode"] not in FRAMINGS:
            raise CzslError(f"{name} pads its images, which czsl does not do. Use a CLIP that crops or squashes them.")
        preprocessing = FRAMINGS[settings["resize_mode"]](
            side, side, settings["interpolation"], *(tuple(settings[k]) for k in ("mean", "std"))
        )
        super().__init__(clip.visual.transformer.width, preprocessing, mirror)
        self.name, self.clip = name, clip.requires_grad_(False).eval()
        self.embedding_width: int = clip.visual.proj.shape[1]
        self.logit_scale = float(clip.logit_scale.exp())
        self.gradient_checkpointing = gradient_checkpointing
        self._signature = {  # now, before LoRA can change the image tower
            "image encoder": clip.encode_image(self.test_pattern())[0],
            "text encoder": clip.encode_text(torch.arange(clip.context_length)[None])[0],
            "logit scale": torch.tensor([self.logit_scale]),
        }

        blocks = len(clip.visual.transformer.resblocks)
        if lora_blocks > blocks:
            raise CzslError(f"backbone.lora_blocks={lora_blocks}, but {name} has {blocks} blocks. Use at most that.")
        self.frozen_blocks = blocks - lora_blocks
        self.is_tuned = lora_blocks > 0
        if self.is_tuned:
            add_lora(clip.visual, range(self.frozen_blocks, blocks), lora_rank)
        self.eval()

    def encode(self, images: Tensor) -> Tensor:
        tokens = self.clip.visual._embeds(images)
        for block in self.clip.visual.transformer.resblocks[: self.frozen_blocks]:
            tokens = block(tokens)
        return tokens

    def tuned_tokens(self, tokens: Tensor) -> Tensor:
        recompute = self.gradient_checkpointing and torch.is_grad_enabled()
        for block in self.clip.visual.transformer.resblocks[self.frozen_blocks :]:
            tokens = checkpoint(block, tokens, use_reentrant=False) if recompute else block(tokens)
        return tokens

    def project(self, tokens: Tensor) -> Tensor:
        return self.clip.visual.ln_post(tokens) @ self.clip.visual.proj

    @cached_property
    def text_tower(self) -> TextTower:
        import open_clip

        return TextTower(self.clip, open_clip.get_tokenizer(self.name))

    def signature(self) -> dict[str, Tensor]:
        return self._signature

    def frozen_state(self) -> dict[str, Tensor]:
        blocks = self.clip.visual.transformer.resblocks
        tuned = tuple(f"transformer.resblocks.{index}." for index in range(self.frozen_blocks, len(blocks)))
        return {name: tensor for name, tensor in self.clip.visual.state_dict().items() if not name.startswith(tuned)}

    def frozen_description(self) -> str:
        return repr(
            [(block, block.attn.num_heads) for block in self.clip.visual.transformer.resblocks[: self.frozen_blocks]]
        )


def _load(name: str, pretrained: str | None, random_weights: bool) -> Any:
    import open_clip
    from open_clip.transformer import ResidualAttentionBlock, VisionTransformer

    # A folder or hub repository holds its own weights; `pretrained` picks among those of a built-in name.
    tag = None if random_weights or name.startswith(("local-dir:", "hf-hub:")) else pretrained
    with loading_weights(name):
        needs_quick_gelu = tag and open_clip.get_pretrained_cfg(name, tag).get("quick_gelu")
        if needs_quick_gelu and not open_clip.get_model_config(name).get("quick_gelu"):  # open_clip would only warn
            raise CzslError(f"The {tag} weights were trained with QuickGELU. Use backbone.name={name}-quickgelu.")
        clip = open_clip.create_model(name, tag, load_weights=not random_weights, require_pretrained=not random_weights)
    visual = getattr(clip, "visual", None)
    if not (
        isinstance(clip, open_clip.CLIP)
        and isinstance(visual, VisionTransformer)
        and (visual.pool_type, visual.attn_pool, clip.text_pool_type) == ("tok", None, "argmax")
        and clip.attn_mask is not None
        and all(type(tower.resblocks[0]) is ResidualAttentionBlock for tower in (visual.transformer, clip.transformer))
    ):
        raise CzslError(
            f"{name} is not a plain CLIP: czsl needs a ViT read at its class token and a causal text tower. "
            "Use a model such as ViT-B-16-quickgelu or ViT-L-14-quickgelu."
        )
    return clip
