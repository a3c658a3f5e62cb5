"""An authors' file in czsl's names, and the checks that it fits a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from czsl.models.base import Model
from czsl.utils.errors import CzslError, first_few


@dataclass(frozen=True)
class Converted:
    """An authors' file once it is read: its weights, and what it says of the run."""

    load: Callable[[Model], None]  # puts the weights into a new model
    label_width: int
    epoch: int | None  # counted from 1
    implied: Mapping[str, Any] = field(default_factory=dict)  # dotted keys of the config
    origin: Mapping[str, Any] = field(default_factory=dict)  # for provenance.json


def is_weight(value: object) -> bool:
    """Whether `value` is a floating-point tensor with at least one axis."""
    return isinstance(value, Tensor) and value.is_floating_point() and value.ndim > 0


def put(path: Path, tensors: Mapping[str, Tensor], model: Model) -> None:
    """Loads the `tensors` of the file `path` into `model`. Each must fit, and no trainable one may be missing."""
    state = model.trained_state()
    trainable = {name for name, parameter in model.named_parameters() if parameter.requires_grad}
    if differing := sorted((tensors.keys() - state.keys()) | (trainable - tensors.keys())):
        raise CzslError(
            f"The model is not the one that {path} holds: only one of the two has {first_few(differing, 3)}. "
            "Remove the overrides that change the model, its labels or what is trained in its backbone."
        )
    for name, tensor in tensors.items():
        if tensor.shape != state[name].shape:
            raise CzslError(
                f"{path} has {name} of shape {list(tensor.shape)}, and the model needs {list(state[name].shape)}. "
                "Remove any override of the model's widths, as they are read from the file."
            )
        if not tensor.isfinite().all():
            raise CzslError(f"{path} has NaN or infinite values in {name}. Use the file of an earlier epoch.")
    model.load_trained_state({**state, **tensors})


def wrong_dataset(path: Path, rows: str, model: Model) -> CzslError:
    """The error for a file with another vocabulary. `rows` says what it has, such as "28 names"."""
    attributes, objects = model.vocabulary.shape
    return CzslError(
        f"{path} has {rows}, but the dataset has {attributes} attributes and {objects} objects. "
        "Give the +experiment and the dataset.root of the dataset that it was trained on."
    )
