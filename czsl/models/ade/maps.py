"""The attention maps between each image and its two partners, summed over heads and pooled."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.models.ade.attention import Disentangler

MOST_UNPOOLED_TOKENS = 100
# The views that give the queries and the keys: the image on each partner, then each partner on the image.
PAIRINGS = (0, 1), (0, 2), (1, 0), (2, 0)


def pooling_matrix(tokens: int, like: Tensor) -> Tensor | None:
    """[T', T]: keeps the class token and averages the grid 2 x 2. None for a small grid."""
    if tokens <= MOST_UNPOOLED_TOKENS:
        return None
    side = math.isqrt(tokens - 1)
    cells = torch.arange(side, device=like.device) // 2
    along_axis = (torch.arange((side + 1) // 2, device=like.device)[:, None] == cells).to(like.dtype)
    along_axis = along_axis / along_axis.sum(dim=1, keepdim=True)
    return torch.block_diag(like.new_ones(1, 1), torch.kron(along_axis, along_axis))


def partner_maps(block: Disentangler, unit: Tensor) -> Tensor:
    """For `unit` [3, B, T, D]: [2, 2, B, T', T'], in the order of `PAIRINGS`."""
    query_weight, query_bias, key_weight = block.projections()
    queries, keys = (
        projected.unflatten(-1, (block.heads, -1)).transpose(2, 3).contiguous().unbind()
        for projected in (F.linear(unit, query_weight, query_bias), F.linear(unit, key_weight))
    )
    maps = torch.stack([(queries[one] @ keys[other].mT).softmax(dim=-1).sum(dim=1) for one, other in PAIRINGS])
    if (pool := pooling_matrix(unit.shape[2], unit)) is not None:
        with torch.autocast(maps.device.type, enabled=False):
            maps = pool @ maps.to(pool.dtype) @ pool.T
    return maps.unflatten(0, (2, 2))
