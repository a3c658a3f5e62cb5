"""Frozen ViTs and CNNs through transformers, such as DINOv2 and torchvision's ResNet-18."""

from typing import Any

import torch
import torch.nn.functional as F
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
    """A CNN gets the mean of its grid as the global token."""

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
            processor = transformers.AutoImageProcessor.from_pretrained(name)
            network = transformers.AutoModel.from_config(config) if random_weights else load_pretrained(name)
        is_cnn = not hasattr(config, "patch_size")
        interpolation = "bilinear" if is_cnn else "bicubic"  # torchvision's, which the field uses for its ResNet
        statistics = tuple(processor.image_mean), tuple(processor.image_std)
        super().__init__(0, Preprocessing(resize, crop, interpolation, *statistics), mirror)
        self.network = network.requires_grad_(False)
        self.patches = None if is_cnn else (crop // config.patch_size) ** 2
        stages = len(config.hidden_sizes) if is_cnn else config.num_hidden_layers
        self.stages = evenly_spaced(depths, stages, name) if depths > 1 else []
        self.eval()
        self.width = self.encode(torch.zeros(1, 3, crop, crop)).shape[-1]

    def encode(self, images: Tensor) -> Tensor:
        if self.patches is None:
            images = images.contiguous(memory_format=torch.channels_last)
        output = self.network(pixel_values=images, output_hidden_states=bool(self.stages))
        states = [output.hidden_states[1 + stage] for stage in self.stages]  # [0] is the input
        tokens = [self._tokens(state, output.last_hidden_state) for state in states or [output.last_hidden_state]]
        return side_by_side(tokens) if self.stages else tokens[0]

    def _tokens(self, state: Tensor, last: Tensor) -> Tensor:
        if self.patches is not None:
            return torch.cat([state[:, :1], state[:, -self.patches :]], dim=1)  # register tokens lie between
        grid = F.adaptive_avg_pool2d(state, last.shape[-2:]).flatten(2).mT
        return torch.cat([grid.mean(dim=1, keepdim=True), grid], dim=1)

    def extra_repr(self) -> str:
        return f"stages={self.stages}" if self.stages else ""  # part of the token cache's key
