"""Frozen tokens on disk, in half precision, found by the content of their image and shared between runs.

Global tokens and patch tokens lie in separate folders, so a model that reads only the first never touches the second.
A shard holds a record per image (its tokens, then their checksum) and ends with the images' digests, whose hash is its
name. It appears only once it is whole. So nothing is stale, a killed build loses one shard, and builds need no lock.
"""

import logging
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash

from czsl.utils.files import write_to_cache

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
SHARD_IMAGES = 256
SPARE_BYTES = 2**30  # left free for checkpoints
_DIGEST = 16  # bytes
_CHECKSUM = 8  # bytes


class TokenCache:
    """One encoder's tokens. Images are named by the digests of their files. Only `read` may be called from threads."""

    def __init__(self, cache_dir: Path, encoder_key: str, token_shape: tuple[int, ...]) -> None:
        self.cache_dir = cache_dir
        self.token_shape = token_shape
        self.folder = cache_dir / f"tokens-v{FORMAT_VERSION}"
        count, width = token_shape
        self._parts = [_Part(self.folder / f"{encoder_key}-global-{width}", slice(0, 1), width)]
        if count > 1:
            self._parts.append(
                _Part(self.folder / f"{encoder_key}-patches-{count - 1}x{width}", slice(1, count), width)
            )
        self._has_warned = False

    def refresh(self) -> None:
        """Takes in what other processes have written or dropped."""
        for part in self._parts:
            self._warn_of(part.refresh())

    def lacks(self, image: bytes) -> bool:
        """Whether any of an image's tokens were missing at the last `refresh`."""
        return any(image not in part.places for part in self._parts)

    def bytes_to_add(self, images: Iterable[bytes]) -> int:
        """The disk space that the missing tokens of `images` would take."""
        wanted = set(images)
        return sum(len(wanted - part.places.keys()) * (part.record + _DIGEST) for part in self._parts)

    def shards_of(self, images: Sequence[bytes]) -> set[Path]:
        """The files that hold tokens of `images`."""
        return {part.places[image][0] for part in self._parts for image in images if image in part.places}

    def free_bytes(self) -> int:
        """What the cache may still take of its disk."""
        existing = next(folder for folder in (self.folder, *self.folder.parents) if os.path.exists(folder))
        return max(shutil.disk_usage(existing).free - SPARE_BYTES, 0)

    def write(self, images: Sequence[bytes], tokens: np.ndarray) -> bool:
        """Stores what is new of float16 [images, T, D], and says whether it could."""
        return all(part.write(self.cache_dir, images, tokens) for part in self._parts)

    def read(self, images: Sequence[bytes], out: np.ndarray) -> list[int]:
        """Fills float16 [images, T, D], and returns the places of those that are missing or damaged."""
        return sorted({place for part in self._parts for place in part.read(images, out)})

    def discard_damaged(self, images: Sequence[bytes]) -> None:
        """Drops each shard that cannot give its tokens of one of `images`."""
        self.refresh()
        out = np.empty((len(images), *self.token_shape), np.float16)
        for part in self._parts:
            failed = [images[place] for place in part.read(images, out)]
            shards = sorted({part.places[image][0] for image in failed if image in part.places})
            part.discard(shards)
            self._warn_of(shards)
        self.refresh()

    def _warn_of(self, damaged: Sequence[Path]) -> None:
        if damaged and not self._has_warned:
            self._has_warned = True
            log.warning(f"The cache file {damaged[0]} is damaged. Its images are encoded again, as are any others'.")


class _Part:
    """The shards of one range of tokens."""

    def __init__(self, folder: Path, tokens: slice, width: int) -> None:
        self.folder = folder
        self.tokens = tokens
        self.record = 2 * (tokens.stop - tokens.start) * width + _CHECKSUM
        self.places: dict[bytes, tuple[Path, int]] = {}  # image -> its shard and its record's number
        self._indexed: set[str] = set()
        self._undeletable: set[str] = set()  # damaged, in a read-only cache

    def refresh(self) -> list[Path]:
        """Returns the shards that it found damaged."""
        names: set[str] = set()
        with suppress(OSError):
            names = {name for name in os.listdir(self.folder) if name.endswith(".f16")} - self._undeletable
        places, indexed = (self.places, self._indexed) if self._indexed <= names else ({}, set())
        damaged = []
        for name in sorted(names - indexed):
            shard = self.folder / name
            with suppress(OSError):  # dropped just now, or another user's
                if images := self._images_in(shard):
                    indexed.add(name)
                    for number, image in enumerate(images):
                        places.setdefault(image, (shard, number))
                else:
                    damaged.append(shard)
        self.places = places
        self._indexed = indexed
        self.discard(damaged)
        return damaged

    def _images_in(self, shard: Path) -> list[bytes]:
        with shard.open("rb") as file:
            file.seek(os.fstat(file.fileno()).st_size // (self.record + _DIGEST) * self.record)
            index = file.read()
        is_whole = shard.name == _shard_name(index)
        return [index[start : start + _DIGEST] for start in range(0, len(index), _DIGEST)] if is_whole else []

    def discard(self, shards: Iterable[Path]) -> None:
        for shard in shards:
            try:
                shard.unlink(missing_ok=True)
            except OSError:
                self._undeletable.add(shard.name)

    def write(self, cache_dir: Path, images: Sequence[bytes], tokens: np.ndarray) -> bool:
        new = {image: row[self.tokens] for image, row in zip(images, tokens, strict=True) if image not in self.places}
        records = [piece for image, row in new.items() for piece in (row.data, _checksum(image, row))]
        index = b"".join(new)
        return not new or write_to_cache(cache_dir, self.folder / _shard_name(index), *records, index)

    def read(self, images: Sequence[bytes], out: np.ndarray) -> set[int]:
        wanted: dict[Path, list[tuple[int, int]]] = defaultdict(list)
        for place, image in enumerate(images):
            if found := self.places.get(image):
                wanted[found[0]].append((found[1], place))
        failed = set(range(len(images)))
        for shard, records in wanted.items():
            # Not mapped: a mapping counts each page that it has read as our memory, and crashes if the file shrinks.
            with suppress(OSError), open(shard, "rb", buffering=0) as file:
                for number, place in sorted(records):
                    row = out[place, self.tokens]
                    file.seek(number * self.record)
                    file.readinto(row.data)
                    if file.read(_CHECKSUM) == _checksum(images[place], row):
                        failed.remove(place)
        return failed


def _shard_name(index: bytes) -> str:
    return f"{xxhash.xxh3_128_hexdigest(index)}.f16"


def _checksum(image: bytes, tokens: np.ndarray) -> bytes:
    """Seeded by the image, so that another image's record does not pass."""
    return xxhash.xxh3_64_digest(tokens.data, seed=int.from_bytes(image[:8]))
