"""Classes that a run names and czsl does not own, and whether to import them."""

import logging
import sys
from collections.abc import Iterator
from enum import Enum
from importlib.machinery import PathFinder
from pathlib import Path

from czsl.cache.source_digests import KNOWN_PACKAGES, is_installed
from czsl.config.composition import class_of, is_given, targets_in
from czsl.config.schema import RunSettings
from czsl.utils.errors import CzslError

log = logging.getLogger(__name__)


def allow_imports(settings: RunSettings, folder: Path) -> None:
    """For the settings of a stored run. Code in its `folder`, or in its sweep's, came with it and needs trust."""
    folder = folder.resolve()
    folder = folder.parent if (folder.parent / "multirun.yaml").exists() else folder
    for target in dict.fromkeys(targets_in(settings.to_dict())):
        module = target.rpartition(".")[0]
        if is_given(target) or module == "__main__" or module.partition(".")[0] in KNOWN_PACKAGES:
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
    if is_installed(file):  # this Python may lie below the folder
        return False
    return any(parent.resolve().is_relative_to(folder) for parent in (file, *file.parents))  # links lead in and out
