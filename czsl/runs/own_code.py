"""Classes that a run names and czsl does not own: whether to import them, and noticing when they have changed."""

import hashlib
import inspect
import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from importlib.machinery import PathFinder
from pathlib import Path

from czsl.config.schema import RunSettings
from czsl.config.targets import class_of, is_given, targets_in
from czsl.errors import CzslError

log = logging.getLogger(__name__)

_KNOWN_PACKAGES = ("czsl", "torch", "torchvision", "builtins")


def allow_imports(settings: RunSettings, folder: Path) -> None:
    """For the settings of a stored run. Code in its `folder`, or in its sweep's, came with it and needs trust."""
    folder = folder.resolve()
    folder = folder.parent if (folder.parent / "multirun.yaml").exists() else folder
    for target in dict.fromkeys(targets_in(settings.to_dict())):
        module = target.rpartition(".")[0]
        if is_given(target) or module == "__main__" or module.partition(".")[0] in _KNOWN_PACKAGES:
            continue
        places = list(_files_run_by(module, sys.path)) or list(_files_run_by(module, [str(folder)]))
        if not settings.trust_code and (inside := [place for place in places if _came_with(place, folder)]):
            raise CzslError(
                f"This run names {target}, whose code lies in the run's own folder: {inside[-1]}. "
                "Read that code, and add trust_code=true if you trust it."
            )
        if places and not list(_files_run_by(module, sys.path)):
            sys.path.append(str(folder))
        log.info("Importing %s%s.", module, f" from {places[-1]}" if places else "")


def refuse_calls(settings: RunSettings) -> None:
    """A transform is built by calling its `_target_`, so a stored one could name any function at all."""
    for target in targets_in(settings.trainer.augment) if not settings.trust_code else ():
        kind = class_of(target, "trainer.augment._target_")
        if not (
            isinstance(kind, type) and (issubclass(kind, Enum) or any("__call__" in vars(b) for b in kind.__mro__))
        ):
            raise CzslError(
                f"This run's trainer.augment would call {target}, which is not the class of a transform. "
                "Add trust_code=true if you trust it."
            )


def _files_run_by(module: str, search: list[str]) -> Iterator[Path]:
    """Those of a module and of the packages above it, found without importing any."""
    for part in module.split("."):
        spec = PathFinder.find_spec(part, search) if part else None
        if spec is None:
            return
        search = list(spec.submodule_search_locations or ())
        if spec.origin:
            yield Path(spec.origin).absolute()


def _came_with(file: Path, folder: Path) -> bool:
    if file.is_relative_to(sys.prefix) or file.is_relative_to(sys.base_prefix):  # this Python may lie below the folder
        return False
    return any(parent.resolve().is_relative_to(folder) for parent in (file, *file.parents))  # links lead in and out


def source_digests(settings: RunSettings) -> dict[str, str]:
    """By `_target_`, of the source of each class and of its bases, as far as they are the user's."""
    digests = {}
    for section in "backbone", "labels", "model":
        target = str(getattr(settings, section).get("_target_"))
        if target.partition(".")[0] not in _KNOWN_PACKAGES:
            bases = getattr(class_of(target, f"{section}._target_"), "__mro__", ())
            own = [base for base in bases if base.__module__.partition(".")[0] not in _KNOWN_PACKAGES]
            digests[target] = hashlib.sha256("".join(map(_source, own)).encode()).hexdigest()[:16]
    return digests


def changed_classes(recorded: Mapping[str, str], settings: RunSettings) -> list[str]:
    return [target for target, digest in source_digests(settings).items() if recorded.get(target, digest) != digest]


def _source(kind: type) -> str:
    """Its whole module, where helpers live too. Of a script or a notebook, only the class."""
    if kind.__module__ != "__main__":
        with suppress(OSError, TypeError, KeyError):
            return inspect.getsource(sys.modules[kind.__module__])
    parts = []
    for name, member in vars(kind).items():
        if inspect.isfunction(function := getattr(member, "fget", None) or getattr(member, "__func__", member)):
            try:
                parts.append(inspect.getsource(function))
            except OSError:  # typed at a plain prompt
                constants = [value for value in function.__code__.co_consts if not inspect.iscode(value)]
                parts.append(repr((function.__code__.co_code, function.__code__.co_names, constants)))
        elif isinstance(member, int | float | str | tuple) and not name.startswith("__"):
            parts.append(f"{name} = {member!r}")
    return "".join(parts)
