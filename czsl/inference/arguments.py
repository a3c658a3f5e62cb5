"""The arguments that predict, retrieve and report share, and their checks. Nothing here imports torch."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from czsl.config.composition import given_values
from czsl.config.schema import MachineSettings, is_among
from czsl.config.validation import Settings, UserPath
from czsl.data.images import IMAGE_SUFFIXES, find_images
from czsl.data.vocabulary import WORLDS
from czsl.utils.errors import CzslError

NewNames = bool | Literal["auto"]  # whether unknown names are taken as new; auto: unless they look like typos


class MovedBackbone(Settings):
    """Where a run's pretrained networks are now. None keeps the stored place."""

    name: str | None = None
    second: str | None = None
    pretrained: str | None = None
    file: str | None = None

    def for_predictor(self) -> dict[str, Any]:
        """As the arguments of `Predictor`."""
        return {"backbone": self.name, "second_backbone": self.second, "pretrained": self.pretrained}


class MovedDataset(Settings):
    """Where a run's dataset is now, and whether to skip its bad images. None keeps the stored value."""

    root: UserPath | None = None
    skip_bad_images: bool | None = None


class InferenceSettings(MachineSettings):
    """The keys of every command that runs a stored model on images."""

    backbone: MovedBackbone

    @property
    def token_cache_keys(self) -> list[str]:
        """Those that need the token cache. `cache_tokens=false` holds without one."""
        return ["cache_limit_gb", "cache_memory_gb", *["cache_tokens"] * self.cache_tokens]

    def changes(self) -> dict[str, Any]:
        """The dotted keys that replace those stored with a run."""
        return given_values(self.model_dump(include={*MachineSettings.model_fields, "backbone", "dataset"}))


def check_ranking(world: str, split: str | None, pairs: object, new_names: NewNames, bias: float | None) -> None:
    """Raises CzslError unless these arguments of `Predictor` are valid together."""
    if world not in ("auto", *WORLDS) or split not in (None, "val", "test"):
        raise CzslError(f"world must be auto, closed or open, and split val or test; got {world} and {split}.")
    if split is not None and (world == "open" or pairs is not None):
        raise CzslError(f"split={split} narrows the closed world, so it cannot go with world=open or pairs.")
    if isinstance(pairs, str | Path) and not Path(pairs).expanduser().exists():
        raise CzslError(f"There is no file at {pairs}. Check pairs=.")
    if new_names not in (True, False, "auto"):
        raise CzslError(f"new_names must be True, False or 'auto', not {new_names!r}.")
    if bias is not None and not math.isfinite(bias):
        raise CzslError(f"bias must be a finite number, not {bias}.")


def refuse_unused(given: Iterable[str], unused: Iterable[str], reason: str) -> None:
    """Raises CzslError if one of the `given` dotted keys is among the `unused`, which may name whole sections."""
    if keys := [key for key in given if is_among(key, tuple(unused))]:
        raise CzslError(f"{', '.join(keys)} would have no effect, as {reason}. Remove {'them' if keys[1:] else 'it'}.")


@dataclass(frozen=True)
class ImageFiles:
    """One file, or the images below a folder. Walked anew for each use, so that no list of them is held."""

    path: Path
    count: int
    is_ascii: bool

    @classmethod
    def at(cls, path: Path) -> "ImageFiles":
        """Counts the images at `path`, and raises CzslError if there are none."""
        if not path.exists():
            raise CzslError(f"There is no file or folder at {path}. Check images=.")
        unmeasured = cls(path, 0, True)
        count = 0
        is_ascii = True
        for file in find_images(path) if path.is_dir() else [path]:
            count += 1
            is_ascii = is_ascii and unmeasured.name_of(file).isascii()
        if not count:
            raise CzslError(f"{path} holds no image. Give a folder with any of: {' '.join(sorted(IMAGE_SUFFIXES))}")
        return cls(path, count, is_ascii)

    def __iter__(self) -> Iterator[Path]:
        return find_images(self.path, quiet=True) if self.path.is_dir() else iter([self.path])

    def name_of(self, file: Path) -> str:
        """The file's path below the folder, as the output shows it."""
        return file.name if file == self.path else file.relative_to(self.path).as_posix()
