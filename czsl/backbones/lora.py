"""LoRA on the query and value projections of a transformer block, through peft. It cannot target part of a weight."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

TARGETS = ("q_proj", "v_proj", "query", "value")


class SplitProjection(nn.Module):
    """A fused projection to queries, keys and values, as three Linears."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        parts = zip(weight.chunk(3), [None] * 3 if bias is None else bias.chunk(3), strict=True)
        self.q_proj, self.k_proj, self.v_proj = (_frozen_linear(*part) for part in parts)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.q_proj(x), self.k_proj(x), self.v_proj(x)], dim=-1)


class SplitAttention(SplitProjection):
    """open_clip's self-attention, whose fused projection is a bare weight."""

    def __init__(self, fused: Any) -> None:
        super().__init__(fused.in_proj_weight, fused.in_proj_bias)
        self.heads, self.out_proj = fused.num_heads, fused.out_proj

    def forward(self, x: Tensor, k_x: object = None, v_x: object = None, attn_mask: Tensor | None = None) -> Tensor:
        projections = self.q_proj, self.k_proj, self.v_proj
        query, key, value = (project(x).unflatten(-1, (self.heads, -1)).transpose(1, 2) for project in projections)
        attended = F.scaled_dot_product_attention(query, key, value, attn_mask=attn_mask)
        return self.out_proj(attended.transpose(1, 2).flatten(2))


def _frozen_linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    linear = nn.Linear(weight.shape[1], weight.shape[0], bias=bias is not None, device="meta")
    linear.weight = nn.Parameter(weight.detach().clone(), requires_grad=False)
    if bias is not None:
        linear.bias = nn.Parameter(bias.detach().clone(), requires_grad=False)
    return linear


def add_lora(block: Any, rank: int) -> bool:
    """False if the block has no such projections. peft freezes all else in the block."""
    from peft import LoraConfig, inject_adapter_in_model

    attention: Any = getattr(block, "attn", None)
    if hasattr(attention, "in_proj_weight"):
        block.attn = SplitAttention(attention)
    elif isinstance(getattr(attention, "qkv", None), nn.Linear):
        attention.qkv = SplitProjection(attention.qkv.weight, attention.qkv.bias)
        attention.qkv_bias_separate = True  # or timm's EVA and BEiT would read the weight, and not call the module
    targets = sorted({name.rpartition(".")[2] for name, _ in block.named_modules()} & set(TARGETS))
    if targets:
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=targets), block)  # a scale of 1
    return bool(targets)
