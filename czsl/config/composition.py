"""Where the YAML files live, the resolvers they use, and composing them from Python."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from datetime import datetime
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig, OmegaConf

from czsl.errors import CzslError

log = logging.getLogger(__name__)

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the configs inside the package; a checkout has them beside it.
CONFIG_DIR = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def _paper_or_released(paper: Any, released: Any, *, _root_: DictConfig) -> Any:
    return released if _root_.recipe == "released" else paper


def _published_or_cpu(published: Any, cpu: Any, *, _root_: DictConfig) -> Any:
    return cpu if _root_.budget == "cpu" else published


def _if_filtered(threshold: float, *, _root_: DictConfig) -> float | None:
    return threshold if _root_.feasibility.vectors else None


def _folder_or_else(folder: object, default: str) -> str:
    return default if folder is None else os.path.expanduser(str(folder))  # Hydra would make a folder called ~


OmegaConf.register_new_resolver("paper_or_released", _paper_or_released, replace=True)
OmegaConf.register_new_resolver("published_or_cpu", _published_or_cpu, replace=True)
OmegaConf.register_new_resolver("if_filtered", _if_filtered, replace=True)
OmegaConf.register_new_resolver("folder_or_else", _folder_or_else, replace=True)


def compose(command: str, overrides: Sequence[str] = (), values: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The resolved config that `python -m czsl.<command> <overrides>` runs with, once the dotted `values` are set."""
    outer = GlobalHydra.instance().hydra  # the caller may be a Hydra program itself
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
            config = hydra.compose(command, list(overrides))
    finally:
        GlobalHydra.instance().hydra = outer
    for key, value in (values or {}).items():
        OmegaConf.update(config, key, value, merge=key != "model", force_add=True)  # the settings refuse unknown keys
    return resolve(config)


def resolve(config: DictConfig) -> dict[str, Any]:
    unresolved = str(OmegaConf.to_container(config))
    if config.get("recipe") == "released" and "${paper_or_released:" not in unresolved:
        raise CzslError("recipe=released changes nothing here: only RAPR and ADE have two recipes. Remove it.")
    if config.get("budget") == "cpu" and "${published_or_cpu:" not in unresolved:
        log.warning("budget=cpu changes nothing here: no value of this run has a shorter schedule to take.")
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))


def flatten(config: Mapping[str, Any]) -> dict[str, Any]:
    """{"a": {"b": 1}} -> {"a.b": 1}"""
    return dict(_leaves(config, ""))


def _leaves(config: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def given_values(config: Mapping[str, Any]) -> dict[str, Any]:
    """The dotted keys that are not null. Where a command starts from a checkpoint, null means "as stored"."""
    return {key: value for key, value in flatten(config).items() if value is not None}


def with_changes(config: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `config` with the dotted keys of `changes` set."""
    changed = deepcopy(dict(config))
    for key, value in changes.items():
        *sections, name = key.split(".")
        section = changed
        for part in sections:
            section = section.setdefault(part, {})
            if not isinstance(section, dict):
                raise CzslError(f"{key} is not a known key.")
        section[name] = value
    return changed


def new_output_dir(name: str, create: bool = True) -> Path:
    """outputs/NAME/DATE_TIME, for a command that was given no `output_dir`."""
    stem = Path("outputs", name, datetime.now().strftime("%Y-%m-%d_%H-%M-%S")).absolute()
    folder, attempt = stem, 1
    while create:
        try:
            folder.mkdir(parents=True)
            return folder
        except FileExistsError:
            attempt += 1
            folder = stem.with_name(f"{stem.name}_{attempt}")
    return folder
