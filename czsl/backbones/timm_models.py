"""ViTs and CNNs through timm."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.backbones.base import loading_weights
from czsl.backbones.depths import evenly_spaced, side_by_side
from czsl.backbones.folders import name_for
from czsl.backbones.tunable import TunableBackbone, with_global_token
from czsl.backbones.tuning import Blocks, Tuning
from czsl.config.validation import Count
from czsl.data.transforms import Preprocessing
from czsl.errors import CzslError


class TimmBackbone(TunableBackbone):
    """A model without a class token gets the mean of its grid as the global token."""

    def __init__(
        self,
        *,
        name: str,
        resize: Count = 256,
        crop: Count = 224,
        depths: Count = 1,
        mirror: bool = False,
        random_weights: bool = False,
        tuned_blocks: Blocks = 0,
        lora_blocks: Blocks = 0,
        lora_rank: Count = 4,
        adapter_blocks: Blocks = 0,
        adapter_rank: Count = 64,
        gradient_checkpointing: bool = False,
    ) -> None:
        import timm

        tuning = Tuning(tuned_blocks, lora_blocks, lora_rank, adapter_blocks, adapter_rank, gradient_checkpointing)
        with loading_weights(name):
            network: Any = timm.create_model(name_for("timm", name), pretrained=not random_weights, num_classes=0)
        settings = network.pretrained_cfg
        usual_crop = settings["input_size"][-1]
        if settings.get("fixed_input_size") and usual_crop != crop:
            raise CzslError(f"{name} takes one image size. Set backbone.crop={usual_crop}.")
        preprocessing = Preprocessing(resize, crop, "bilinear", tuple(settings["mean"]), tuple(settings["std"]))
        super().__init__(0, preprocessing, mirror)
        self.network = network
        self.has_class_token = getattr(network, "cls_token", None) is not None
        if depths > 1 and not hasattr(network, "forward_intermediates"):
            raise CzslError(f"timm gives only the last layer of {name}. Set backbone.depths=1.")
        self.stages = evenly_spaced(depths, len(network.feature_info), name) if depths > 1 else []
        self.set_up(network, name, tuning, usual_crop)

    def features(self, images: Tensor) -> Tensor:
        images = images.contiguous(memory_format=torch.channels_last)
        return side_by_side(self._tokens_per_stage(images)) if self.stages else self.network.forward_features(images)

    def as_tokens(self, features: Tensor) -> Tensor:
        if self.stages:
            return features
        return with_global_token(grid_of(self.network, features), features[:, 0] if self.has_class_token else None)

    def extra_repr(self) -> str:
        return f"stages={self.stages}" if self.stages else ""  # part of the token cache's key

    def _tokens_per_stage(self, images: Tensor) -> list[Tensor]:
        """A CNN's finer grids are averaged down to its last."""
        options = {"return_prefix_tokens": True} if self.has_class_token else {}
        outputs = self.network.forward_intermediates(images, indices=self.stages, intermediates_only=True, **options)
        outputs = [(maps, first[:, 0]) for maps, first in outputs] if options else [(maps, None) for maps in outputs]
        size = outputs[-1][0].shape[-2:]
        return [with_global_token(F.adaptive_avg_pool2d(maps, size).flatten(2).mT, token) for maps, token in outputs]


def grid_of(network: Any, features: Tensor) -> Tensor:
    """The output of `forward_features` -> [B, patches, D], without class and register tokens."""
    if features.ndim == 3:
        return features[:, getattr(network, "num_prefix_tokens", 0) :]
    return features.flatten(1, 2) if getattr(network, "output_fmt", "NCHW") == "NHWC" else features.flatten(2).mT
