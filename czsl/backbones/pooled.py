"""One long vector per image: what one or two frozen networks see at several depths, pooled over the whole image."""

from collections.abc import Iterable, Iterator
from typing import cast

import torch
from torch import Tensor, nn

from czsl.backbones.base import Backbone
from czsl.backbones.transformers_models import TransformersBackbone
from czsl.backbones.tunable import side_by_side
from czsl.config.validation import Count
from czsl.data.transforms import Squashing
from czsl.utils.errors import CzslError


class PooledBackbone(Backbone):
    """Frozen tokens [B, 1, D], without a grid: each stage's class token, mean and maximum, side by side.

    A mean tells what most of the image is like, and a maximum what is there at all, such as a buckle or a heel.

    Args:
        name, second: hub names or folders of transformers models. `second` may be None.
        side: the whole image is stretched to a square of this many pixels.
        depths: how many evenly spaced stages of each network are read.
        mirror: averages the vector with that of the mirrored image.
        random_weights: loads no weights, for tests and timing.
    """

    def __init__(
        self,
        *,
        name: str,
        second: str | None = None,
        side: Count = 126,
        depths: Count = 4,
        mirror: bool = False,
        random_weights: bool = False,
    ) -> None:
        super().__init__(0, Squashing(side, side, "bicubic", (0.0,) * 3, (1.0,) * 3), mirror)
        self.networks = nn.ModuleList(
            TransformersBackbone(name=one, resize=side, crop=side, depths=depths, random_weights=random_weights)
            for one in filter(None, (name, second))
        )
        with torch.no_grad():
            self.width = self.encode(self.test_pattern()).shape[-1]

    def encode(self, images: Tensor) -> Tensor:
        networks = cast(Iterable[TransformersBackbone], self.networks)
        return side_by_side([part for network in networks for part in _summaries(network, images)])[:, None]

    def frozen_tokens(self, pixels: Tensor, patches: bool) -> Tensor:
        if patches:
            raise CzslError("This model reads a grid of patches, and backbone=pooled has none. Use another backbone.")
        return super().frozen_tokens(pixels, patches)


def _summaries(network: TransformersBackbone, images: Tensor) -> Iterator[Tensor]:
    """Each [B, width]. `images` lie between 0 and 1, since every network has its own normalisation."""
    for state in network.depth_states((images - network.mean) / network.std):
        class_token, maps = network.split(state)
        if class_token is not None:
            yield class_token
        yield maps.mean(dim=(2, 3))
        yield maps.amax(dim=(2, 3))
