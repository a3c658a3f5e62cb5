"""Fine-tuning a backbone: whole blocks, LoRA (Hu et al., 2022) or bottleneck adapters (Troika, Huang et al., 2024)."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from czsl.backbones.blocks import Call, hooked, state_of
from czsl.config.validation import CountOrZero
from czsl.utils.errors import CzslError

Blocks = CountOrZero | Literal["all"]
ADAPTER_SCALE = 0.1
ADAPTER_DROPOUT = 0.1
# The norms before the attention and before the MLP, in open_clip, timm and transformers.
NORM_NAMES = (
    ("ln_1", "ln_2"),
    ("norm1", "norm2"),
    ("layernorm_before", "layernorm_after"),
    ("layer_norm1", "layer_norm2"),
)
LORA_TARGETS = ("q_proj", "v_proj", "query", "value")


@dataclass(frozen=True)
class Tuning:
    """What is trained in a backbone. Each count is of blocks from the top, or `all`, and they can be combined.

    Args:
        tuned_blocks: blocks (a CNN's stages) whose own weights are trained. `all` includes the stem.
        lora_blocks: blocks of a ViT that get LoRA on their query and value projections.
        lora_rank: the rank of LoRA's update, whose scale is 1.
        adapter_blocks: blocks of a ViT that get an adapter beside their attention and another beside their MLP.
        adapter_rank: the width of an adapter's bottleneck.
        gradient_checkpointing: recomputes the trained blocks in the backward pass, to save memory.
    """

    tuned_blocks: Blocks = 0
    lora_blocks: Blocks = 0
    lora_rank: int = 4
    adapter_blocks: Blocks = 0
    adapter_rank: int = 64
    gradient_checkpointing: bool = False

    @property
    def keys_in_use(self) -> list[str]:
        """The names of the counts that are not 0."""
        return [key for key in ("tuned_blocks", "lora_blocks", "adapter_blocks") if getattr(self, key)]

    @property
    def reaches_all(self) -> bool:
        """If so, at most the stem is frozen, and its output is not worth caching."""
        return "all" in (self.tuned_blocks, self.lora_blocks, self.adapter_blocks)

    def top(self, key: str, blocks: Sequence[nn.Module], name: str) -> Sequence[nn.Module]:
        """Those of `blocks` that the count `key` asks for. `name` is the backbone's, for errors."""
        wanted = getattr(self, key)
        if wanted and not blocks and (key, wanted) != ("tuned_blocks", "all"):
            raise CzslError(f"czsl finds no blocks in {name}. Set backbone.{key}=0, and backbone.tuned_blocks=all.")
        count = len(blocks) if wanted == "all" else wanted
        if count > len(blocks):
            raise CzslError(f"backbone.{key}={count}, but {name} has {len(blocks)} blocks. Use at most that.")
        return blocks[len(blocks) - count :]

    def apply(self, blocks: Sequence[nn.Module], calls: Sequence[Call], name: str) -> None:
        """Adds LoRA and adapters to `blocks` in place, and unfreezes the tuned ones.

        `calls` are those of a pass through the pretrained network, with its blocks and their norms.
        """
        inputs = {call.module: call.args[0] for call in calls if call.args}
        for block in self.top("lora_blocks", blocks, name):
            if not (norms_of(block) and add_lora(block, self.lora_rank)):
                raise _needs_a_vit("LoRA", "lora_blocks", name)
        for block in self.top("adapter_blocks", blocks, name):
            norms = norms_of(block)
            if not (norms and block in inputs and inputs.get(norms[0]) is inputs[block]):
                raise _needs_a_vit("An adapter", "adapter_blocks", name)
            adapters = BlockAdapters(inputs[block].shape[-1], self.adapter_rank)
            block.adapters = adapters
            block.forward = partial(adapters, partial(type(block).forward, block), norms[1])
        for block in self.top("tuned_blocks", blocks, name):
            block.requires_grad_(True)
        for block in blocks if self.gradient_checkpointing else ():
            if any(parameter.requires_grad for parameter in block.parameters()):
                block.forward = partial(_recomputed, block, block.forward)


def tuned_batch_norms(network: nn.Module) -> dict[str, nn.Module]:
    """The BatchNorms of `network` whose weights are trained, by name."""
    norms = ((name, m) for name, m in network.named_modules() if isinstance(m, nn.modules.batchnorm._BatchNorm))
    return {name: norm for name, norm in norms if norm.affine and norm.weight.requires_grad}


def _needs_a_vit(method: str, key: str, name: str) -> CzslError:
    return CzslError(
        f"{method} needs the transformer blocks of a plain ViT, and {name} has none. "
        f"Set backbone.{key}=0; backbone.tuned_blocks trains any backbone."
    )


def _recomputed(block: nn.Module, forward: Any, *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    return checkpoint(
        partial(forward, **kwargs),
        *args,
        use_reentrant=False,
        context_fn=lambda: (nullcontext(), _SameStatistics(block)),
    )


class _SameStatistics:
    """Keeps BatchNorm from counting a recomputed batch twice. A class, as each backward pass enters it anew."""

    def __init__(self, block: nn.Module) -> None:
        self.buffers = [buffer for norm in tuned_batch_norms(block).values() for buffer in norm.buffers()]

    def __enter__(self) -> None:
        self.before = [buffer.clone() for buffer in self.buffers]

    def __exit__(self, *_: object) -> None:
        for buffer, before in zip(self.buffers, self.before, strict=True):
            buffer.copy_(before)


def norms_of(block: nn.Module) -> list[nn.Module]:
    """Both norms of a transformer block. Empty for any other."""
    children = dict(block.named_children())
    return next(([children[name] for name in names] for names in NORM_NAMES if children.keys() >= set(names)), [])


class Bottleneck(nn.Module):
    """An adapter, [..., width] -> [..., width]. Its output is 0 at first, so an untrained block is unchanged."""

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.down = nn.Linear(width, rank)
        self.dropout = nn.Dropout(ADAPTER_DROPOUT)
        self.up = nn.Linear(rank, width)
        for tensor in self.down.bias, self.up.weight, self.up.bias:
            nn.init.zeros_(tensor)

    def forward(self, x: Tensor) -> Tensor:
        return ADAPTER_SCALE * self.up(self.dropout(self.down(x).relu()))


class BlockAdapters(nn.Module):
    """x += attention(norm1(x)) + Ad1(x), then x += mlp(norm2(x)) + Ad2(x)."""

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.attention = Bottleneck(width, rank)
        self.mlp = Bottleneck(width, rank)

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


class SplitProjection(nn.Module):
    """A fused projection to queries, keys and values, as three Linears: peft cannot target part of a weight."""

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
        self.heads = fused.num_heads
        self.out_proj = fused.out_proj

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
    """Adds LoRA to a block's queries and values, and freezes the rest. False if it has no such projections."""
    from peft import LoraConfig, inject_adapter_in_model

    attention: Any = getattr(block, "attn", None)
    if hasattr(attention, "in_proj_weight"):
        block.attn = SplitAttention(attention)
    elif isinstance(getattr(attention, "qkv", None), nn.Linear):
        attention.qkv = SplitProjection(attention.qkv.weight, attention.qkv.bias)
        attention.qkv_bias_separate = True  # or timm's EVA and BEiT would read the weight, and not call the module
    targets = sorted({name.rpartition(".")[2] for name, _ in block.named_modules()} & set(LORA_TARGETS))
    if targets:
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=targets), block)  # a scale of 1
    return bool(targets)
