"""ViTs and CNNs through transformers, such as DINOv2 and torchvision's ResNet-18."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.backbones.base import loading_weights, without_warnings
from czsl.backbones.tunable import TunableBackbone, evenly_spaced, reading_crop, side_by_side, with_global_token
from czsl.backbones.tuning import Blocks, Tuning
from czsl.backbones.weights import name_for
from czsl.config.validation import Count
from czsl.data.transforms import Preprocessing
from czsl.utils.errors import CzslError, first_few


def load_pretrained(name: str) -> Any:
    """A frozen model of transformers in float32. Missing weights are an error, and not random as by default."""
    import transformers

    transformers.logging.disable_progress_bar()
    with without_warnings():  # its report lists the unused classifier; what matters in it is checked here
        network, report = transformers.AutoModel.from_pretrained(
            name, dtype=torch.float32, output_loading_info=True, ignore_mismatched_sizes=True
        )
    unusable = [*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]
    if missing := sorted(key for key in unusable if not key.startswith("pooler.")):
        raise CzslError(f"{name} has no weights for {first_few(missing)}. Download it again, or use another model.")
    return network.requires_grad_(False).eval()


class TransformersBackbone(TunableBackbone):
    """A ViT or CNN of transformers. One without a class token gets the mean of its grid as the global token.

    Args:
        name: a hub name or a folder. Of a model of images and text, the image tower is used.
        resize, crop: the shorter side in pixels, and then the side of the centred square.
        depths: above 1, tokens from this many evenly spaced stages are normalised and put side by side.
        mirror: averages the global token with that of the mirrored image.
        random_weights: loads no weights, for tests and timing.
        tuned_blocks, lora_blocks, lora_rank, adapter_blocks, adapter_rank, gradient_checkpointing: see `Tuning`.
    """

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
        import transformers

        tuning = Tuning(tuned_blocks, lora_blocks, lora_rank, adapter_blocks, adapter_rank, gradient_checkpointing)
        with loading_weights(name):
            source = name_for("transformers", name)
            config = transformers.AutoConfig.from_pretrained(source)
            processor = transformers.AutoImageProcessor.from_pretrained(source)
            statistics = tuple(processor.image_mean), tuple(processor.image_std)
            network = transformers.AutoModel.from_config(config) if random_weights else load_pretrained(source)
        if hasattr(config, "vision_config"):  # a model of images and text
            config = config.vision_config
            network = getattr(network, "vision_model", network)
        has_patches = hasattr(config, "patch_size")
        interpolation = "bicubic" if has_patches else "bilinear"  # torchvision's, which the field uses for its ResNet
        super().__init__(0, Preprocessing(resize, crop, interpolation, *statistics), mirror)
        self.network = network.eval()
        self.memory_format = torch.preserve_format if has_patches else torch.channels_last
        has_class_token = any(key.endswith(("cls_token", "class_embedding")) for key, _ in network.named_parameters())
        self.patches_after_class_token = (crop // config.patch_size) ** 2 if has_class_token and has_patches else None
        usual_crop = getattr(config, "image_size", 224)
        self.stages: list[int] = []
        if depths > 1:
            with reading_crop(name, crop, usual_crop), torch.no_grad():
                states = network(pixel_values=self.test_pattern(), output_hidden_states=True).hidden_states
            self.stages = evenly_spaced(depths, len(states) - 1, name)
        self.set_up(network, name, tuning, usual_crop)

    def features(self, images: Tensor) -> Tensor:
        if not self.stages:
            return self.network(pixel_values=images.to(memory_format=self.memory_format)).last_hidden_state
        states = self.depth_states(images)
        return side_by_side([self._tokens(state, states[-1]) for state in states])

    def depth_states(self, images: Tensor) -> list[Tensor]:
        """The network's own output at each of its `depths`, lowest first."""
        output = self.network(pixel_values=images.to(memory_format=self.memory_format), output_hidden_states=True)
        states = [output.hidden_states[1 + stage] for stage in self.stages]  # [0] is the input
        return states or [output.last_hidden_state]

    def as_tokens(self, features: Tensor) -> Tensor:
        return features if self.stages else self._tokens(features, features)

    def split(self, state: Tensor) -> tuple[Tensor | None, Tensor]:
        """The class token [B, D] if there is one, and the grid [B, D, side, side]."""
        if patches := self.patches_after_class_token:
            return state[:, 0], _as_maps(state[:, -patches:])  # register tokens lie between
        return None, _as_maps(state)

    def _tokens(self, state: Tensor, last: Tensor) -> Tensor:
        """A finer grid is averaged down to that of `last`."""
        class_token, maps = self.split(state)
        side = self.split(last)[1].shape[-1]
        return with_global_token(F.adaptive_avg_pool2d(maps, side).flatten(2).mT, class_token)

    def extra_repr(self) -> str:
        return f"stages={self.stages}" if self.stages else ""  # part of the token cache's key


def _as_maps(state: Tensor) -> Tensor:
    """[B, D, side, side], also from [B, side * side, D]."""
    return state if state.ndim == 4 else state.mT.unflatten(2, (math.isqrt(state.shape[1]),) * 2)
