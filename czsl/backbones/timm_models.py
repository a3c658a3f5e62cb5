"""Frozen ViTs and CNNs through timm."""

from typing import Any

import torch
from torch import Tensor

from czsl.backbones.base import Backbone, NoLora, loading_weights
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
        super().__init__(network.num_features, preprocessing)
        self.network = network.requires_grad_(False)
        self.eval()

    def encode(self, images: Tensor) -> Tensor:
        features = self.network.forward_features(images.contiguous(memory_format=torch.channels_last))
        if features.ndim == 4:
            channels_last = getattr(self.network, "output_fmt", "NCHW") == "NHWC"
            grid = features.flatten(1, 2) if channels_last else features.flatten(2).transpose(1, 2)
        else:
            grid = features[:, getattr(self.network, "num_prefix_tokens", 0) :]  # without register tokens
        has_class_token = getattr(self.network, "cls_token", None) is not None
        return torch.cat([features[:, :1] if has_class_token else grid.mean(dim=1, keepdim=True), grid], dim=1)
