"""ADE's disentangler, a pre-norm transformer block read at its class token, and its attention maps.

Shapes: B images, T tokens, D width, H heads, d head width. `unit` is tokens after a LayerNorm without its affine
part. That part is folded into the weights, so the tokens are normalised once for all blocks and need no gradient.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.models.layers.transformer import HEAD_WIDTH

MOST_UNPOOLED_TOKENS = 100
# The views that give the queries and the keys: the image on each partner, then each partner on the image.
PAIRINGS = (0, 1), (0, 2), (1, 0), (2, 0)


def unit_tokens(tokens: Tensor) -> Tensor:
    """[..., D] after a LayerNorm without gain or bias."""
    return F.layer_norm(tokens, tokens.shape[-1:])


class Disentangler(nn.Module):
    """A pre-norm transformer block of `width` D, of which only the class token's output is computed."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = width // HEAD_WIDTH if width % HEAD_WIDTH == 0 else 1
        self.scale = (width // self.heads) ** -0.5
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)
        self.output = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.final_norm = nn.LayerNorm(width)

    def forward(self, token: Tensor, *units: Tensor) -> Tensor:
        """The block's output for class tokens [B, D], attending to [B, T, D], which may come in equal parts."""
        parts = zip(self._folded_query(token).chunk(len(units)), units, strict=True)
        # The weights sum to 1, so the weighted sum can come before the affine part and the value projection.
        mixed = torch.cat([(query @ unit.mT).softmax(dim=-1) @ unit for query, unit in parts])
        mixed = mixed * self.norm.weight + self.norm.bias  # [B, H, D]
        attended = torch.einsum("bhw,hdw->bhd", mixed, self._per_head(self.value)).flatten(1)
        token = token + self.output(attended)
        return self.final_norm(token + self.mlp(token))

    def class_attention(self, token: Tensor, unit: Tensor) -> Tensor:
        """Eq. 3 for one query, [B, H, T]."""
        return (self._folded_query(token) @ unit.mT).softmax(dim=-1)

    def projections(self) -> tuple[Tensor, Tensor, Tensor]:
        """From `unit` to the scaled queries and the keys: the queries' weight and bias, and the keys' weight."""
        query_weight = self.scale * self.query.weight
        # The keys' share of the norm's bias shifts a whole row of logits, which the softmax ignores.
        return query_weight * self.norm.weight, query_weight @ self.norm.bias, self.key.weight * self.norm.weight

    def _folded_query(self, token: Tensor) -> Tensor:
        """[B, H, D]. The key projection is applied to the one query, not to T tokens."""
        query = self.query(self.norm(token)).unflatten(-1, (self.heads, -1))
        return torch.einsum("bhd,hdw->bhw", query, self._per_head(self.key)) * (self.scale * self.norm.weight)

    def _per_head(self, projection: nn.Linear) -> Tensor:
        return projection.weight.unflatten(0, (self.heads, -1))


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
