"""Frozen tokens on disk, in half precision, shared between runs.

A cache is a set of shards of raw float16 [images, T, D]. A shard's name is a hash of all that decides its content,
and it appears only once it is whole. So nothing is stale, a killed build loses one shard, and builds need no lock.
"""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from czsl.data.images import file_digests
from czsl.errors import CzslError
from czsl.files import atomic_write

FORMAT_VERSION = 1
SHARD_IMAGES = 256
SPARE_BYTES = 2**30  # left free for checkpoints


class TokenCache:
    def __init__(self, cache_dir: Path, encoder_key: str, files: Sequence[str], token_shape: tuple[int, ...]) -> None:
        self.folder = cache_dir / f"tokens-v{FORMAT_VERSION}" / encoder_key
        self.token_shape, self.images = token_shape, len(files)
        self.image_bytes = 2 * int(np.prod(token_shape))
        digests = file_digests(files)
        self.shards = [
            self.folder / f"{hashlib.sha256(b''.join(digests[start : start + SHARD_IMAGES])).hexdigest()[:32]}.f16"
            for start in range(0, len(files), SHARD_IMAGES)
        ]

    def rows_of(self, shard: int) -> np.ndarray:
        return np.arange(shard * SHARD_IMAGES, min((shard + 1) * SHARD_IMAGES, self.images))

    def bytes_of(self, shard: int) -> int:
        return len(self.rows_of(shard)) * self.image_bytes

    def missing_shards(self) -> list[int]:
        shards = enumerate(self.shards)
        return [index for index, path in shards if not path.is_file() or path.stat().st_size != self.bytes_of(index)]

    def free_bytes(self) -> int:
        existing = next(folder for folder in (self.folder, *self.folder.parents) if folder.exists())
        return max(shutil.disk_usage(existing).free - SPARE_BYTES, 0)

    def write(self, shard: int, tokens: torch.Tensor) -> None:
        with atomic_write(self.shards[shard]) as file:
            file.write(tokens.cpu().contiguous().numpy().data)

    def read(self, rows: np.ndarray, epoch: int = 0) -> torch.Tensor:
        tokens = np.empty((len(rows), *self.token_shape), dtype=np.float16)
        shards, offsets = np.divmod(rows, SHARD_IMAGES)
        for shard in np.unique(shards):
            # Mapped anew for each batch: a mapping that stayed would count every page it had read as our memory.
            try:
                mapped = np.memmap(self.shards[shard], dtype=np.float16, mode="r").reshape(-1, *self.token_shape)
            except FileNotFoundError as error:
                raise CzslError(f"{error.filename} was deleted while in use. Run again to rebuild it.") from None
            for place in np.flatnonzero(shards == shard):
                tokens[place] = mapped[offsets[place]]
        return torch.from_numpy(tokens)
