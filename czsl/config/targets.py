"""Between a class and the `_target_` that names it in a config."""

from collections.abc import Iterator, Mapping
from importlib import import_module

from czsl.errors import CzslError, brief

_GIVEN: dict[str, type] = {}  # classes that were handed over in Python, which no import may be able to find


def target_of(kind: type) -> str:
    target = f"{kind.__module__}.{kind.__qualname__}"
    _GIVEN[target] = kind
    return target


def is_given(target: str) -> bool:
    return target in _GIVEN


def class_of(target: str, key: str) -> object:
    if target in _GIVEN:
        return _GIVEN[target]
    module, _, name = target.rpartition(".")
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        fix = "Define the class here first, or move it to a module." if module == "__main__" else "Check the name."
        raise CzslError(f"Cannot import {key}={target}: {brief(error)}. {fix}") from error


def targets_in(config: object) -> Iterator[str]:
    """Every `_target_`, at any depth."""
    if isinstance(config, Mapping):
        if "_target_" in config:
            yield str(config["_target_"])
        config = list(config.values())
    if isinstance(config, list | tuple):
        for value in config:
            yield from targets_in(value)
