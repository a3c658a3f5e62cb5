"""What two grids share, and what only one has. Shapes: B images, N grid positions, H channels."""

from typing import NamedTuple

import torch
from torch import Tensor

SHARPNESS = 10.0  # on the cosines between positions


class Grid(NamedTuple):
    features: Tensor  # [B, N, H]
    lengths: Tensor  # [B, N]

    @classmethod
    def of(cls, features: Tensor) -> "Grid":
        return cls(features, features.norm(dim=-1).clamp(min=1e-12))


def compare(image: Grid, partner: Grid) -> tuple[Tensor, Tensor, Tensor]:
    """[B, H] each: what the image shares with its partner, what the partner shares with it, and what it does not."""
    with torch.autocast(image.features.device.type, enabled=False):  # the dot products may overflow float16
        # Dividing the N x N products is far cheaper than normalising the N x H grids.
        products = image.features @ partner.features.mT
        affinity = SHARPNESS * products / image.lengths[:, :, None] / partner.lengths[:, None]
        own = affinity.softmax(dim=1).mean(dim=2)[:, None] @ image.features
        weights = torch.stack([affinity, -affinity], dim=1).softmax(dim=3).mean(dim=2)
        shared, differs = (weights @ partner.features).unbind(1)
    return own[:, 0], shared, differs
