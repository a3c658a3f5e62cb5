"""LoRA on the query and value projections of open_clip's blocks, through peft."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn


class SplitAttention(nn.Module):
    """open_clip's self-attention with q, k and v as Linears. peft cannot target parts of its fused weight."""

    def __init__(self, fused: Any) -> None:
        super().__init__()
        self.heads = fused.num_heads
        parts = zip(fused.in_proj_weight.chunk(3), fused.in_proj_bias.chunk(3), strict=True)
        self.q_proj, self.k_proj, self.v_proj = (_frozen_linear(weight, bias) for weight, bias in parts)
        self.out_proj = fused.out_proj

    def forward(self, x: Tensor, k_x: object = None, v_x: object = None, attn_mask: Tensor | None = None) -> Tensor:
        projections = self.q_proj, self.k_proj, self.v_proj
        query, key, value = (project(x).unflatten(-1, (self.heads, -1)).transpose(1, 2) for project in projections)
        attended = F.scaled_dot_product_attention(query, key, value, attn_mask=attn_mask)
        return self.out_proj(attended.transpose(1, 2).flatten(2))


def _frozen_linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    linear = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    linear.weight, linear.bias = (nn.Parameter(part.detach().clone(), requires_grad=False) for part in (weight, bias))
    return linear


def add_lora(visual: Any, blocks: range, rank: int) -> None:
    """Give it the image tower alone: peft freezes all else in the module it is handed."""
    from peft import LoraConfig, inject_adapter_in_model

    for index in blocks:
        block = visual.transformer.resblocks[index]
        block.attn = SplitAttention(block.attn)
    # alpha = rank is a scale of 1.
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=["q_proj", "v_proj"]), visual)
