"""What is trained in a backbone: whole blocks, LoRA or adapters. Each counts blocks from the top."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from czsl.backbones.adapters import BlockAdapters, norms_of
from czsl.backbones.base import tuned_batch_norms
from czsl.backbones.blocks import Call
from czsl.backbones.lora import add_lora
from czsl.config.validation import CountOrZero
from czsl.errors import CzslError

Blocks = CountOrZero | Literal["all"]


@dataclass(frozen=True)
class Tuning:
    tuned_blocks: Blocks = 0
    lora_blocks: Blocks = 0
    lora_rank: int = 4
    adapter_blocks: Blocks = 0
    adapter_rank: int = 64
    gradient_checkpointing: bool = False

    @property
    def keys_in_use(self) -> list[str]:
        return [key for key in ("tuned_blocks", "lora_blocks", "adapter_blocks") if getattr(self, key)]

    @property
    def reaches_all(self) -> bool:
        """If so, at most the stem is frozen, and its output is not worth caching."""
        return "all" in (self.tuned_blocks, self.lora_blocks, self.adapter_blocks)

    def top(self, key: str, blocks: Sequence[nn.Module], name: str) -> Sequence[nn.Module]:
        """The blocks that `key` asks for."""
        wanted = getattr(self, key)
        if wanted and not blocks and (key, wanted) != ("tuned_blocks", "all"):
            raise CzslError(f"czsl finds no blocks in {name}. Set backbone.{key}=0, and backbone.tuned_blocks=all.")
        count = len(blocks) if wanted == "all" else wanted
        if count > len(blocks):
            raise CzslError(f"backbone.{key}={count}, but {name} has {len(blocks)} blocks. Use at most that.")
        return blocks[len(blocks) - count :]

    def apply(self, blocks: Sequence[nn.Module], calls: Sequence[Call], name: str) -> None:
        """`calls` are those of a pass through the pretrained network, with its blocks and their norms."""
        inputs = {call.module: call.args[0] for call in calls if call.args}
        for block in self.top("lora_blocks", blocks, name):
            if not (norms_of(block) and add_lora(block, self.lora_rank)):
                raise _needs_a_vit("LoRA", "lora_blocks", name)
        for block in self.top("adapter_blocks", blocks, name):
            norms = norms_of(block)
            if not (norms and block in inputs and inputs.get(norms[0]) is inputs[block]):
                raise _needs_a_vit("An adapter", "adapter_blocks", name)
            block.adapters = adapters = BlockAdapters(inputs[block].shape[-1], self.adapter_rank)
            block.forward = partial(adapters, partial(type(block).forward, block), norms[1])
        for block in self.top("tuned_blocks", blocks, name):
            block.requires_grad_(True)
        for block in blocks if self.gradient_checkpointing else ():
            if any(parameter.requires_grad for parameter in block.parameters()):
                block.forward = partial(_recomputed, block, block.forward)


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
