"""Frozen ViTs through transformers, such as DINOv2."""

from typing import Any

import torch
from torch import Tensor

from czsl.backbones.base import Backbone, NoLora, loading_weights
from czsl.backbones.depths import evenly_spaced, side_by_side
from czsl.config.validation import Count
from czsl.data.transforms import Preprocessing
from czsl.errors import CzslError, first_few


def load_pretrained(name: str) -> Any:
    """`AutoModel.from_pretrained`, which by itself starts missing weights at random."""
    import transformers

    transformers.logging.disable_progress_bar()
    network, report = transformers.AutoModel.from_pretrained(name, dtype=torch.float32, output_loading_info=True)
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise CzslError(f"{name} has no weights for {first_few(missing)}. Download it again, or use another model.")
    return network.requires_grad_(False).eval()


class TransformersBackbone(Backbone):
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
        import transformers

        with loading_weights(name):
            config = transformers.AutoConfig.from_pretrained(name)
            if not hasattr(config, "patch_size"):
                raise CzslError(
                    f"{name} is not a vision transformer. For a CNN, use backbone=resnet18 and a timm name."
                )
            processor = transformers.AutoImageProcessor.from_pretrained(name)
            network = transformers.AutoModel.from_config(config) if random_weights else load_pretrained(name)
        preprocessing = Preprocessing(resize, crop, "bicubic", tuple(processor.image_mean), tuple(processor.image_std))
        super().__init__(depths * config.hidden_size, preprocessing, mirror)
        self.network = network.requires_grad_(False)
        self.patches = (crop // config.patch_size) ** 2
        self.stages = evenly_spaced(depths, config.num_hidden_layers, name) if depths > 1 else []
        self.eval()

    def encode(self, images: Tensor) -> Tensor:
        output = self.network(pixel_values=images, output_hidden_states=bool(self.stages))
        tokens = output.last_hidden_state
        if self.stages:
            tokens = side_by_side([output.hidden_states[1 + stage] for stage in self.stages])  # [0] is the input
        return torch.cat([tokens[:, :1], tokens[:, -self.patches :]], dim=1)  # register tokens lie between

    def extra_repr(self) -> str:
        return f"stages={self.stages}" if self.stages else ""  # part of the token cache's key
