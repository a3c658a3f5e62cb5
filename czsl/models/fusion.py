"""How the scores of the pair, attribute and object paths become one score per pair."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

Rule = Literal["sum", "product", "probability"]


@dataclass(frozen=True)
class Fusion:
    """A rule for a pair's score: `pair_weight * s(pair) + primitive_weight * combine(s(attribute), s(object))`.

    | rule        | s(x)               | combine |
    | sum         | scale * x          | +       |
    | product     | scale * x          | *       |
    | probability | softmax(scale * x) | *       |

    x is a path's score: a cosine, unless the model has its own `scoring`. A path that the model lacks is left out. The
    methods serve the evaluator, whose scores are laid out [labels, B].

    Args:
        rule: a row of the table.
        scale: the factor on every path's score (1 / temperature).
        pair_weight: the weight of the pair path.
        primitive_weight: the weight of the attribute and object paths together.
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
        """s(x). `normaliser` is the `log_total` over all labels for the rule `probability`, and otherwise None."""
        if normaliser is not None:
            return torch.add(-normaliser, cosines, alpha=self.scale).exp_()
        return cosines if self.scale == 1 else self.scale * cosines

    def combine(self, attribute: Tensor, obj: Tensor) -> Tensor:
        """The sum or product of the two primitives' s(x). It overwrites `attribute`."""
        return attribute.add_(obj) if self.rule == "sum" else attribute.mul_(obj)

    def mix(self, pair: Tensor | None, primitive: Tensor | None) -> Tensor:
        """The weighted sum of the two terms, of which one may be None."""
        if pair is None:
            assert primitive is not None
            return self.primitive_weight * primitive
        pair = pair if self.pair_weight == 1 else self.pair_weight * pair
        return pair if primitive is None else torch.add(pair, primitive, alpha=self.primitive_weight)
