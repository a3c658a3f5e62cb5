"""Digests of the user's own classes, so that cached tokens and results of other code are never taken for theirs.

Runs store these digests, so the way that one is computed must never change.
"""

import dis
import hashlib
import inspect
import os
import re
import sys
import sysconfig
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache, cached_property, partial
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import xxhash

from czsl.cache.digests import Digests, digest_of, tensor_digest
from czsl.config.composition import class_of, targets_in

KNOWN_PACKAGES = ("czsl", "torch", "torchvision", "builtins")
MUTATING_METHODS = ("append", "extend", "add", "update", "setdefault")


def class_digests(config: object) -> Digests:
    """Two for each class that is not czsl's: of its source, and of what this version of Python runs for it."""
    digests = {}
    for target in targets_in(config):
        if target.partition(".")[0] not in KNOWN_PACKAGES:
            kind = class_of(target, "_target_")
            digests[target] = _text_digest(kind)
            digests[f"{target}/{sys.implementation.cache_tag}"] = _RunningCode().digest(kind)
    return digests


@cache  # the file may be edited while this process goes on running what it imported
def _text_digest(kind: Any) -> str:
    """Of its module and bases, and of the user's other modules that those refer to, since helpers live there."""
    sources: dict[str, str] = {}
    waiting = [(base, True) for base in getattr(kind, "__mro__", [kind])]
    while waiting:
        value, is_base = waiting.pop()
        module = value if inspect.ismodule(value) else sys.modules.get(getattr(value, "__module__", ""))
        name = getattr(module, "__name__", "__main__")
        file = getattr(module, "__file__", None)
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


class _RunningCode:
    """Follows a class to every function, class and value of the user's that it refers to, as they are in memory now.

    So it sees a helper that a notebook redefines, a constant that it changes, and a file that was edited and not
    reloaded. A variable that the code itself writes to, such as a counter or a log, is state and does not count.
    """

    def __init__(self) -> None:
        self.visited: dict[int, object] = {}  # holds each value, so that no id is used twice
        self.variables: list[tuple[str, object]] = []  # the name of an attribute starts with a dot
        self.written: set[str] = set()

    def digest(self, kind: object) -> str:
        def is_state(name: str, value: object) -> bool:
            return name in self.written and not isinstance(value, type | FunctionType)

        described = [("", kind, self._describe(kind))]
        for name, value in self.variables:  # it grows as they are described, and so does `written`
            if not is_state(name, value):
                described.append((name, value, self._describe(value)))
        return digest_of([(name, description) for name, value, description in described if not is_state(name, value)])

    def _describe(self, value: Any) -> object:
        if value is None or isinstance(value, int | float | str | bytes):
            return value
        if isinstance(value, tuple):
            return list(map(self._describe, value))
        if isinstance(value, set | frozenset):
            return sorted(ascii(self._describe(item)) for item in value)
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, self._describe(value.co_consts)
        name = getattr(value, "__qualname__" if isinstance(value, type | FunctionType) else "__name__", None)
        if id(value) in self.visited:
            return name
        self.visited[id(value)] = value
        return name, self._content(value)

    def _content(self, value: Any) -> object:
        import torch

        if isinstance(value, ModuleType):
            return None  # `_follow` takes what a function uses of it
        if isinstance(value, FunctionType) and _is_the_users(value.__globals__.get("__name__")):
            self._follow(value)
            return self._describe((value.__code__, value.__defaults__, value.__kwdefaults__))
        if isinstance(value, type):
            if not _is_the_users(value.__module__):
                return value.__module__.partition(".")[0]
            members = {name: member for name, member in vars(value).items() if _is_own_member(name, member)}
            functions = {name: member for name, member in members.items() if hasattr(member, "__get__")}
            self.variables += [(f".{name}", member) for name, member in members.items() if name not in functions]
            return self._describe((value.__bases__, functions))
        if isinstance(value, list | dict):
            return self._describe(tuple(value.items() if isinstance(value, dict) else value))
        if torch.is_tensor(value):
            return tensor_digest(value)
        if isinstance(value, np.ndarray):
            return self._describe(value.tolist()) if value.dtype == object else xxhash.xxh3_128_digest(value.tobytes())
        if isinstance(value, partial):
            return self._describe((value.func, value.args, value.keywords))
        if isinstance(value, property | cached_property):
            return self._describe(value.fget if isinstance(value, property) else value.func)
        if inspect.ismethod(value):
            return self._describe((value.__func__, value.__self__))
        if (wrapped := getattr(value, "__wrapped__", None)) is not None:  # by a decorator
            return self._describe(wrapped)
        if _is_the_users(type(value).__module__) or isinstance(value, torch.nn.Module):
            self.variables += [(f".{name}", member) for name, member in getattr(value, "__dict__", {}).items()]
            return self._describe(type(value))
        # A library's object. Its text gives its options, unless that is an address or a device.
        text = "" if isinstance(value, torch.device) else repr(value)
        return type(value).__name__ if text.startswith("<") else re.sub(r"0x[0-9a-fA-F]+", "", text)

    def _follow(self, function: FunctionType) -> None:
        """Notes the variables that a function reads from outside itself, and those that it writes."""
        codes = list(_nested(function.__code__))
        found: list[tuple[str, object]] = []
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                found.append((name, cell.cell_contents))
        for code in codes:
            steps = list(dis.get_instructions(code))
            for before_last, last, step in zip(steps[:1] + steps, steps, steps[1:], strict=False):
                if step.opname == "LOAD_GLOBAL" and step.argval in function.__globals__:
                    found.append((step.argval, function.__globals__[step.argval]))
                elif step.opname == "IMPORT_NAME":
                    found.append((step.argval, _imported_source(step.argval, before_last.argval, function)))
                elif variable := _written_by(before_last, last, step, function.__code__.co_freevars):
                    self.written.add(variable)
        names = list(dict.fromkeys(name for code in codes for name in code.co_names))
        modules: set[str] = set()
        for _, value in found:  # it grows by what is used of the user's modules
            if isinstance(value, ModuleType) and _is_the_users(value.__name__) and value.__name__ not in modules:
                modules.add(value.__name__)
                found += [(f".{name}", vars(value)[name]) for name in names if name in vars(value)]
        self.variables += [(name, value) for name, value in found if not name.lstrip(".").startswith("__")]


def _written_by(
    before_last: dis.Instruction, last: dis.Instruction, step: dis.Instruction, outer: Collection[str]
) -> str | None:
    """The variable that `step` changes, if it ends one of the usual ways to keep a count, a log or a memo."""

    def loaded_by(load: dis.Instruction) -> str | None:
        return {"LOAD_GLOBAL": load.argval, "LOAD_DEREF": load.argval, "LOAD_ATTR": f".{load.argval}"}.get(load.opname)

    if step.opname == "STORE_GLOBAL" or (step.opname == "STORE_DEREF" and step.argval in outer):
        return str(step.argval)
    if step.opname == "STORE_ATTR" and last.opname == "SWAP":  # Mine.count += 1
        return f".{step.argval}"
    if step.opname in ("LOAD_METHOD", "LOAD_ATTR") and step.argval in MUTATING_METHODS:  # log.append(x)
        return loaded_by(last)
    is_item = last.opname in ("LOAD_CONST", "LOAD_FAST")
    if is_item and (step.opname == "STORE_SUBSCR" or (step.opname, step.arg) == ("COPY", 2)):  # memo[key] = x, or +=
        return loaded_by(before_last)
    return None


def _is_the_users(module_name: object) -> bool:
    """A notebook, a script, or a module that is not installed."""
    name = str(module_name)
    if name.partition(".")[0] in KNOWN_PACKAGES:
        return False
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None or name == "__main__":
        return name.partition(".")[0] not in sys.stdlib_module_names
    places = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
    return any(not is_installed(Path(place)) for place in places)


def _is_own_member(name: str, member: object) -> bool:
    """Python adds members of its own to a class, some of them only once it is used."""
    return isinstance(member, FunctionType) or not (name.startswith("__") or name == "_abc_impl")


def _nested(code: CodeType) -> Iterable[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _imported_source(name: str, level: object, function: FunctionType) -> list[bytes]:
    """Of a module that a function imports when it runs, which may not have happened yet."""
    search = sys.path
    if isinstance(level, int) and level:
        search = [str(Path(function.__code__.co_filename).parents[level - 1])]
    sources = []
    for part in name.split("."):
        if part in KNOWN_PACKAGES or not part or (spec := PathFinder.find_spec(part, search)) is None:
            break
        search = list(spec.submodule_search_locations or ())
        if spec.origin and not is_installed(Path(spec.origin)):
            sources.append(Path(spec.origin).read_bytes())
    return sources


def is_installed(file: Path) -> bool:
    """Whether the file belongs to Python or to an installed package."""
    return any(file.is_relative_to(sysconfig.get_path(kind)) for kind in ("stdlib", "purelib", "platlib"))
