"""Frozen ViTs and CNNs through timm."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.backbones.base import Backbone, NoLora, loading_weights
from czsl.backbones.depths import evenly_spaced, side_by_side
from czsl.config.validation import Count
from czsl.data.transforms import Preprocessing
from czsl.errors import CzslError


class TimmBackbone(Backbone):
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
        lora_blocks: NoLora = 0,
    ) -> None:
        import timm

        with loading_weights(name):
            network: Any = timm.create_model(name, pretrained=not random_weights, num_classes=0)
        settings = network.pretrained_cfg
        if settings.get("fixed_input_size") and settings["input_size"][-1] != crop:
            raise CzslError(f"{name} takes one image size. Set backbone.crop={settings['input_size'][-1]}.")
        preprocessing = Preprocessing(resize, crop, "bilinear", tuple(settings["mean"]), tuple(settings["std"]))
        super().__init__(network.num_features, preprocessing, mirror)
        self.network = network.requires_grad_(False)
        self.has_class_token = getattr(network, "cls_token", None) is not None
        self.eval()
        self.stages: list[int] = []
        if depths > 1:
            if not hasattr(network, "forward_intermediates"):
                raise CzslError(f"timm gives only the last layer of {name}. Set backbone.depths=1.")
            self.stages = evenly_spaced(depths, len(network.feature_info), name)
            self.width = self.encode(torch.zeros(1, 3, crop, crop)).shape[-1]

    def encode(self, images: Tensor) -> Tensor:
        images = images.contiguous(memory_format=torch.channels_last)
        if self.stages:
            return side_by_side(self._tokens_per_stage(images))
        features = self.network.forward_features(images)
        if features.ndim == 4:
            channels_last = getattr(self.network, "output_fmt", "NCHW") == "NHWC"
            grid = features.flatten(1, 2) if channels_last else features.flatten(2).transpose(1, 2)
        else:
            grid = features[:, getattr(self.network, "num_prefix_tokens", 0) :]  # without register tokens
        return _with_global_token(grid, features if self.has_class_token else None)

    def extra_repr(self) -> str:
        return f"stages={self.stages}" if self.stages else ""  # part of the token cache's key

    def _tokens_per_stage(self, images: Tensor) -> list[Tensor]:
        """A CNN's finer grids are averaged down to its last."""
        options = {"return_prefix_tokens": True} if self.has_class_token else {}
        outputs = self.network.forward_intermediates(images, indices=self.stages, intermediates_only=True, **options)
        outputs = outputs if self.has_class_token else [(maps, None) for maps in outputs]
        size = outputs[-1][0].shape[-2:]
        return [_with_global_token(F.adaptive_avg_pool2d(maps, size).flatten(2).mT, first) for maps, first in outputs]


def _with_global_token(grid: Tensor, class_token_first: Tensor | None) -> Tensor:
    token = grid.mean(dim=1, keepdim=True) if class_token_first is None else class_token_first[:, :1]
    return torch.cat([token, grid], dim=1)
