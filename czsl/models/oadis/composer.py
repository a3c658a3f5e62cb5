"""OADis's three ways from two word vectors to a pair's vector. Shapes: P pairs, W the width of word vectors."""

from typing import Literal

import torch
from torch import Tensor, nn

from czsl.models.layers.precision import full_precision

Composition = Literal["linear", "gated", "deep"]


def _rectified(width: int, out_width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, out_width), nn.ReLU())


class Composer(nn.Module):
    """Layers on [w_o; c]. For `linear`, c is the attribute's vector; otherwise the object has gated it."""

    def __init__(self, width: int, composition: Composition, dropout: float) -> None:
        super().__init__()
        is_deep = composition == "deep"
        inner = 2 * width if is_deep else width
        self.gates = nn.ModuleList([] if composition == "linear" else [_rectified(width, inner) for _ in range(2)])
        self.mixer = _rectified(inner, inner) if is_deep else nn.Identity()
        layers = (
            [_rectified(width + inner, inner), nn.Linear(inner, width)] if is_deep else [nn.Linear(2 * width, width)]
        )
        self.output = nn.Sequential(nn.Dropout(dropout), *layers)

    def forward(self, attributes: Tensor, objects: Tensor, pairs: Tensor) -> Tensor:
        """[A, W], [O, W], [P, 2] -> [P, W]"""
        if self.gates:
            parts = zip(self.gates, (attributes, objects), pairs.T, strict=True)
            attribute, obj = (full_precision(gate(words)).index_select(0, rows) for gate, words, rows in parts)
            conditioned = self.mixer(attribute * obj)
        else:
            conditioned = attributes.index_select(0, pairs[:, 0])
        return self.output(torch.cat([objects.index_select(0, pairs[:, 1]), conditioned], dim=1))
