"""The attention maps between each image and its two partners, summed over heads and pooled."""

import math

import torch
from torch import Tensor

from czsl.models.ade.attention import Disentangler

MOST_UNPOOLED_TOKENS = 100
CPU_CHUNK_TOKENS = 400  # images x tokens at a time: keeps the [H, T, T] probabilities in the processor's cache


def pooling_matrix(tokens: int, like: Tensor) -> Tensor | None:
    """[T', T]: keeps the class token and averages the grid 2 x 2. None for a small grid."""
    if tokens <= MOST_UNPOOLED_TOKENS:
        return None
    side = math.isqrt(tokens - 1)
    cells = torch.arange(side, device=like.device) // 2
    along_axis = (torch.arange((side + 1) // 2, device=like.device)[:, None] == cells).to(like.dtype)
    along_axis = along_axis / along_axis.sum(dim=1, keepdim=True)
    return torch.block_diag(like.new_ones(1, 1), torch.kron(along_axis, along_axis))


def partner_maps(block: Disentangler, unit: Tensor) -> tuple[Tensor, Tensor]:
    """For `unit` [3, B, T, D]: the image's attention on each partner, and theirs on it, both [2, B, T', T']."""
    chunk = max(CPU_CHUNK_TOKENS // unit.shape[2], 1) if unit.is_cpu else unit.shape[1]
    (own_queries, own_keys), *partners = (
        [[piece.transpose(1, 2).contiguous() for piece in part.split(chunk)] for part in block.queries_and_keys(view)]
        for view in unit
    )
    pool = pooling_matrix(unit.shape[2], unit)

    def summed(queries: list[Tensor], keys: list[Tensor]) -> Tensor:
        maps = torch.cat([(q @ k.mT).softmax(dim=-1).sum(dim=1) for q, k in zip(queries, keys, strict=True)])
        with torch.autocast(maps.device.type, enabled=False):
            return maps if pool is None else pool @ maps.to(pool.dtype) @ pool.T

    forward = torch.stack([summed(own_queries, keys) for _, keys in partners])
    return forward, torch.stack([summed(queries, own_keys) for queries, _ in partners])
