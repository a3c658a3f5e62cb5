"""Noticing that a class of the user's has been edited since a run was trained."""

import hashlib
import inspect
import os
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from czsl.config.schema import RunSettings
from czsl.config.targets import class_of, targets_in
from czsl.runs.own_code import KNOWN_PACKAGES, is_installed


def source_digests(settings: RunSettings) -> dict[str, str]:
    """By `_target_`, for each class that is not czsl's."""
    parts = [settings.backbone, settings.labels, settings.model, settings.trainer.augment]
    own = [target for target in targets_in(parts) if target.partition(".")[0] not in KNOWN_PACKAGES]
    return {target: _digest(class_of(target, "_target_")) for target in own}


def changed_classes(recorded: Mapping[str, str], settings: RunSettings) -> list[str]:
    return [target for target, digest in source_digests(settings).items() if recorded.get(target, digest) != digest]


@cache  # the file may be edited while this process goes on running what it imported
def _digest(kind: Any) -> str:
    """Of its module and bases, and of the user's other modules that those refer to, since helpers live there."""
    sources: dict[str, str] = {}
    waiting = [(base, True) for base in getattr(kind, "__mro__", [kind])]
    while waiting:
        value, is_base = waiting.pop()
        module = value if inspect.ismodule(value) else sys.modules.get(getattr(value, "__module__", ""))
        name, file = getattr(module, "__name__", "__main__"), getattr(module, "__file__", None)
        if name in sources or name.partition(".")[0] in KNOWN_PACKAGES:
            continue
        if name == "__main__":
            sources |= {value.__qualname__: _class_source(value)} if is_base else {}
        elif file and os.path.isfile(file) and (is_base or not is_installed(Path(file))):
            sources[name] = Path(file).read_bytes().hex()
            referred = (
                v for v in vars(module).values() if inspect.ismodule(v) or inspect.isclass(v) or inspect.isfunction(v)
            )
            waiting += [(v, False) for v in referred]
    return hashlib.sha256(repr(sorted(sources.values())).encode()).hexdigest()[:16]


def _class_source(kind: Any) -> str:
    """Of a script or a notebook, only the class counts."""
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
