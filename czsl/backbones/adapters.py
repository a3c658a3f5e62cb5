"""Bottleneck adapters beside the two sublayers of a transformer block, as in Troika (Huang et al., 2024)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from czsl.backbones.hooks import hooked, state_of

SCALE = 0.1
DROPOUT = 0.1
# The norms before the attention and before the MLP, in open_clip, timm and transformers.
NORM_NAMES = (
    ("ln_1", "ln_2"),
    ("norm1", "norm2"),
    ("layernorm_before", "layernorm_after"),
    ("layer_norm1", "layer_norm2"),
)


def norms_of(block: nn.Module) -> list[nn.Module]:
    """Both norms of a transformer block. Empty for any other."""
    children = dict(block.named_children())
    return next(([children[name] for name in names] for names in NORM_NAMES if children.keys() >= set(names)), [])


class Bottleneck(nn.Module):
    """Starts as zero, so an untrained block is the pretrained one."""

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.down, self.dropout, self.up = nn.Linear(width, rank), nn.Dropout(DROPOUT), nn.Linear(rank, width)
        for tensor in self.down.bias, self.up.weight, self.up.bias:
            nn.init.zeros_(tensor)

    def forward(self, x: Tensor) -> Tensor:
        return SCALE * self.up(self.dropout(self.down(x).relu()))


class BlockAdapters(nn.Module):
    """x += attention(norm1(x)) + Ad1(x), then x += mlp(norm2(x)) + Ad2(x)."""

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.attention, self.mlp = Bottleneck(width, rank), Bottleneck(width, rank)

    def forward(self, block: Callable[..., Any], second_norm: nn.Module, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        """The block's own code keeps the residual stream. So Ad1 joins the MLP's input, and both join the output."""
        x = x.to(torch.promote_types(x.dtype, torch.float32))  # a stream in bf16 would round a young adapter away
        added = [self.attention(x)]

        def join(_: nn.Module, inputs: tuple[Tensor], keywords: dict[str, Any]) -> Any:
            middle = inputs[0] + added[0]
            added.append(self.mlp(middle))
            return (middle,), keywords

        with hooked([second_norm], join, before=True):
            output = block(x, *args, **kwargs)
        state = state_of(output) + added[0] + added[1]
        return (state, *output[1:]) if isinstance(output, tuple) else state
