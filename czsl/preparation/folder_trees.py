"""Labels from folder names: `attr_obj/`, `attr obj/` or `attr/obj/`, perhaps with a level of splits."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from czsl.data.images import find_images
from czsl.data.limits import check_rows, check_vocabulary
from czsl.data.text import SPLIT_SPELLINGS, as_label, splits_hinted
from czsl.preparation.entries import Entry
from czsl.utils.errors import CzslError, first_few

log = logging.getLogger(__name__)

Folder = tuple[str, ...]  # the names on the way down from the source

_FORMS = "Put each image in attribute_object/, 'attribute object/' or attribute/object/, or give a table as source."


def read_folder_tree(source: Path, ignore_split: bool = False) -> list[Entry]:
    """An entry for each image below `source`. Either every entry has a split, or none has."""
    files: dict[Folder, list[str]] = defaultdict(list)
    for number, file in enumerate(find_images(source), start=1):
        check_rows(number, source)
        files[file.parts[len(source.parts) : -1]].append(str(file))
    if not files:
        raise CzslError(f"There are no images in {source}. {_FORMS}")
    if () in files:
        raise CzslError(f"These images lie in no labelled folder: {first_few(files[()])}. {_FORMS}")

    start = int(all(len(folder) > 1 and folder[0].lower() == "images" for folder in files))
    level = _split_level(files, start)
    _refuse_wrapper(source, files, start, level)
    splits = {} if level is None or ignore_split else _splits(source, files, level)
    labels = {folder: tuple(folder[at] for at in range(start, len(folder)) if at != level) for folder in files}
    _require_one_form(source, labels)
    pairs = _pairs(source, set(labels.values()))
    check_vocabulary(
        len({as_label(a) for a, _ in pairs.values()}), len({as_label(o) for _, o in pairs.values()}), source
    )
    example = next(iter(files))
    attribute, obj = map(as_label, pairs[labels[example]])
    log.info(f"Reading {source}: the folder '{'/'.join(example)}' is attribute '{attribute}' and object '{obj}'.")

    entries = []
    for folder, names in files.items():
        entries += [Entry.of(name, *pairs[labels[folder]], splits.get(folder)) for name in names]
    return entries


def _split_level(folders: Collection[Folder], start: int) -> int | None:
    """The depth at which folders name splits. It takes two of them, as `train` alone may be an object."""
    for level in range(start, max(map(len, folders))):
        names = {as_label(folder[level]) for folder in folders if len(folder) > level}
        if len(splits_hinted(names)) > 1 or (level == start and names <= SPLIT_SPELLINGS.keys()):
            return level
    return None


def _splits(source: Path, folders: Collection[Folder], level: int) -> dict[Folder, str]:
    names = {folder: as_label(folder[level]) if len(folder) > level else "" for folder in folders}
    if odd := sorted({f"'{'/'.join(f[: level + 1])}'" for f, name in names.items() if name not in SPLIT_SPELLINGS}):
        raise CzslError(
            f"{source} is divided into splits, but these folders are not train, val or test: {first_few(odd)}. "
            "Rename or move them, or add split.remake=true. If the names are labels, give a table as source."
        )
    return {folder: SPLIT_SPELLINGS[name] for folder, name in names.items()}


def _refuse_wrapper(source: Path, folders: Collection[Folder], start: int, split_level: int | None) -> None:
    """A folder around all the others would become the only attribute."""
    shared = Path(os.path.commonpath([Path(*folder[:-1]) for folder in folders])).parts[:split_level]
    if len(folders) > 1 and len(shared) > start:
        wrapper = source.joinpath(*shared)
        raise CzslError(
            f"All the images lie in {wrapper}. If its name is not a label, give source={wrapper}. "
            "If it is, add images of other labels."
        )


def _require_one_form(source: Path, labels: dict[Folder, Folder]) -> None:
    by_depth = {len(names): "/".join(folder) for folder, names in labels.items()}
    for depth, folder in by_depth.items():
        if depth not in (1, 2):
            raise CzslError(f"Cannot tell the labels of the images in {source / folder}. {_FORMS}")
    if len(by_depth) > 1:
        raise CzslError(f"{source} has images at two depths, as in '{by_depth[1]}' and '{by_depth[2]}'. {_FORMS}")


def _pairs(source: Path, folders: Collection[Folder]) -> dict[Folder, tuple[str, str]]:
    names = [folder[0].strip() for folder in folders if len(folder) == 1]
    # In `navy_blue shoes`, the other folders tell which sign divides: the one that each has once.
    dividers = [sign for sign in (r"\s*_+\s*", r"\s+") if all(len(re.split(sign, name)) == 2 for name in names)]
    divider = dividers[0] if len(dividers) == 1 else r"[\s_]+"
    pairs, unclear = {}, []
    for folder in sorted(folders):
        if re.search("[\ud800-\udfff]", name := "/".join(folder)):
            raise CzslError(f"The name of the folder {name!a} in {source} is not UTF-8. Rename it.")
        words = folder if len(folder) == 2 else re.split(divider, folder[0].strip())
        if len(words) == 2 and all(map(as_label, words)):
            pairs[folder] = (words[0], words[1])
        else:
            unclear.append(f"'{name}'")
    if unclear:
        raise CzslError(
            f"Cannot tell the attribute from the object in these folders of {source}: {first_few(unclear)}. "
            "Nest them (navy_blue/casual_shoes/), or give a table as source."
        )
    return pairs
