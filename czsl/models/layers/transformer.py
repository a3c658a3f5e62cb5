"""Transformer blocks in CLIP's style, with the norm first. Shapes: Q queries, L keys, E width, H heads."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

HEAD_WIDTH = 64


class QuickGelu(nn.Module):
    """The activation of OpenAI's CLIP."""

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(1.702 * x) / 1.702  # x sigmoid(1.702 x), with one tensor fewer kept for the backward pass


def mlp(width: int, dropout: float = 0.0) -> nn.Sequential:
    """A transformer's MLP, [..., E] -> [..., E], with 4E hidden units."""
    return nn.Sequential(nn.Linear(width, 4 * width), QuickGelu(), nn.Dropout(dropout), nn.Linear(4 * width, width))


def heads_for(width: int) -> int:
    """The number of attention heads: one per 64 of the width, or the next fewer that divide it."""
    return next(heads for heads in range(max(1, width // HEAD_WIDTH), 0, -1) if width % heads == 0)


def attention(queries: Tensor, keys: Tensor, values: Tensor, heads: int, dropout: float = 0.0) -> Tensor:
    """Without projections. `keys` and `values` are [..., L, E], and `queries` [..., Q, E] may lack leading axes."""
    shape = (*keys.shape[:-2], *queries.shape[-2:])
    queries = queries.expand(shape).contiguous()
    q, k, v = (x.flatten(0, -3).unflatten(-1, (heads, -1)).transpose(1, 2) for x in (queries, keys, values))
    return F.scaled_dot_product_attention(q, k, v, dropout_p=dropout).transpose(1, 2).reshape(shape)


def attention_pool(queries: Tensor, tokens: Tensor) -> Tensor:
    """[..., Q, E], [..., L, E] -> [..., Q, E]: each query's mean of the tokens, by the softmax of its products."""
    tokens = tokens.to(queries.dtype)  # once, where autocast would round them for each product
    return (queries @ tokens.mT).softmax(dim=-1) @ tokens


class Attention(nn.MultiheadAttention):
    """`nn.MultiheadAttention`'s parameters and result, by two cheaper routes: `of_many` and `of_one`."""

    def __init__(self, width: int, heads: int | None = None, dropout: float = 0.0) -> None:
        super().__init__(width, heads or heads_for(width), dropout, batch_first=True)

    def of_many(self, x: Tensor, y: Tensor) -> Tensor:
        """[..., Q, E], [..., L, E] -> [..., Q, E]. Queries that lack leading axes are projected only once."""
        width = self.embed_dim
        weight = self.in_proj_weight
        bias = self.in_proj_bias
        queries = F.linear(x, weight[:width], bias[:width])
        keys, values = F.linear(y, weight[width:], bias[width:]).chunk(2, dim=-1)
        return self.out_proj(attention(queries, keys, values, self.num_heads, self.dropout * self.training))

    def of_one(self, x: Tensor, y: Tensor) -> Tensor:
        """One query for each sequence: [..., E], [..., L, E] -> [..., E].

        `y` is never projected: the query takes on the key projection, whose bias a softmax ignores, and the weighted
        sum comes before the value projection.
        """
        queries = self.folded_queries(x)
        y = y.to(queries.dtype)
        weights = F.dropout((queries @ y.mT).softmax(dim=-1), self.dropout, self.training)  # [..., H, L]
        return self.output(weights @ y, weights.sum(dim=-1, keepdim=True))

    def folded_queries(self, x: Tensor) -> Tensor:
        """[..., E] -> [..., H, E]: what each head multiplies the unprojected keys with."""
        width = self.embed_dim
        to_query, to_key, _ = self.in_proj_weight.split(width)
        query = F.linear(x, to_query, self.in_proj_bias[:width]).unflatten(-1, (self.num_heads, -1))
        return torch.einsum("...hd,hde->...he", query * self.head_dim**-0.5, to_key.unflatten(0, (self.num_heads, -1)))

    def output(self, pooled: Tensor, totals: Tensor | float = 1.0) -> Tensor:
        """Each head's weighted sum [..., H, E] -> [..., E]. Under dropout the weights' `totals` are not 1."""
        by_head = (3, self.num_heads, self.head_dim)
        values = torch.einsum("...he,hde->...hd", pooled, self.in_proj_weight.unflatten(0, by_head)[2])
        return self.out_proj((values + totals * self.in_proj_bias.unflatten(0, by_head)[2]).flatten(-2))


class SelfBlock(nn.Module):
    """x += MHA(n, n) with n = LN(x); then x += MLP(LN(x)). `dropout` follows the MLP's activation."""

    def __init__(
        self, width: int, dropout: float = 0.0, attention_dropout: float = 0.0, heads: int | None = None
    ) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = Attention(width, heads, attention_dropout)
        self.mlp = nn.Sequential(nn.LayerNorm(width), *mlp(width, dropout))

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        x = x + self.attention.of_many(normed, normed)
        return x + self.mlp(x)

    def at(self, x: Tensor, position: int) -> Tensor:
        """[..., L, E] -> [..., E]: the output at one position, without the work for the others."""
        normed = self.norm(x)
        token = x[..., position, :] + self.attention.of_one(normed[..., position, :], normed)
        return token + self.mlp(token)


class CrossBlock(nn.Module):
    """x += MHA(LN(x), LN(y)); then x += MLP(LN(x)).

    `dropout` is on the attention weights, before the MLP's activation and on its output.
    """

    def __init__(self, width: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.query_norm = nn.LayerNorm(width)
        self.key_norm = nn.LayerNorm(width)
        self.attention = Attention(width, dropout=dropout)
        widen, activation, drop, narrow = mlp(width, dropout)
        self.mlp = nn.Sequential(nn.LayerNorm(width), widen, drop, activation, narrow, nn.Dropout(dropout))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        x = x + self.attention.of_many(self.query_norm(x), self.key_norm(y))
        return x + self.mlp(x)

    def one(self, x: Tensor, y: Tensor) -> Tensor:
        """For one query per sequence: [..., E], [..., L, E] -> [..., E]."""
        x = x + self.attention.of_one(self.query_norm(x), self.key_norm(y))
        return x + self.mlp(x)
