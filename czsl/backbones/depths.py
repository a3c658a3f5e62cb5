"""Tokens from several depths of a network, side by side.

A network pretrained to name objects learns to ignore colour and texture, which is what many attributes are. Its
early layers still have them.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.errors import CzslError


def evenly_spaced(depths: int, stages: int, name: str) -> list[int]:
    """The indices of `depths` of a network's `stages`, ending with the last."""
    if depths > stages:
        raise CzslError(f"backbone.depths={depths}, but {name} has {stages} stages. Use at most that.")
    return [(stages * count - 1) // depths for count in range(1, depths + 1)]


def side_by_side(tokens: Sequence[Tensor]) -> Tensor:
    """Each [B, T, width] is normalised first, as the scale differs from depth to depth."""
    return torch.cat([F.layer_norm(part, part.shape[-1:]) for part in tokens], dim=-1)
