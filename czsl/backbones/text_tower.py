"""CLIP's text tower for many short prompts that share their beginnings.

The tower is causal, so a token's keys and values depend only on the tokens before it. "a photo of" is run once, each
attribute once, and only the object and the end token once per pair. Shapes: N prompts, L tokens, W text width.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.errors import CzslError

# Per block, the keys and values of N beginnings, in parts: [N, L, 2W], or [1, L, 2W] for tokens that all share.
Context = list[list[Tensor]]


class TextTower:
    """Not a Module: its weights belong to the backbone."""

    def __init__(self, clip: Any, tokenizer: Any) -> None:
        self.clip, self.tokenizer = clip, tokenizer
        self.start_id, self.end_id = tokenizer.sot_token_id, tokenizer.eot_token_id

    def token_ids(self, text: str) -> list[int]:
        """Without the start and end tokens, and never truncated."""
        return self.tokenizer.encode(text)

    def embed(self, ids: Sequence[int]) -> Tensor:
        return self.clip.token_embedding.weight[list(ids)].detach()

    def encode_ids(self, ids: Tensor) -> Tensor:
        """Whole prompts [N, L], zero-padded: `encode_text` without its padding to 77 tokens."""
        length = ids.shape[1]
        states = self.clip.token_embedding(ids) + self._positions(0, length)
        states = self.clip.transformer(states, attn_mask=self.clip.attn_mask[:length, :length])
        return self._read(states[torch.arange(len(ids), device=ids.device), ids.argmax(dim=1)])

    def extend(self, tokens: Tensor, context: Context | None = None, parents: Tensor | None = None) -> Context:
        """Appends `tokens` [N, L, W] to the beginnings `context[parents]`; to its only one without `parents`."""
        return self._run(tokens, context, parents, finish=False)[1]

    def finish(self, tokens: Tensor, context: Context, parents: Tensor | None = None) -> Tensor:
        """As `extend`, for `tokens` that close with the end token. Returns the prompts' embeddings."""
        return self._read(self._run(tokens, context, parents, finish=True)[0][:, -1])

    def _run(
        self, tokens: Tensor, context: Context | None, parents: Tensor | None, finish: bool
    ) -> tuple[Tensor, Context]:
        start = 0 if context is None else sum(part.shape[1] for part in context[0])
        end = start + tokens.shape[1]
        states = tokens + self._positions(start, end)
        mask = self.clip.attn_mask[start:end, :end]
        blocks, extended = self.clip.transformer.resblocks, []
        for index, block in enumerate(blocks):
            width, weight, bias = states.shape[-1], block.attn.in_proj_weight, block.attn.in_proj_bias
            normed = block.ln_1(states)
            past = [] if context is None else [_rows_of(part, parents, tokens.dtype) for part in context[index]]
            parts = [*past, F.linear(normed, weight[width:], bias[width:])]
            if not finish:
                extended.append(parts)
            if index == len(blocks) - 1:  # of the last block's outputs, only the end token's is ever read
                if not finish:
                    break
                states, normed, mask = states[:, -1:], normed[:, -1:].contiguous(), mask[-1:]
            query = F.linear(normed, weight[:width], bias[:width])
            states = states + block.ls_1(block.attn.out_proj(_attend(query, parts, mask, block.attn.num_heads)))
            states = states + block.ls_2(block.mlp(block.ln_2(states)))
        return states, extended

    def _positions(self, start: int, end: int) -> Tensor:
        if end > self.clip.context_length:
            raise CzslError(
                f"A prompt has {end} tokens, and CLIP reads {self.clip.context_length}. "
                "Shorten labels.prefix or the longest names."
            )
        return self.clip.positional_embedding[start:end]

    def _read(self, end_states: Tensor) -> Tensor:
        normed, projection = self.clip.ln_final(end_states), self.clip.text_projection
        return projection(normed) if callable(projection) else normed @ projection


def _rows_of(part: Tensor, parents: Tensor | None, dtype: torch.dtype) -> Tensor:
    if parents is None or len(part) == 1:
        return part
    # Looked up in full precision, since its gradient adds up many rows in the input's type.
    return part.to(dtype).index_select(0, parents).to(part.dtype)


def _attend(query: Tensor, parts: Sequence[Tensor], mask: Tensor, heads: int) -> Tensor:
    """Attention part by part: joining the parts would copy the shared ones once per prompt."""
    query = query.unflatten(-1, (heads, -1))
    keys, values = zip(*(part.unflatten(-1, (2, heads, -1)).unbind(-3) for part in parts), strict=True)
    logits = torch.cat([torch.einsum("nqhd,nlhd->nqhl", query, key) for key in keys], dim=-1)
    weights = (logits * query.shape[-1] ** -0.5 + mask[:, None]).softmax(dim=-1).to(query.dtype)
    shares = weights.split([key.shape[1] for key in keys], dim=-1)
    first, *others = (torch.einsum("nqhl,nlhd->nqhd", *both) for both in zip(shares, values, strict=True))
    return sum(others, first).flatten(2)
