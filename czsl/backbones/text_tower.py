"""The frozen text tower of a CLIP, run on sentences or on token embeddings.

Shapes: N prompts, L tokens, W text width, E embedding width.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from czsl.config.validation import Count
from czsl.utils.device import free_bytes
from czsl.utils.errors import CzslError

# What a tower keeps of N prompt prefixes: lists of parts [N, L, width], or [1, L, width] for tokens that all share.
Context = list[list[Tensor]]
ChunkSize = Count | Literal["auto"]

CPU_TOKENS = 3 * 2048  # in a chunk: 2048 of CLIP's prompts
MEMORY_FRACTION = 0.25  # of a GPU's free memory, for one chunk
BYTES_PER_WIDTH = 80  # what one block keeps of one token for the backward pass: about 20 float32 vectors


class TextTower:
    """Any text tower of open_clip. Each prompt is padded to the tower's length and run whole.

    `encode_sentences` embeds text. For trained tokens, `embed` gives their initial values, `extend` builds up the
    prefixes that prompts share, and `finish` gives the prompts' embeddings:

        prefix = tower.extend(tower.embed([*tower.start_ids, *tower.token_ids("a photo of", first=True)])[None])
        end = tower.embed([tower.end_id]).expand(len(words), 1, -1)
        embeddings = tower.finish(torch.cat([words, end], dim=1), prefix)  # words [N, L, W] -> [N, E]

    It is not a Module, since its weights belong to the backbone.

    Attributes:
        width: W.
        start_ids, end_id, pad_id: the tokenizer's special tokens. `start_ids` is empty for SigLIP.
    """

    def __init__(self, clip: Any, tokenizer: Any) -> None:
        self.clip = clip
        self.text = text_part(clip)
        self.tokenizer = tokenizer
        self.width: int = self.text.token_embedding.embedding_dim
        # Read off an example, since a tokenizer may declare a start token and not use it.
        self._word = self._encode("a")
        row = tokenizer(["a"])[0].tolist()
        place = row.index(self._word[0])
        self.start_ids = row[:place]
        self.end_id = row[place + len(self._word)]
        self.pad_id = row[-1]
        self._chunk_sizes: dict[torch.device, int] = {}

    @staticmethod
    def fits(clip: Any) -> bool:
        """Whether this class can run the text tower of `clip`, a model of open_clip."""
        text = text_part(clip)
        has_extras = getattr(text, "cls_emb", None) is not None or getattr(text, "use_pad_mask", False)
        is_known = hasattr(text, "positional_embedding") and hasattr(text, "ln_final")
        return is_known and not has_extras and pooling(clip) in ("argmax", "eos", "first", "last")

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.text.token_embedding.weight.device

    @property
    def tokens_per_prompt(self) -> int:
        """How many tokens are computed for each prompt, beside those that prompts share."""
        return self.text.context_length

    def token_ids(self, text: str, first: bool = False) -> list[int]:
        """Without start and end tokens, and never truncated. Some tokenizers spell a prompt's `first` word apart."""
        return self._encode(text) if first else self._encode(f"a {text}")[len(self._word) :]

    def sentence_ids(self, sentence: str) -> list[int]:
        """With start and end tokens. A sentence that is too long is an error."""
        ids = [*self.start_ids, *self.token_ids(sentence, first=True), self.end_id]
        if len(ids) > (most := self.text.context_length):
            raise CzslError(f'"{sentence}" has {len(ids)} tokens, and the text tower reads {most}. Shorten it.')
        return ids

    def embed(self, ids: Sequence[int]) -> Tensor:
        """The pretrained embeddings [L, W] of token ids, without positions."""
        return self.text.token_embedding.weight[list(ids)].detach()

    def encode_ids(self, ids: Tensor) -> Tensor:
        """Whole prompts [N, L], padded with `pad_id` -> [N, E]."""
        return self.clip.encode_text(F.pad(ids, (0, self._room_after(ids.shape[1])), value=self.pad_id))

    @torch.no_grad()
    def encode_sentences(self, sentences: Sequence[str], chunk_size: ChunkSize = 256) -> Tensor:
        """The embeddings [N, E] of any text, not normalised. At most `chunk_size` sentences run at once."""
        rows = list(map(self.sentence_ids, sentences))
        size = self.chunk_size(chunk_size)
        chunks = ([torch.tensor(row) for row in rows[start : start + size]] for start in range(0, len(rows), size))
        padded = (pad_sequence(chunk, batch_first=True, padding_value=self.pad_id) for chunk in chunks)
        return torch.cat([self.encode_ids(ids.to(self.device)) for ids in padded])

    def extend(
        self, tokens: Tensor, context: Context | None = None, parents: Tensor | None = None, keep_states: bool = False
    ) -> Context:
        """Appends `tokens` [N, L, W] to the prefixes `context[parents]`; to its only one without `parents`."""
        return [[*(rows_of(part, parents, tokens.dtype) for part in (context[0] if context else [])), tokens]]

    def finish(self, tokens: Tensor, context: Context, parents: Tensor | None = None) -> Tensor:
        """As `extend`, for `tokens` [N, L, W] that close with the end token. Returns the embeddings [N, E]."""
        parts = self.extend(tokens, context, parents)[0]
        length = sum(part.shape[1] for part in parts)
        padding = self.text.token_embedding.weight[self.pad_id].expand(1, self._room_after(length), -1)
        states = joined([*parts, padding], len(tokens)) + self.text.positional_embedding
        states = self.text.transformer(states, attn_mask=self.text.attn_mask)
        return self.read(states[:, {"first": 0, "last": -1}.get(pooling(self.clip), length - 1)])

    def states(self, tokens: Tensor, context: Context, parents: Tensor | None = None) -> Tensor:
        """As `extend`, but returns the last block's output at every position. `context` needs `keep_states`."""
        raise CzslError("This model needs a causal text tower, as CLIP has and SigLIP has not. Use a plain CLIP.")

    def read(self, states: Tensor) -> Tensor:
        """The final norm and projection: [..., W] -> [..., E]."""
        normed = self.text.ln_final(states)
        projection = self.text.text_projection
        if projection is None:
            return normed
        return projection(normed) if callable(projection) else normed @ projection

    def chunk_size(self, wanted: ChunkSize) -> int:
        """The most prompts to run at once. `auto` is settled at its first use on a device."""
        if wanted != "auto":
            return wanted
        if self.device not in self._chunk_sizes:
            tokens = self._tokens_that_fit(free_bytes(self.device)) if self.device.type == "cuda" else CPU_TOKENS
            # A power of two, so that a small change in free memory seldom changes the rounding.
            self._chunk_sizes[self.device] = 1 << max(tokens // self.tokens_per_prompt, 1).bit_length() - 1
        return self._chunk_sizes[self.device]

    def _tokens_that_fit(self, free: int) -> int:
        return int(MEMORY_FRACTION * free) // (BYTES_PER_WIDTH * self.width * len(self.text.transformer.resblocks))

    def _encode(self, text: str) -> list[int]:
        if inner := getattr(self.tokenizer, "tokenizer", None):  # one of transformers
            return inner.encode(self.tokenizer.clean_fn(text), add_special_tokens=False)
        return self.tokenizer.encode(text)

    def _room_after(self, length: int) -> int:
        if length > self.text.context_length:
            raise CzslError(
                f"A prompt has {length} tokens, and CLIP reads {self.text.context_length}. "
                "Shorten labels.prefix or the longest names."
            )
        return self.text.context_length - length


def text_part(clip: Any) -> Any:
    """open_clip's CLIP class holds the text tower's parts itself; its other classes hold the tower."""
    return getattr(clip, "text", clip)


def pooling(clip: Any) -> str:
    """open_clip's name for the position at which the text tower is read, such as `argmax`."""
    return getattr(text_part(clip), "pool_type", None) or getattr(clip, "text_pool_type", "")


def rows_of(part: Tensor, parents: Tensor | None, dtype: torch.dtype) -> Tensor:
    """`part[parents]`, or `part` itself if its one row is shared by all prompts."""
    if parents is None or len(part) == 1:
        return part
    # Looked up in full precision, since its gradient adds up many rows in the input's type.
    return part.to(dtype).index_select(0, parents).to(part.dtype)


def joined(parts: Sequence[Tensor], count: int) -> Tensor:
    """Parts [count or 1, L, W] one after another: [count, all their L, W]."""
    return torch.cat([part.expand(count, -1, -1) for part in parts], dim=1)


class CausalTextTower(TextTower):
    """CLIP's text tower, for many short prompts that share their prefixes.

    A token's keys and values depend only on the tokens before it. So "a photo of" is run once, each attribute once,
    and only the object and the end token once per pair. The context holds each block's keys and values, of width 2W,
    and then with `keep_states` the last block's output.
    """

    def __init__(self, clip: Any, tokenizer: Any) -> None:
        super().__init__(clip, tokenizer)
        self._rounded: dict[tuple[torch.device, torch.dtype], Any] = {}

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
        mask = self.text.attn_mask[start:end, :end]
        width = self.width
        blocks = self._blocks()
        extended = []
        for index, block in enumerate(blocks):
            weight = block.attn.in_proj_weight
            bias = block.attn.in_proj_bias
            normed = block.ln_1(states)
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
                states = states[:, -1:]
                mask = mask[-1:]
                query = F.linear(normed[:, -1:].contiguous(), weight[:width], bias[:width])
            states = states + block.ls_1(block.attn.out_proj(_attend(query, parts, mask, block.attn.num_heads)))
            states = states + block.ls_2(block.mlp(block.ln_2(states)))
        return states, extended

    def _blocks(self) -> Any:
        """Under autocast, a copy with rounded matrices: autocast itself would round frozen ones again in every pass."""
        blocks = self.text.transformer.resblocks
        if not torch.is_autocast_enabled(self.device.type):
            return blocks
        key = self.device, torch.get_autocast_dtype(self.device.type)
        if key not in self._rounded:
            rounded = deepcopy(blocks)
            for matrix in (weight for weight in rounded.parameters() if weight.ndim == 2):
                matrix.data = matrix.data.to(key[1])
            self._rounded[key] = rounded
        return self._rounded[key]

    def _positions(self, start: int, end: int) -> Tensor:
        self._room_after(end)
        return self.text.positional_embedding[start:end]


def _attend(query: Tensor, parts: Sequence[Tensor], mask: Tensor, heads: int) -> Tensor:
    """Attention part by part: joining the parts would copy the shared ones once per prompt."""
    query = query.unflatten(-1, (heads, -1))
    keys, values = zip(*(part.unflatten(-1, (2, heads, -1)).unbind(-3) for part in parts), strict=True)
    if len(parts) == 1 and query.shape == keys[0].shape:  # a prefix alone, which one fused operation can do
        query, key, value = (tensor.transpose(1, 2) for tensor in (query, keys[0], values[0]))
        return F.scaled_dot_product_attention(query, key, value, is_causal=True).transpose(1, 2).flatten(2)
    logits = torch.cat([torch.einsum("nqhd,nlhd->nqhl", query, key) for key in keys], dim=-1)
    weights = (logits * query.shape[-1] ** -0.5 + mask[:, None]).softmax(dim=-1).to(query.dtype)
    weights_by_part = weights.split([key.shape[1] for key in keys], dim=-1)
    parts_of_sum = zip(weights_by_part, values, strict=True)
    first, *others = (torch.einsum("nqhl,nlhd->nqhd", *both) for both in parts_of_sum)
    return sum(others, first).flatten(2)
