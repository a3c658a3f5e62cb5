"""Composing a config with Hydra, with the overlays of `recipe=` and `budget=`; its dotted keys; its `_target_`s."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import replace
from datetime import datetime
from importlib import import_module
from pathlib import Path
from typing import Any, cast
from unittest.mock import patch
from uuid import uuid4

import hydra
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.global_hydra import GlobalHydra
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from czsl.utils.errors import CzslError, brief

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the configs inside the package; a checkout has them beside it.
CONFIG_DIR = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

# key -> the value that the plain files stand for, the value that takes overlays, and which runs have any
OVERLAYS = {
    "recipe": ("paper", "released", "only RAPR and ADE have two recipes"),
    "budget": ("published", "cpu", "only the papers' experiments on UT-Zappos have a short schedule"),
}

_GIVEN: dict[str, type] = {}  # classes that were handed over in Python, which no import may be able to find


def compose(command: str, overrides: Sequence[str] = (), values: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The resolved config that `czsl <command> <overrides>` runs with, as a plain dictionary.

    Args:
        command: a file in configs/, such as "train".
        overrides: in Hydra's spelling, such as `["+experiment=ade_demo", "seed=1"]`.
        values: dotted keys with Python values, which are set last.
    """
    values = dict(values or {})
    overrides = [*overrides, *(f"{key}={values.pop(key)}" for key in OVERLAYS if key in values)]
    outer = GlobalHydra.instance().hydra  # the caller may be a Hydra program itself
    GlobalHydra.instance().clear()
    try:
        with with_overlays(), hydra.initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
            config = hydra.compose(command, overrides)
    finally:
        GlobalHydra.instance().hydra = outer
    for key, value in values.items():
        OmegaConf.update(config, key, value, merge=key != "model", force_add=True)  # the settings refuse unknown keys
    return resolve(config, [*values, *(text.partition("=")[0].lstrip("+") for text in overrides)])


def resolve(config: DictConfig, typed_keys: Collection[str]) -> dict[str, Any]:
    """As a plain dictionary, with every `${key}` filled in."""
    resolved = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    has_authors_threshold = resolved.get("recipe") == "released" and "feasibility.threshold" not in typed_keys
    if has_authors_threshold and not resolved["feasibility"]["vectors"]:
        resolved["feasibility"]["threshold"] = None  # the authors' threshold goes with their filter
    if "trainer.lr" in typed_keys and "trainer.lr_width" not in typed_keys and "trainer" in resolved:
        resolved["trainer"]["lr_width"] = None  # a typed rate is meant for this run's backbone
    return resolved


class OverlayLoader(ConfigLoaderImpl):
    """Under `budget=cpu`, reads each FILE with overlays/budget_cpu/FILE merged into it, and likewise for `recipe`.

    So an overlay changes only its own file: later files and the command line win over it, as they do over that file.
    """

    def load_configuration(
        self, config_name: str | None, overrides: list[str], run_mode: RunMode, *args: Any, **kwargs: Any
    ) -> DictConfig:
        """Hydra's composition. A `recipe=` or `budget=` that found no overlay is refused."""
        pairs = (text.lstrip("+").partition("=") for text in overrides)
        self._typed = {key: value.strip("'\"") for key, _, value in pairs}
        self._found: set[str] = set()
        config = super().load_configuration(config_name, overrides, run_mode, *args, **kwargs)
        for key, (plain, value, reason) in OVERLAYS.items():
            if config.get(key) == value and key not in self._found:
                # A sweep's first config lacks the swept groups. Each job's is composed, and checked, on its own.
                if key in self._typed and run_mode == RunMode.RUN:
                    raise CzslError(f"{key}={value} changes nothing here: {reason}. Remove it.")
                config[key] = plain
        return config

    def _compose_config_from_defaults_list(self, defaults: Any, repo: Any) -> DictConfig:
        files = [repo.load_config(default.config_path).config for default in defaults if not default.package]
        chosen = {key: file[key] for file in files for key in OVERLAYS if key in file} | self._typed
        self._overlays = [key for key, (_, value, _) in OVERLAYS.items() if chosen.get(key) == value]
        return super()._compose_config_from_defaults_list(defaults, repo)

    def _load_single_config(self, default: Any, repo: Any) -> Any:
        loaded = super()._load_single_config(default, repo)
        for key in self._overlays:
            if overlay := repo.load_config(f"overlays/{key}_{OVERLAYS[key][1]}/{default.config_path}"):
                loaded = replace(loaded, config=OmegaConf.merge(loaded.config, overlay.config))
                self._found.add(key)
        return loaded


def with_overlays() -> AbstractContextManager[Any]:
    """Makes Hydra load configs through `OverlayLoader`. It has no setting for that."""
    return patch("hydra._internal.hydra.ConfigLoaderImpl", OverlayLoader)


def flatten(config: Mapping[str, Any]) -> dict[str, Any]:
    """{"a": {"b": 1}} -> {"a.b": 1}"""
    return dict(_leaves(config, ""))


def given_values(config: Mapping[str, Any]) -> dict[str, Any]:
    """The dotted keys that are not null. Where a command starts from a checkpoint, null means "as stored"."""
    return {key: value for key, value in flatten(config).items() if value is not None}


def with_changes(config: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `config` with the dotted keys of `changes` set."""
    changed = deepcopy(dict(config))  # not through OmegaConf, which would read ${ in stored text as an interpolation
    for key, value in changes.items():
        *sections, name = key.split(".")
        section = changed
        for part in sections:
            section = section.setdefault(part, {})
            if not isinstance(section, dict):
                raise CzslError(f"{key} is not a known key.")
        section[name] = value
    return changed


def unique_output_dir(name: str) -> Path:
    """outputs/NAME/DATE_TIME_ID, for a command without `output_dir`. The id keeps commands of one second apart."""
    return Path("outputs", name, f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{uuid4().hex[:6]}").absolute()


def class_of(target: str, key: str) -> object:
    """Imports what a `_target_` names. `key` is its place in the config, for the error."""
    if target in _GIVEN:
        return _GIVEN[target]
    module, _, name = target.rpartition(".")
    try:  # pkgutil.resolve_name would refuse a module such as my-model.py, which Hydra takes
        return getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        fix = "Define the class here first, or move it to a module." if module == "__main__" else "Check the name."
        raise CzslError(f"Cannot import {key}={target}: {brief(error)}. {fix}") from error


def target_of(kind: type) -> str:
    """The `_target_` of a class. `class_of` then finds it in this process, even if no import could."""
    target = f"{kind.__module__}.{kind.__qualname__}"
    _GIVEN[target] = kind
    return target


def is_given(target: str) -> bool:
    """Whether the class was handed over in Python, through `target_of`."""
    return target in _GIVEN


def targets_in(config: object) -> Iterator[str]:
    """Every `_target_`, at any depth."""
    if isinstance(config, Mapping):
        if "_target_" in config:
            yield str(config["_target_"])
        config = list(config.values())
    if isinstance(config, list | tuple):
        for value in config:
            yield from targets_in(value)


def _leaves(config: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _folder_or_else(folder: object, default: str) -> str:
    return default if folder is None else os.path.expanduser(str(folder))  # Hydra would make a folder called ~


OmegaConf.register_new_resolver("folder_or_else", _folder_or_else, replace=True)
OmegaConf.register_new_resolver("lacks", lambda key, *, _root_: OmegaConf.select(_root_, key) is None, replace=True)
