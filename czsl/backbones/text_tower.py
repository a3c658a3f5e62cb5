"""A frozen text tower of open_clip, in its plain form: each prompt is padded to the tower's length and run whole.

Shapes: N prompts, L tokens, W text width, E embedding width.
"""

from collections.abc import Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from czsl.config.validation import Count
from czsl.errors import CzslError

# What a tower keeps of N beginnings: lists of parts [N, L, width], or [1, L, width] for tokens that all share.
Context = list[list[Tensor]]
ChunkSize = Count | Literal["auto"]

CPU_TOKENS = 3 * 2048  # in a chunk: 2048 of CLIP's prompts
MEMORY_SHARE = 0.25  # of a GPU's free memory, for one chunk
BYTES_PER_WIDTH = 80  # what one block keeps of one token for the backward pass: about 20 float32 vectors


class TextTower:
    """Not a Module: its weights belong to the backbone."""

    def __init__(self, clip: Any, tokenizer: Any) -> None:
        self.clip, self.text, self.tokenizer = clip, text_part(clip), tokenizer
        self.width: int = self.text.token_embedding.embedding_dim
        # Read off an example, since a tokenizer may declare a start token and not use it.
        self._word, row = self._encode("a"), tokenizer(["a"])[0].tolist()
        place = row.index(self._word[0])
        self.start_ids, self.end_id, self.pad_id = row[:place], row[place + len(self._word)], row[-1]
        self._chunk_sizes: dict[torch.device, int] = {}

    @staticmethod
    def fits(clip: Any) -> bool:
        text = text_part(clip)
        has_extras = getattr(text, "cls_emb", None) is not None or getattr(text, "use_pad_mask", False)
        is_known = hasattr(text, "positional_embedding") and hasattr(text, "ln_final")
        return is_known and not has_extras and pooling(clip) in ("argmax", "eos", "first", "last")

    @property
    def device(self) -> torch.device:
        return self.text.token_embedding.weight.device

    @property
    def tokens_per_prompt(self) -> int:
        """How many are computed for each prompt alone."""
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
        return self.text.token_embedding.weight[list(ids)].detach()

    def encode_ids(self, ids: Tensor) -> Tensor:
        """Whole prompts [N, L], padded with `pad_id` -> [N, E]."""
        return self.clip.encode_text(F.pad(ids, (0, self._room_after(ids.shape[1])), value=self.pad_id))

    @torch.no_grad()
    def encode_sentences(self, sentences: Sequence[str], chunk_size: ChunkSize = 256) -> Tensor:
        """[N, E], not normalised."""
        rows, size = list(map(self.sentence_ids, sentences)), self.chunk_size(chunk_size)
        chunks = ([torch.tensor(row) for row in rows[start : start + size]] for start in range(0, len(rows), size))
        padded = (pad_sequence(chunk, batch_first=True, padding_value=self.pad_id) for chunk in chunks)
        return torch.cat([self.encode_ids(ids.to(self.device)) for ids in padded])

    def extend(
        self, tokens: Tensor, context: Context | None = None, parents: Tensor | None = None, keep_states: bool = False
    ) -> Context:
        """Appends `tokens` [N, L, W] to the beginnings `context[parents]`; to its only one without `parents`."""
        return [[*(rows_of(part, parents, tokens.dtype) for part in (context[0] if context else [])), tokens]]

    def finish(self, tokens: Tensor, context: Context, parents: Tensor | None = None) -> Tensor:
        """As `extend`, for `tokens` that close with the end token. Returns the prompts' embeddings."""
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
        normed, projection = self.text.ln_final(states), self.text.text_projection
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
        return int(MEMORY_SHARE * free) // (BYTES_PER_WIDTH * self.width * len(self.text.transformer.resblocks))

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


def free_bytes(device: torch.device) -> int:
    """With what PyTorch has reserved and is not using."""
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unused


def text_part(clip: Any) -> Any:
    """open_clip's CLIP class holds the text tower's parts itself; its other classes hold the tower."""
    return getattr(clip, "text", clip)


def pooling(clip: Any) -> str:
    return getattr(text_part(clip), "pool_type", None) or getattr(clip, "text_pool_type", "")


def rows_of(part: Tensor, parents: Tensor | None, dtype: torch.dtype) -> Tensor:
    if parents is None or len(part) == 1:
        return part
    # Looked up in full precision, since its gradient adds up many rows in the input's type.
    return part.to(dtype).index_select(0, parents).to(part.dtype)


def joined(parts: Sequence[Tensor], count: int) -> Tensor:
    return torch.cat([part.expand(count, -1, -1) for part in parts], dim=1)
