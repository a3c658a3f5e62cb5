"""Pretrained weights on disk: a model's folder, and a weights file, which is read without running any code in it."""

import json
import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from czsl.utils.errors import CzslError, brief, first_few
from czsl.utils.files import FOLDER_SCHEME, local_path

Weights = dict[str, Tensor]

GROUPS = {"open_clip": "clip", "timm": "resnet18", "transformers": "dinov2_small"}  # library -> its `backbone=`
# Where training scripts keep the weights. The first is timm's, which also picks its best epoch by that average.
ENTRIES = ("state_dict_ema", "state_dict", "model_state_dict", "model")
DTYPES = {
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "BoolStorage": torch.bool,
}


def libraries_of(name: str) -> list[str]:
    """The libraries that can read the folder `name`. Empty for a name that is no path, such as a hub's."""
    folder = local_path(name)
    if folder is None:
        return []
    if folder.is_file():
        raise CzslError(
            f"{folder} is a file, not a model's name or folder. With backbone=clip, or backbone=resnet18 for any of "
            f"timm, set backbone.name to the architecture and backbone.pretrained={folder}."
        )
    file = folder / "config.json"
    config = json.loads(file.read_bytes()) if file.is_file() else {}
    marks = (folder / "open_clip_config.json").is_file(), "architecture" in config, "model_type" in config
    if not any(marks):
        raise CzslError(
            f"{folder} is not a folder with a model's config.json or open_clip_config.json. "
            "Check the path, and set backbone.name to a local copy of the model."
        )
    return [library for library, marked in zip(GROUPS, marks, strict=True) if marked]


def name_for(library: str, name: str) -> str:
    """`name` as `library` wants it. A folder of another library is refused."""
    libraries = libraries_of(name)
    if not libraries:
        return name
    folder = local_path(name)
    if library not in libraries:
        raise CzslError(
            f"{folder} holds a model of {libraries[0]}, and this backbone reads those of {library}. "
            f"Use backbone={GROUPS[libraries[0]]} with the same backbone.name."
        )
    return str(folder) if library == "transformers" else f"{FOLDER_SCHEME}{folder}"


def read_weights(file: Path) -> Weights:
    """The `state_dict` in a file of safetensors, TorchScript or `torch.save`, also inside a training checkpoint.

    Its keys lose the prefixes that wrappers add, such as `DistributedDataParallel`, `torch.compile` and Lightning.
    """
    if not file.is_file():
        raise CzslError(f"There is no weights file at {file}. Set backbone.pretrained to where it is.")
    try:
        content = _read(file)
    except Exception as error:  # a damaged pickle raises nearly anything
        # torch's own advice for a refused pickle is to load it unsafely, so that is not repeated.
        cause = "it is damaged, or holds code, which is never run" if "weights_only" in str(error) else brief(error)
        raise CzslError(
            f"Cannot read the weights in {file}: {cause}. Copy it again, or save the model's state_dict() alone."
        ) from error
    content = content if isinstance(content, Mapping) else {}
    content = next((content[entry] for entry in ENTRIES if isinstance(content.get(entry), Mapping)), content)
    weights = {
        re.sub(r"^(module\.)+", "", str(key).replace("_orig_mod.", "")): tensor
        for key, tensor in content.items()
        if isinstance(tensor, Tensor)
    }
    if not weights:
        raise CzslError(f"{file} holds no state_dict, neither alone nor as {' or '.join(ENTRIES)}. Save it so.")
    while all("." in key for key in weights) and len({key.partition(".")[0] for key in weights}) == 1:
        weights = {key.partition(".")[2]: tensor for key, tensor in weights.items()}
    return weights


def load_weights(network: nn.Module, weights: Weights, file: object, name: str) -> None:
    """Copies `weights`, read from `file`, into the model `name`. They must be all of its tensors, and no others."""
    wanted = {key: tensor.squeeze().shape for key, tensor in network.state_dict().items()}
    given = {key: tensor.squeeze().shape for key, tensor in weights.items()}
    misfits = [key for key in wanted | given if wanted.get(key) != given.get(key)]
    if misfits := [key for key in misfits if not key.endswith("num_batches_tracked")]:  # older files lack these
        raise CzslError(
            f"{file} holds another model than {name}: they differ in {first_few(misfits, 3)}. "
            "Set backbone.name to the model in the file."
        )
    state = network.state_dict()
    network.load_state_dict({key: weights.get(key, own).reshape(own.shape) for key, own in state.items()})


def _read(file: Path) -> object:
    if file.suffix == ".safetensors":
        return load_file(file)
    foreign: list[str] = []
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                return dict(_tensors(_TorchScriptReader(archive).load()))
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(file)
    with torch.serialization.safe_globals([(_Inert, name) for name in foreign]):
        return torch.load(file, map_location="cpu", weights_only=True)


class _Inert:
    """Stands in for each class and function that a file names, such as a NumPy learning rate or a script's options."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.attributes = state if isinstance(state, dict) else {}


class _TorchScriptReader(pickle.Unpickler):
    """For OpenAI's CLIP files. It builds tensors and plain containers, where `torch.jit.load` would run their code."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.root = archive.namelist()[0].partition("/")[0]
        super().__init__(archive.open(f"{self.root}/data.pkl"))

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "__torch__":
            return _Inert
        if module == "torch" and name in DTYPES:
            return DTYPES[name]
        if module == "torch.jit._pickle":  # these only mark the type of a list
            return lambda value, *_: value
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda values, offset, size, stride, *_: values.as_strided(size, stride, offset)
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        raise pickle.UnpicklingError(f"this TorchScript archive holds {module}.{name}, which is no weight")

    def persistent_load(self, storage: Any) -> Tensor:
        _, dtype, key, *_ = storage
        return torch.frombuffer(bytearray(self.archive.read(f"{self.root}/data/{key}")), dtype=dtype)


def _tensors(module: _Inert, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for name, value in module.attributes.items():
        if isinstance(value, Tensor):
            yield prefix + name, value
        elif isinstance(value, _Inert):
            yield from _tensors(value, f"{prefix}{name}.")
