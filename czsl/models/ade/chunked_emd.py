"""ADE's EMD regulariser on a CPU, with the loss and its gradient computed together for a few images at a time.

Autograd would hold a whole batch's queries, keys and [H, T, T] probabilities, and writing that much fresh memory takes
a good part of a step. The regulariser is a sum over images, so its gradient can be added up chunk by chunk.

Shapes: C images of a chunk, T tokens, D width, H heads, d head width.
"""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from czsl.models.ade.attention import PAIRINGS, Disentangler, pooling_matrix
from czsl.models.ade.emd import Solver, Transport

CHUNK_TOKENS = 400  # images x tokens: the probabilities stay in the processor's cache


def can_chunk(unit: Tensor) -> bool:
    """Whether `chunked_emds` applies. It does not in mixed precision, where a gradient waits for the loss scale."""
    is_plain = not (torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling())
    return unit.is_cpu and is_plain and torch.is_grad_enabled()


def chunked_emds(block: Disentangler, unit: Tensor, signs: Sequence[int], solver: Solver) -> Tensor:
    """For `unit` [3, B, T, D]: the mean EMD similarity with each partner, times its sign, summed."""
    return _ChunkedEmds.apply(unit, *block.projections(), block.heads, signs, solver)


class _Chunk:
    """The forward pass of `partner_maps` for C images, with their transport problems under way."""

    def __init__(self, unit: Tensor, projections: Sequence[Tensor], heads: int, pool: Tensor | None, solver: Solver):
        query_weight, query_bias, key_weight = projections
        self.images = unit.shape[1]
        self.pool = pool
        # [3, T, C, D]: with the images beside the heads, [3, C H, T, d] is a view.
        self.unit = unit.transpose(1, 2).contiguous()
        self.queries, self.keys = (
            projected.view(*self.unit.shape[:2], self.images * heads, -1).transpose(1, 2)
            for projected in (F.linear(self.unit, query_weight, query_bias), F.linear(self.unit, key_weight))
        )
        self.probabilities = []
        summed = []
        for one, other in PAIRINGS:
            logits = torch.bmm(self.queries[one], self.keys[other].mT).unflatten(0, (self.images, heads))
            self.probabilities.append(logits.softmax(dim=-1))
            summed.append(self.probabilities[-1].sum(dim=1))
        maps = torch.stack(summed) if pool is None else pool @ torch.stack(summed) @ pool.T
        self.transport = Transport(maps[:2], maps[2:], solver)

    def gradients(self, factors: Tensor) -> Tensor:
        """Of the similarities [2, C] times `factors`, by the queries and by the keys: [2, 3 T C, D]."""
        by_map = F.pad(self.transport.flows() * (factors[..., None, None] / 2), (1, 0, 1, 0))
        if self.pool is not None:
            by_map = self.pool.T @ by_map @ self.pool
        both = self.unit.new_empty(2, *self.queries.shape)
        by_queries, by_keys = both
        by_maps = torch.cat([by_map, by_map.mT])
        for index, (one, other) in enumerate(PAIRINGS):
            probabilities = self.probabilities[index]
            by_logits = probabilities * by_maps[index, :, None]
            by_logits = by_logits.addcmul_(probabilities, by_logits.sum(dim=-1, keepdim=True), value=-1).flatten(0, 1)
            # A view's first use overwrites the empty memory, and the image's second use adds to its first.
            by_queries[one].baddbmm_(by_logits, self.keys[other], beta=int((one, other) == (0, 2)))
            by_keys[other].baddbmm_(by_logits.mT, self.queries[one], beta=int((one, other) == (2, 0)))
        return both.transpose(2, 3).reshape(2, -1, self.unit.shape[-1])


class _ChunkedEmds(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, unit: Tensor, *arguments: Any) -> Tensor:
        *projections, heads, signs, solver = arguments
        images, tokens, width = unit.shape[1:]
        size = max(CHUNK_TOKENS // tokens, 1)
        pool = pooling_matrix(tokens, unit)
        factors = unit.new_tensor(signs)[:, None] / images
        total = unit.new_zeros(())
        by_query_weight, by_query_bias, by_key_weight = map(torch.zeros_like, projections)
        by_unit = torch.empty_like(unit) if ctx.needs_input_grad[0] else None  # only a tuned backbone needs it

        chunks = (_Chunk(part, projections, heads, pool, solver) for part in unit.split(size, dim=1))
        # Looking one chunk ahead lets the solver work while the next is computed.
        for start, (chunk, _) in zip(range(0, images, size), pairwise(chain(chunks, [None])), strict=True):
            assert chunk is not None
            total += (factors * chunk.transport.similarity()).sum()
            by_queries, by_keys = chunk.gradients(factors)
            by_query_weight.addmm_(by_queries.T, chunk.unit.view(-1, width))
            by_key_weight.addmm_(by_keys.T, chunk.unit.view(-1, width))
            by_query_bias += by_queries.sum(dim=0)
            if by_unit is not None:
                by_tokens = (by_queries @ projections[0]).addmm_(by_keys, projections[2])
                by_unit[:, start : start + size] = by_tokens.view_as(chunk.unit).transpose(1, 2)
        ctx.save_for_backward(by_unit, by_query_weight, by_query_bias, by_key_weight)
        return total

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if gradient is None else scale * gradient for gradient in ctx.saved_tensors), None, None, None
