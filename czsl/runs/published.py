"""A published model: a checkpoint as safetensors and JSON, beside its run's config and results. Nothing is pickled."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from czsl.config.schema import RunSettings
from czsl.runs.folder import PUBLISHED_DESCRIPTION, PUBLISHED_WEIGHTS, RunFolder, with_texts
from czsl.utils.errors import CzslError, brief
from czsl.utils.files import file_sha256, write_json

FORMAT = "czsl-published"
FORMAT_VERSION = 1
_TENSOR = "$tensor"  # in the JSON file, {"$tensor": its name in the safetensors file}


def write_published(content: Mapping[str, Any], folder: Path) -> None:
    """Writes the two files of a checkpoint's `content`. Its config is left to config.yaml."""
    tensors: dict[str, Tensor] = {}

    def plain(value: Any, name: str) -> Any:
        if isinstance(value, Tensor):
            tensors[name] = value.detach().cpu().contiguous().clone()  # safetensors refuses shared memory
            return {_TENSOR: name}
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return {key: plain(item, f"{name}.{key}".lstrip(".")) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item, f"{name}.{place}") for place, item in enumerate(value)]
        if value is None or isinstance(value, str | int | float):
            return value
        raise CzslError(f"Cannot publish {name}: it holds a {type(value).__name__} that JSON cannot store.")

    described = plain({key: value for key, value in content.items() if key != "config"}, "")
    (folder / PUBLISHED_WEIGHTS).write_bytes(safetensors.torch.save(tensors))  # save_file lets only its owner read
    header = {"format": FORMAT, "format_version": FORMAT_VERSION}
    checksum = {"weights_sha256": file_sha256(folder / PUBLISHED_WEIGHTS)}
    write_json(folder / PUBLISHED_DESCRIPTION, header | checksum | {"checkpoint": described})


def read_published(path: Path) -> dict[str, Any]:
    """The inverse of `write_published`, for the folder at `path`."""
    folder = RunFolder(path)
    weights = path / PUBLISHED_WEIGHTS
    try:
        text = (path / PUBLISHED_DESCRIPTION).read_bytes()
        header = json.loads(text)
        if header["format"] != FORMAT or header["format_version"] not in range(1, FORMAT_VERSION + 1):
            found = f"{header['format']} {header['format_version']}"
            raise CzslError(f"{path} has the format {found}, and this czsl reads up to {FORMAT_VERSION}. Upgrade czsl.")
        if file_sha256(weights) != header["weights_sha256"]:
            raise CzslError(f"{weights} is damaged: its checksum does not match. Fetch or export it again.")
        tensors = safetensors.torch.load_file(weights)
        content = json.loads(text, object_hook=lambda value: tensors[value[_TENSOR]] if _TENSOR in value else value)
    except (ValueError, KeyError, TypeError) as error:
        raise CzslError(f"{path / PUBLISHED_DESCRIPTION} is damaged: {brief(error)}. Fetch it again.") from error
    checkpoint = content["checkpoint"]
    checkpoint["model"] = with_texts(checkpoint["model"], folder.locate)
    return checkpoint | {"config": RunSettings.of(folder.config()).to_dict()}
