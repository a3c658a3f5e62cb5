"""What a result depends on besides its settings: the content of its images, weights, other files and the user's code.

A path or a class name can come to mean something else, so the token cache, resumes, sweeps, evaluations and tables all
compare these digests. Comparing them needs no torch.

A key is `SUBJECT` or `SUBJECT/DETAIL`, where the subject is a config key or a `_target_`. Two records are compared on
the keys that both have, which lets a run of an earlier version be compared on what it recorded. So the digest of an
existing key must never be computed in another way: add a detail instead.
"""

import dis
import hashlib
import inspect
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from czsl.cache import eviction
from czsl.config.compose import class_of, flatten, targets_in
from czsl.config.schema import RunSettings
from czsl.data.dataset import Dataset
from czsl.data.digests import content_digests
from czsl.data.vocabulary import SPLITS
from czsl.runs.folder import RunFolder
from czsl.runs.trust import KNOWN_PACKAGES, is_installed
from czsl.utils.errors import first_few
from czsl.utils.files import as_path, write_to_cache

if TYPE_CHECKING:
    from torch import Tensor

    from czsl.backbones.base import Backbone

Digests = dict[str, str]

IMAGES = "dataset.root"
TRAINING_IMAGES = "training_images"  # only in an evaluation on other images than the run's own
WEIGHTS = "backbone"  # as loaded, so also those from a hub or from a path in the user's code
END_BYTES = 2**22
REMEMBERED_BYTES = 2**26  # a larger file is read once, and then known by its size and times
MUTATING_METHODS = ("append", "extend", "add", "update", "setdefault")


@dataclass(frozen=True)
class Identity:
    """The digests of a run or an evaluation, as provenance.json and a checkpoint store them."""

    input_digests: Digests = field(default_factory=dict)
    source_digests: Digests = field(default_factory=dict)  # of the classes that are not czsl's

    @classmethod
    def of(
        cls,
        settings: RunSettings,
        images: Digests,
        backbone: "Backbone | None" = None,
        without: Collection[str] = (),
    ) -> "Identity":
        """`images` is from `image_digests`. The files of the keys in `without` are not read."""
        inputs = images | ({WEIGHTS: _weights_digest(backbone)} if backbone is not None else {})
        for key, path in input_files(settings).items():
            if key not in without:
                inputs |= file_digests(key, path, settings.cache_dir)
        parts = [settings.backbone, settings.labels, settings.model, settings.trainer.augment]
        return cls(inputs, _source_digests(parts))

    @classmethod
    def recorded_in(cls, provenance: Mapping[str, Any]) -> "Identity":
        return cls(dict(provenance.get("input_digests", {})), dict(provenance.get("source_digests", {})))

    def __or__(self, other: "Identity") -> "Identity":
        return Identity(self.input_digests | other.input_digests, self.source_digests | other.source_digests)

    def about(self, subject: str) -> Digests:
        digests = self.input_digests | self.source_digests
        return {key: digest for key, digest in digests.items() if _subject(key) == subject}

    def subjects(self) -> list[str]:
        return list(dict.fromkeys(map(_subject, self.input_digests | self.source_digests)))

    def changed_since(self, recorded: "Identity") -> list[str]:
        """The subjects that are known to differ."""
        return [subject for subject in self.subjects() if differ(self.about(subject), recorded.about(subject))]

    def describe_changes(self, recorded: "Identity") -> str:
        """The start of a sentence, or nothing if nothing has changed."""
        changed = self.changed_since(recorded)
        classes = [subject for subject in changed if subject in self.source_digests]
        files = [subject for subject in changed if subject not in (*classes, WEIGHTS)]
        clauses = [f"the source of {first_few(classes)} has changed"] * bool(classes)
        clauses += [f"the files of {first_few(files)} have changed"] * bool(files)
        clauses += ["the backbone's weights have changed"] * (WEIGHTS in changed)
        sentence = ", and ".join(clauses)
        return sentence[:1].upper() + sentence[1:]

    def evaluated_with(self, now: "Identity", training_images: str | None) -> "Identity":
        """Of an evaluation of this run. What has changed since training is of neither version alone.

        `training_images` names the run's own images if `now` has others.
        """
        changed = now.changed_since(self)

        def merged(before: Digests, after: Digests) -> Digests:
            kept = {key: digest for key, digest in before.items() if _subject(key) not in (*changed, IMAGES)}
            mixed = [key for key in after if _subject(key) in changed and _subject(key) != IMAGES]
            return after | kept | {key: digest_of([before.get(key), after[key]]) for key in mixed}

        inputs = merged(self.input_digests, now.input_digests)
        if training_images is not None:
            inputs[TRAINING_IMAGES] = training_images
        elif agree(self.about(IMAGES), now.about(IMAGES)):
            inputs |= self.about(IMAGES)
        return Identity(inputs, merged(self.source_digests, now.source_digests))


def differ(one: Digests, other: Digests) -> bool:
    return any(one[key] != other[key] for key in one.keys() & other.keys())


def agree(one: Digests, other: Digests) -> bool:
    """Neither this nor `differ` holds of two records that have no key in common."""
    return bool(one.keys() & other.keys()) and not differ(one, other)


def versions(records: Sequence[Digests]) -> list[str]:
    """A short name for the version of one subject in each record.

    A record that says too little to tell, as an earlier release's may, joins a version only if it fits no other.
    """
    known: list[Digests] = []
    places: dict[frozenset[tuple[str, str]], int] = {}
    for record in sorted(records, key=lambda record: (-len(record), sorted(record.items()))):
        if frozenset(record.items()) not in places:
            fitting = [place for place, version in enumerate(known) if not record or agree(version, record)]
            if len(fitting) != 1:
                fitting = [len(known)]
                known.append({})
            known[fitting[0]].update(record)
            places[frozenset(record.items())] = fitting[0]
    names = [digest_of(sorted(version.items()))[:8] if version else "unknown" for version in known]
    return [names[places[frozenset(record.items())]] for record in records]


def own_backbone_digest(settings: RunSettings) -> str:
    """Of the options, files and code of a backbone of the user's, for its cache key. Empty for one of czsl's."""
    if not (sources := _source_digests(settings.backbone)):
        return ""
    options = flatten({"backbone": settings.backbone})
    files = {key: path for key, path in input_files(settings).items() if key in options}
    options |= {key: file_digests(key, path, settings.cache_dir) for key, path in files.items()}
    return digest_of([sorted(options.items()), sources])


def digest_of(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _subject(key: str) -> str:
    return key.partition("/")[0]


# Images, weights and other files


def image_digests(dataset: Dataset, with_training: bool = True) -> Digests:
    """Val and test have digests of their own, with their labels, as an evaluation reads no training image."""
    splits = SPLITS if with_training else ("val", "test")
    contents = {split: content_digests(dataset.splits[split].files) for split in splits}
    digests = {}
    if with_training:
        digests[IMAGES] = hashlib.sha256(b"".join(b"".join(images) for images in contents.values())).hexdigest()[:16]
    for split in "val", "test":
        samples = dataset.splits[split]
        digests[f"{IMAGES}/{split}"] = digest_of([samples.names, samples.pairs.tolist(), b"".join(contents[split])])
    return digests


def input_files(settings: RunSettings) -> dict[str, Path]:
    """Every file or folder on this machine that an option names, by its key. A hub's name is none."""
    parts = {"backbone": settings.backbone, "labels": settings.labels, "model": settings.model}
    named = dict(_texts(parts | {"trainer.augment": settings.trainer.augment}, ""))
    for source in sorted(settings.word_sources):
        named[f"word_vectors.{source}"] = str(getattr(settings.word_vectors, source, ""))
    if (earlier := settings.init_from) is not None:
        named["init_from"] = str(earlier if earlier.is_file() else RunFolder(earlier).best_checkpoint)
    files = {}
    for key, text in named.items():
        path = as_path(text)
        # `labels.vectors=clip` does not mean a folder called clip, but `backbone.name=clip` may.
        may_be_folder = re.search(r"[/\\]\w", path) or key.startswith("backbone.")
        if os.path.isfile(path) or (may_be_folder and os.path.isdir(path)):
            files[key] = Path(path)
    if (weights := files.get("backbone.pretrained")) and weights.with_name("open_clip_config.json").is_file():
        files["open_clip_config.json"] = weights.with_name("open_clip_config.json")  # it sets their preprocessing
    return files


def unread_on_restoring(settings: RunSettings, stored: Mapping[str, Any]) -> set[str]:
    """The keys whose files say nothing about a restored model. `stored` is its checkpoint's config.

    A checkpoint holds what it took from word vectors and from an earlier run. A backbone at another path may be in
    another file format, and is recognised by its weights.
    """
    before, after = flatten(stored), flatten(settings.to_dict())
    kept = {key for key in after if key.startswith("word_vectors.") and before.get(key) == after[key]}
    moved = {key for key in after if key.startswith("backbone.") and before.get(key) != after[key]}
    return {"init_from", *kept, *moved}


def file_digests(key: str, path: Path, cache_dir: Path) -> Digests:
    """Of a file, or of the files directly in a folder. Version 0.2 recorded only the digest of their ends."""
    files = [file for file in (sorted(path.glob("[!.]*")) if path.is_dir() else [path]) if file.is_file()]
    ends = hashlib.sha256()
    for file in files:
        with file.open("rb") as content:
            ends.update(content.read(END_BYTES))
            ends.update(str(content.seek(max(file.stat().st_size - END_BYTES, 0))).encode() + content.read())
    return {key: ends.hexdigest()[:16], f"{key}/whole": digest_of([_whole_digest(file, cache_dir) for file in files])}


def _whole_digest(file: Path, cache_dir: Path) -> str:
    status = file.stat()
    state = file.name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    memory = cache_dir / "file_digests" / f"{digest_of(state)}.v1"
    is_large = status.st_size > REMEMBERED_BYTES
    if is_large:
        eviction.mark_used(memory)
        with suppress(OSError):
            return memory.read_text()
    with file.open("rb") as content:
        digest = hashlib.file_digest(content, xxhash.xxh3_128).hexdigest()
    if is_large:
        write_to_cache(cache_dir, memory, digest.encode())
    return digest


def _weights_digest(backbone: "Backbone") -> str:
    """Of what training leaves alone, whatever a library calls it. A transformer's unused pooler may be random."""
    import torch

    state = {name: value for name, value in backbone.state_dict().items() if torch.is_tensor(value)}
    tuned = {state[name].data_ptr() for name in backbone.tuned_names() & state.keys()}
    frozen = (tensor for name, tensor in state.items() if tensor.data_ptr() not in tuned and "pooler." not in name)
    return digest_of(sorted(set(map(_tensor_digest, frozen))))


def _tensor_digest(tensor: "Tensor") -> str:
    import torch

    values = tensor.detach().cpu().to_dense().flatten().clone(memory_format=torch.contiguous_format)
    return xxhash.xxh3_128_hexdigest(values.view(torch.uint8).numpy().data)


def _texts(value: object, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str | os.PathLike):
        yield key, str(value)
    elif isinstance(value, Mapping | list):
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _texts(item, f"{key}.{name}" if key else str(name))


# The user's code


def _source_digests(config: object) -> Digests:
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
            return _tensor_digest(value)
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
