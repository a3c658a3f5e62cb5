"""CLIP's text tower for many short prompts that share their beginnings.

The tower is causal, so a token's keys and values depend only on the tokens before it. "a photo of" is run once, each
attribute once, and only the object and the end token once per pair. Shapes: N prompts, L tokens, W text width.
"""

from collections.abc import Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.backbones.text_tower import Context, TextTower, joined, pooling, rows_of, text_part


class CausalTextTower(TextTower):
    """Its context holds each block's keys and values, of width 2W, then with `keep_states` the last output."""

    @staticmethod
    def fits(clip: Any) -> bool:
        from open_clip.transformer import ResidualAttentionBlock

        text = text_part(clip)
        has_plain_blocks = type(text.transformer.resblocks[0]) is ResidualAttentionBlock
        return has_plain_blocks and text.attn_mask is not None and pooling(clip) == "argmax"

    @property
    def tokens_per_prompt(self) -> int:
        return 3  # a name, at most one word, and the end

    def encode_ids(self, ids: Tensor) -> Tensor:
        """`encode_text` without its padding to 77 tokens."""
        length = ids.shape[1]
        states = self.text.token_embedding(ids) + self._positions(0, length)
        states = self.text.transformer(states, attn_mask=self.text.attn_mask[:length, :length])
        return self.read(states[torch.arange(len(ids), device=ids.device), ids.argmax(dim=1)])

    def extend(
        self, tokens: Tensor, context: Context | None = None, parents: Tensor | None = None, keep_states: bool = False
    ) -> Context:
        states, extended = self._run(tokens, context, parents, "all" if keep_states else "none")
        if keep_states:
            earlier = context[len(extended)] if context else []
            extended.append([*(rows_of(part, parents, tokens.dtype) for part in earlier), states])
        return extended

    def finish(self, tokens: Tensor, context: Context, parents: Tensor | None = None) -> Tensor:
        return self.read(self._run(tokens, context, parents, "last")[0][:, -1])

    def states(self, tokens: Tensor, context: Context, parents: Tensor | None = None) -> Tensor:
        return joined(self.extend(tokens, context, parents, keep_states=True)[-1], len(tokens))

    def _run(
        self, tokens: Tensor, context: Context | None, parents: Tensor | None, outputs: Literal["none", "last", "all"]
    ) -> tuple[Tensor, Context]:
        """`outputs` says of which tokens the last block's output is wanted."""
        start = 0 if context is None else sum(part.shape[1] for part in context[0])
        end = start + tokens.shape[1]
        states = tokens + self._positions(start, end)
        mask, width = self.text.attn_mask[start:end, :end], self.width
        blocks, extended = self.text.transformer.resblocks, []
        for index, block in enumerate(blocks):
            weight, bias, normed = block.attn.in_proj_weight, block.attn.in_proj_bias, block.ln_1(states)
            is_cut_short = index == len(blocks) - 1 and outputs != "all"
            if is_cut_short:
                keys_and_values = F.linear(normed, weight[width:], bias[width:])
            else:
                query, keys_and_values = F.linear(normed, weight, bias).split([width, 2 * width], dim=-1)
            past = [] if context is None else [rows_of(part, parents, tokens.dtype) for part in context[index]]
            parts = [*past, keys_and_values]
            if outputs != "last":
                extended.append(parts)
            if is_cut_short:
                if outputs == "none":
                    break
                states, mask = states[:, -1:], mask[-1:]
                query = F.linear(normed[:, -1:].contiguous(), weight[:width], bias[:width])
            states = states + block.ls_1(block.attn.out_proj(_attend(query, parts, mask, block.attn.num_heads)))
            states = states + block.ls_2(block.mlp(block.ln_2(states)))
        return states, extended

    def _positions(self, start: int, end: int) -> Tensor:
        self._room_after(end)
        return self.text.positional_embedding[start:end]


def _attend(query: Tensor, parts: Sequence[Tensor], mask: Tensor, heads: int) -> Tensor:
    """Attention part by part: joining the parts would copy the shared ones once per prompt."""
    query = query.unflatten(-1, (heads, -1))
    keys, values = zip(*(part.unflatten(-1, (2, heads, -1)).unbind(-3) for part in parts), strict=True)
    if len(parts) == 1 and query.shape == keys[0].shape:  # an opening, which one fused operation can do
        query, key, value = (tensor.transpose(1, 2) for tensor in (query, keys[0], values[0]))
        return F.scaled_dot_product_attention(query, key, value, is_causal=True).transpose(1, 2).flatten(2)
    logits = torch.cat([torch.einsum("nqhd,nlhd->nqhl", query, key) for key in keys], dim=-1)
    weights = (logits * query.shape[-1] ** -0.5 + mask[:, None]).softmax(dim=-1).to(query.dtype)
    shares = weights.split([key.shape[1] for key in keys], dim=-1)
    first, *others = (torch.einsum("nqhl,nlhd->nqhd", *both) for both in zip(shares, values, strict=True))
    return sum(others, first).flatten(2)
