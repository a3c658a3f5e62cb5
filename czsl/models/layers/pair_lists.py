"""Work over a fixed list of pairs. Shapes: P pairs, A attributes, O objects; `shape` is (A, O)."""

from collections.abc import Callable

import torch
from torch import Tensor

from czsl.models.parts import full_precision


def primitive_sums(values: Tensor, pairs: Tensor, shape: tuple[int, int]) -> Tensor:
    """[P, ...] -> [A + O, ...]: for each attribute and then each object, the sum over its pairs."""
    values = full_precision(values)
    columns = zip(shape, pairs.T, strict=True)
    return torch.cat([values.new_zeros(count, *values.shape[1:]).index_add(0, rows, values) for count, rows in columns])


def means_from_sums(sums: Tensor, pairs: Tensor, shape: tuple[int, int]) -> Tensor:
    """[A + O, ...]: the means, from `primitive_sums`. A primitive without a pair in the list gets zeros."""
    counts = primitive_sums(sums.new_ones(len(pairs)), pairs, shape).clamp_min(1)
    return sums / counts.view(-1, *[1] * (sums.ndim - 1))


def primitive_means(values: Tensor, pairs: Tensor, shape: tuple[int, int]) -> Tensor:
    """[P, ...] -> [A + O, ...]: for each attribute and then each object, the mean over its pairs."""
    return means_from_sums(primitive_sums(values, pairs, shape), pairs, shape)


def reusing(
    table: Tensor, listed: Tensor, shape: tuple[int, int], compute: Callable[[Tensor], Tensor]
) -> Callable[[Tensor], Tensor]:
    """`compute(pairs)`, but read from `table`, its result for the `listed` pairs, if that holds them all."""
    grid = listed.new_full(shape, -1)
    grid[listed[:, 0], listed[:, 1]] = torch.arange(len(listed), device=listed.device)

    def look_up(pairs: Tensor) -> Tensor:
        rows = grid[pairs[:, 0], pairs[:, 1]]
        return table[rows] if (rows >= 0).all() else compute(pairs)

    return look_up
