"""ADE's `.t7` files: a dict of `net`, `epoch`, `AUC`, and the frozen `image_extractor`, which is not needed."""

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from torch import Tensor

from czsl.conversion.weights import Converted, is_weight, put, wrong_dataset
from czsl.models.base import Model
from czsl.utils.errors import CzslError, brief, first_few

log = logging.getLogger(__name__)

SUFFIXES = {"pair": "", "attribute": "_attr", "object": "_obj"}  # of the authors' modules for each path
BLOCK_LAYERS = {
    "norm1": "norm",
    "attn.proj": "output",
    "norm2": "mlp.0",
    "mlp.fc1": "mlp.1",
    "mlp.fc2": "mlp.3",
    "norm_last": "final_norm",
}


def _names() -> dict[str, tuple[str, ...]]:
    """The authors' key -> czsl's keys, which share its rows equally. Nothing is transposed."""
    layers = {"projection": "labels.composer"}
    names: dict[str, tuple[str, ...]] = {
        "attr_embedder.weight": ("labels.attributes",),
        "obj_embedder.weight": ("labels.objects",),
    }
    for path, suffix in SUFFIXES.items():
        theirs = f"cross_attn{suffix}"
        ours = f"blocks.{path}"
        names[f"{theirs}.attn.q.weight"] = (f"{ours}.query.weight",)
        names[f"{theirs}.attn.kv.weight"] = (f"{ours}.key.weight", f"{ours}.value.weight")
        layers |= {f"{theirs}.{old}": f"{ours}.{new}" for old, new in BLOCK_LAYERS.items()}
        layers |= {f"image_embedder{suffix}.mod.{index}": f"embedders.{path}.{index}" for index in (0, 1, 4)}
    return names | {f"{old}.{kind}": (f"{new}.{kind}",) for old, new in layers.items() for kind in ("weight", "bias")}


NAMES = _names()


def holds_ade(content: Any) -> bool:
    """Whether a loaded file is one that ADE's code saved."""
    net = content.get("net") if isinstance(content, Mapping) else None
    return isinstance(net, Mapping) and any(str(key).startswith("cross_attn") for key in net)


def read_ade(path: Path, content: Mapping[str, Any], wants_world: bool) -> Converted:
    """The weights in a file's `content`. With `wants_world`, the .yml beside `path` says which world it trained for."""
    net = content["net"]
    if differing := sorted(map(str, net.keys() ^ NAMES.keys())) or [key for key in net if not is_weight(net[key])]:
        raise CzslError(
            f"{path} is not the ADE that its authors released: it differs in {first_few(differing, 3)}. "
            "Use a file trained with their published settings."
        )
    tensors = {
        name: part.detach()
        for key, names in NAMES.items()
        for name, part in zip(names, net[key].tensor_split(len(names)), strict=True)
    }
    hidden = {path: len(tensors[f"embedders.{path}.0.weight"]) for path in SUFFIXES}
    if hidden["pair"] != hidden["attribute"]:
        raise CzslError(
            f"{path} has a hidden width of {hidden['pair']} for pairs and {hidden['attribute']} for attributes, and "
            "czsl has one model.hidden_width for both. Use a file trained with the authors' published settings."
        )
    implied: dict[str, Any] = {"model.hidden_width": hidden["pair"], "model.object_hidden_width": hidden["object"]}
    if wants_world and (world := _world(path)):
        implied |= {"model.negatives": world, "trainer.select_world": world}
    epoch = content["epoch"] + 1 if isinstance(content.get("epoch"), int) else None  # they count from 0
    origin = {"authors_validation_auc": 100 * float(content["AUC"])} if isinstance(content.get("AUC"), float) else {}
    return Converted(partial(_load, path, tensors), tensors["labels.attributes"].shape[-1], epoch, implied, origin)


def _load(path: Path, tensors: Mapping[str, Tensor], model: Model) -> None:
    attributes = len(tensors["labels.attributes"])
    objects = len(tensors["labels.objects"])
    if (attributes, objects) != tuple(model.vocabulary.shape):
        raise wrong_dataset(path, f"{attributes} attributes and {objects} objects", model)
    if (width := len(tensors["blocks.pair.norm.weight"])) != model.backbone.width:
        raise CzslError(
            f"{path} was trained on tokens of width {width}, and this backbone's have {model.backbone.width}. "
            "Give the backbone that it was trained on; the authors' is backbone=dino."
        )
    put(path, tensors, model)


def _world(path: Path) -> str | None:
    """From `open_world` in the settings that the authors keep beside their file."""
    files = [path.with_suffix(".yml")] if path.with_suffix(".yml").is_file() else sorted(path.parent.glob("*.yml"))
    worlds = {world for file in files for world in _worlds_in(file)}
    if len(worlds) > 1:
        raise CzslError(
            f"The .yml files beside {path} disagree on open_world. Add model.negatives=closed or model.negatives=open."
        )
    if not worlds:
        log.warning(
            "No .yml beside %s gives open_world, so the run records the experiment's model.negatives. "
            "For a file trained for the open world, add model.negatives=open trainer.select_world=open.",
            path,
        )
    return worlds.pop() if worlds else None


def _worlds_in(file: Path) -> list[str]:
    fix = "Mend it, or add model.negatives=closed or model.negatives=open."
    try:
        content = yaml.safe_load(file.read_bytes())
    except yaml.YAMLError as error:
        raise CzslError(f"Cannot read {file}: {brief(error)}. {fix}") from error
    sections = [content, *content.values()] if isinstance(content, dict) else []
    values = [section["open_world"] for section in sections if isinstance(section, dict) and "open_world" in section]
    if not all(isinstance(value, bool) for value in values):
        raise CzslError(f"open_world in {file} is neither true nor false. {fix}")
    return ["open" if value else "closed" for value in values]
