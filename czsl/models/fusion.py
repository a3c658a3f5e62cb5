"""How the three paths' scores, which are cosines unless a model has its own, become one score per pair.

Scores are laid out [labels, B].
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

Rule = Literal["sum", "product", "probability"]


@dataclass(frozen=True)
class Fusion:
    """`pair_weight * s(pair) + primitive_weight * combine(s(attribute), s(object))`

    | rule        | s                       | combine |
    | sum         | scale * cosine          | +       |
    | product     | scale * cosine          | *       |
    | probability | softmax(scale * cosine) | *       |
    """

    rule: Rule = "sum"
    scale: float = 1.0
    pair_weight: float = 1.0
    primitive_weight: float = 0.0

    @cached_property
    def form(self) -> "Fusion":
        """Without the weights: fusions of one form share both terms."""
        return Fusion(self.rule, self.scale)

    def log_total(self, cosines: Tensor) -> Tensor:
        """[B]: the log of a softmax's denominator."""
        return (self.scale * cosines).logsumexp(dim=0)

    def score(self, cosines: Tensor, normaliser: Tensor | None) -> Tensor:
        if normaliser is not None:
            return torch.add(-normaliser, cosines, alpha=self.scale).exp_()
        return cosines if self.scale == 1 else self.scale * cosines

    def combine(self, attribute: Tensor, obj: Tensor) -> Tensor:
        """Overwrites `attribute`."""
        return attribute.add_(obj) if self.rule == "sum" else attribute.mul_(obj)

    def mix(self, pair: Tensor | None, primitive: Tensor | None) -> Tensor:
        if pair is None:
            assert primitive is not None
            return self.primitive_weight * primitive
        pair = pair if self.pair_weight == 1 else self.pair_weight * pair
        return pair if primitive is None else torch.add(pair, primitive, alpha=self.primitive_weight)
