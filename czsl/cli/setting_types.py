"""The declared type of a dotted key, from the settings classes and from the constructors that configs name."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from types import NoneType, UnionType
from typing import Annotated, Any, Union, cast, get_args, get_origin, get_type_hints

from hydra.conf import HydraConf
from omegaconf import OmegaConf

from czsl.cli import COMMANDS
from czsl.config.composition import CONFIG_DIR, flatten
from czsl.config.schema import RunSettings
from czsl.config.validation import Settings

Key = tuple[str, ...]
ITEM = "[]"  # in a key, the step from a list to its items
PARTS = ("backbone", "labels", "model")  # their keys are those of the constructor that `_target_` names


@dataclass(frozen=True)
class SettingTypes:
    """Looks up the type of a key, which is given as a tuple such as `("trainer", "lr")`."""

    commands: Sequence[str] = ("train", *COMMANDS)  # the first that declares a key decides
    config_dir: Path | None = None  # the user's own configs
    targets: Sequence[tuple[str, str]] = ()  # a part, and a class that the command line names for it

    def of(self, key: Key) -> list[Any]:
        """The members of the key's union. Empty where nothing declares it."""
        if key[0] == "hydra":
            return _descend([HydraConf], key[1:])
        for command in self.commands:
            if found := _descend(_schemas(command), key):
                return found
        if key[0] in PARTS and len(key) > 1:
            return _descend(list(self._option_types(key[0], key[1])), key[2:])
        return _descend([RunSettings], key)  # the keys of a stored run, which a command may change

    def is_text(self, key: Key) -> bool:
        """Whether the key takes a string or a path, and no number or truth value."""
        found = {kind for kind in self.of(key) if isinstance(kind, type)}
        return bool(found & {str, Path}) and not found & {bool, int, float}

    def is_list(self, key: Key) -> bool:
        """Whether the key may hold a list."""
        return any(get_origin(kind) in (list, Sequence) for kind in self.of(key))

    def is_section(self, key: Key) -> bool:
        """Whether the key may hold other keys."""
        return any(get_origin(kind) is dict or _is_settings(kind) for kind in self.of(key))

    def is_optional(self, key: Key) -> bool:
        """Whether the key takes null. So does one whose default in the command is null, meaning "as the run has it"."""
        defaults = flatten(_read(CONFIG_DIR / f"{self.commands[0]}.yaml"))
        return NoneType in self.of(key) or defaults.get(".".join(key), "") is None

    def _option_types(self, part: str, option: str) -> Iterator[Any]:
        """A class costs the import of torch, so a config that gives the option a number answers for it."""
        named = [{"_target_": target} for section, target in self.targets if section == part]
        own = _part_configs(self.config_dir, part) if self.config_dir else []
        ours = _part_configs(CONFIG_DIR, part)
        # Which of them a job takes is only known once Hydra has read the values.
        setting = [config for config in own if option in config] or [config for config in ours if option in config]
        for config in named or setting or [*own, *ours]:
            if isinstance(config.get(option), bool | int | float):
                yield type(config[option])
                continue
            with suppress(ImportError, AttributeError, ValueError):  # the job that takes this class reports it
                constructor = inspect.getattr_static(resolve_name(config["_target_"]), "__init__")
                yield get_type_hints(constructor).get(option, type(config[option]) if option in config else Any)


def _schemas(command: str) -> list[Any]:
    module = import_module("czsl.train" if command == "resume" else f"czsl.{command}")
    return [value for value in vars(module).values() if _is_settings(value)]


def _is_settings(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Settings)


def _descend(kinds: list[Any], key: Key) -> list[Any]:
    kinds = [member for kind in kinds for member in _members(kind) if member is not Any]
    return _descend([_child(kind, key[0]) for kind in kinds], key[1:]) if key else kinds


def _members(kind: Any) -> list[Any]:
    if get_origin(kind) is Annotated:
        return _members(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return [member for alternative in get_args(kind) for member in _members(alternative)]
    return [kind]


def _child(kind: Any, name: str) -> Any:
    if _is_settings(kind):
        return kind.model_fields[name].annotation if name in kind.model_fields else Any
    if is_dataclass(kind):
        return get_type_hints(kind).get(name, Any)
    containers = (list, Sequence) if name == ITEM else (dict,)
    return get_args(kind)[-1] if get_origin(kind) in containers else Any


def _part_configs(folder: Path, part: str) -> list[dict[str, Any]]:
    """Every choice for a part. A user's experiment may name a class too."""
    files = (folder / part).glob("*.yaml") if folder == CONFIG_DIR else folder.glob("*/*.yaml")
    sections = [_read(file).get(part, _read(file) if file.parent.name == part else None) for file in sorted(files)]
    return [section for section in sections if isinstance(section, dict) and "_target_" in section]


@cache
def _read(file: Path) -> dict[str, Any]:
    with suppress(Exception):  # Hydra reports a broken file if the command needs it
        return cast(dict[str, Any], OmegaConf.to_container(OmegaConf.load(file)))
    return {}
