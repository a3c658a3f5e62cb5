"""A file of image features that were computed elsewhere. Shapes: N images, T tokens, D width."""

import hashlib
import math
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from czsl.data.digests import Inspection
from czsl.data.layout import load_plain
from czsl.utils.errors import CzslError, brief, first_few
from czsl.utils.output import printable

CHUNK_NUMBERS = 2**22
_HOW = "Write it with numpy.savez(FILE, images=np.array(names, dtype=str), features=features)."
_HEADER_READERS = {(1, 0): np.lib.format.read_array_header_1_0, (2, 0): np.lib.format.read_array_header_2_0}


class FeatureFile:
    """An .npz file with `images` and `features`, or a .t7 file of the field's with `files` and `features`.

    The features stay on disk. They are read as czsl's own tokens are: in float16, with the global token first.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        names, self._mapped = _read_npz(path) if path.suffix.lower() == ".npz" else _read_t7(path)
        table = self._mapped()
        if table.ndim not in (2, 3) or table.dtype.kind not in "fiu" or len(table) != len(names) or not table.size:
            raise CzslError(
                f"{path} has {len(names):,} names, so its features must be numbers of shape [{len(names)}, D] or "
                f"[{len(names)}, T, D], not {table.dtype} {list(table.shape)}."
            )
        stored = table.shape[1] if table.ndim == 3 else 1
        self._is_bare_grid = stored > 1 and math.isqrt(stored) ** 2 == stored
        self.token_shape = stored + self._is_bare_grid, table.shape[-1]
        self.rows: dict[str, int] = {}
        for row, name in enumerate(names):
            first = self.rows.setdefault(_key(name), row)
            if first != row and not np.array_equal(table[first], table[row]):
                raise CzslError(f"{path} has two different features for {printable(name)}: rows {first} and {row}.")

    def __contains__(self, name: str) -> bool:
        return _key(name) in self.rows

    def tokens(self, names: Sequence[str], patches: bool = True) -> np.ndarray:
        """float16 [N, T, D]. Without `patches`, T is 1. A square grid alone gets its mean as the global token."""
        if missing := [printable(name) for name in names if name not in self]:
            raise CzslError(f"{self.path} has no features for {first_few(missing)}.")
        table = self._mapped()  # anew each time, or every page that was read would count as this process's memory
        table = table if table.ndim == 3 else table[:, None]
        rows = [self.rows[_key(name)] for name in names]
        values = np.asarray(table[rows] if patches or self._is_bare_grid else table[rows, :1])
        if self._is_bare_grid:
            values = np.concatenate([values.mean(axis=1, keepdims=True, dtype=np.float32), values], axis=1)
        with np.errstate(over="ignore"):
            return values[:, : None if patches else 1].astype(np.float16)

    def inspect(self, files: dict[str, str]) -> Inspection:
        """Digests the features of each image, or says why they are of no use. `files` maps its file to its name."""
        inspection = Inspection(bad={file: "no such name" for file, name in files.items() if name not in self})
        listed = sorted(files.keys() - inspection.bad.keys(), key=lambda file: self.rows[_key(files[file])])
        size = max(CHUNK_NUMBERS // math.prod(self.token_shape), 1)
        for chunk in (listed[start : start + size] for start in range(0, len(listed), size)):
            for file, tokens in zip(chunk, self.tokens([files[file] for file in chunk]), strict=True):
                if not np.isfinite(tokens).all():
                    inspection.bad[file] = "a value is NaN, infinite, or beyond float16's ±65,504"
                elif np.abs(tokens).max() < 1e-3:
                    inspection.bad[file] = "all values are too near 0 for float16"
                else:
                    inspection.digests[file] = hashlib.sha256(tokens.tobytes()).digest()[:16]
        return inspection


def open_features(path: Path) -> FeatureFile:
    """The dataset's checks and the backbone share one `FeatureFile`, as a compressed file is unpacked to open it."""
    if not path.is_file():
        raise CzslError(f"There is no feature file at {path}. Check backbone.file.")
    status = path.stat()
    return _opened(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=1)
def _opened(path: Path, state: object) -> FeatureFile:
    return FeatureFile(path)


def _key(name: str) -> str:
    return name.replace("\\", "/")


def _as_names(values: Any) -> list[str]:
    return [name.decode(errors="surrogateescape") if isinstance(name, bytes) else str(name) for name in values]


def _read_npz(path: Path) -> tuple[list[str], Callable[[], np.ndarray]]:
    """NumPy maps only .npy files, so the array is found inside the archive."""
    try:
        with zipfile.ZipFile(path) as archive:
            if missing := [name for name in ("images", "features") if f"{name}.npy" not in archive.namelist()]:
                raise CzslError(f"{path} has no array called {' or '.join(missing)}. {_HOW}")
            with archive.open("images.npy") as images, archive.open("features.npy") as features:
                names = _as_names(np.lib.format.read_array(images, allow_pickle=False).ravel().tolist())
                shape, is_fortran, dtype = _HEADER_READERS[np.lib.format.read_magic(features)](features)
                if dtype.hasobject:
                    raise ValueError("the features are Python objects")
                source: Any = path
                entry = archive.getinfo("features.npy")
                if entry.compress_type == zipfile.ZIP_STORED:
                    offset = _start_of(entry, path) + features.tell()
                else:
                    source, offset = tempfile.TemporaryFile(), 0  # noqa: SIM115  (it lives as long as the mapping)
                    shutil.copyfileobj(features, source)
        mapped = partial(np.memmap, source, dtype, "r", offset, shape, "F" if is_fortran else "C")
        mapped()
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise CzslError(f"{path} is damaged or holds more than plain arrays ({brief(error)}). {_HOW}") from error
    return names, mapped


def _start_of(entry: zipfile.ZipInfo, path: Path) -> int:
    """An entry's header has 30 bytes, and ends with the lengths of the two fields between it and the content."""
    lengths = np.fromfile(path, "<u2", count=2, offset=entry.header_offset + 26)
    return entry.header_offset + 30 + int(lengths.sum())


def _read_t7(path: Path) -> tuple[list[str], Callable[[], np.ndarray]]:
    import torch

    # A file from before PyTorch 1.6 is no archive, and cannot be mapped.
    content = load_plain(path, "Give an .npz file, or a .t7 file of features.", mmap=zipfile.is_zipfile(path))
    if not (isinstance(content, dict) and "files" in content and torch.is_tensor(content.get("features"))):
        raise CzslError(f"{path} must hold a dict with `files`, a list of names, and `features`, a tensor.")
    features = content["features"].detach()
    table = (features.float() if features.dtype == torch.bfloat16 else features).numpy()
    return _as_names(content["files"]), lambda: table
