"""A backbone's name as a local folder, in the format of open_clip, timm or transformers."""

import json
import os
from pathlib import Path

from czsl.errors import CzslError

SCHEME = "local-dir:"  # how open_clip and timm name a folder
GROUPS = {"open_clip": "clip", "timm": "resnet18", "transformers": "dinov2_small"}


def name_for(library: str, name: str) -> str:
    """`name` as `library` wants it."""
    folder = Path(os.path.expanduser(name.removeprefix(SCHEME)))
    readers = _readers_of(folder)
    if readers and library not in readers:
        raise CzslError(
            f"{folder} holds a model of {readers[0]}, and this backbone reads those of {library}. "
            f"Use backbone={GROUPS[readers[0]]} with the same backbone.name."
        )
    if not (readers or name.startswith(SCHEME) or folder.is_absolute()):
        return name
    if not readers:
        raise FileNotFoundError(f"{folder} is not a folder with a model's config.json or open_clip_config.json")
    return str(folder) if library == "transformers" else f"{SCHEME}{folder}"


def _readers_of(folder: Path) -> list[str]:
    file = folder / "config.json"
    config = json.loads(file.read_bytes()) if file.is_file() else {}
    marks = (folder / "open_clip_config.json").is_file(), "architecture" in config, "model_type" in config
    return [library for library, marked in zip(GROUPS, marks, strict=True) if marked]
