"""From a user's table or folder tree to a checked dataset."""

import logging
import os
import re
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from czsl.data.checks import Finding, not_tolerated, report, split_findings, warn_of_one_sided_splits
from czsl.data.dataset import UNSPLIT, Dataset, Samples
from czsl.data.inspection import Inspection, inspect_images, memory_file
from czsl.data.layout import Record, has_layout, write_layout
from czsl.data.settings import DatasetSettings
from czsl.data.staging import locked, staged
from czsl.data.vocabulary import SPLITS, Vocabulary
from czsl.errors import CzslError
from czsl.files import refuse_inside
from czsl.preparation.config import PrepareSettings
from czsl.preparation.destination import require_outside, require_room
from czsl.preparation.entries import (
    Entry,
    commonest_spellings,
    find_conflicts,
    warn_of_lookalikes,
    without_repeats,
)
from czsl.preparation.folder_trees import read_folder_tree
from czsl.preparation.kept_split import KeptSplit
from czsl.preparation.splits import HELD_OUT, cut_from_training, make_split
from czsl.preparation.tables import read_table

log = logging.getLogger(__name__)

_REMAKE = "To have a new split made, add split.remake=true."
_UNPORTABLE = re.compile(r'[<>:"/\\|?*\x00-\x1f\ud800-\udfff]|^\.|\.$')
_LONGEST_NAME = 200  # bytes; file systems allow 255


def prepare_custom_dataset(source: Path, settings: PrepareSettings) -> Dataset:
    """Writes `dataset.root`. The dataset returned points at the source's images."""
    root = settings.dataset.root
    refuse_inside(root, cache_dir=settings.cache_dir)
    require_room(root, settings.overwrite)
    earlier = settings.keep_split
    kept = KeptSplit(earlier, settings.cache_dir, settings.dataset.skip_bad_images) if earlier else None
    listed = without_repeats(_read_source(source, settings))
    warn_of_lookalikes(listed)
    inspection = inspect_images((entry.file for entry in listed), memory_file(settings.cache_dir, source))
    entries = _usable(source, listed, inspection, settings.dataset)

    provenance: dict[str, object] = {"source": _name(source)}
    skipped = Counter(e.split or UNSPLIT for e in listed) - Counter(e.split or UNSPLIT for e in entries)
    provenance["skipped_images"] = skipped.total()
    if skipped:
        provenance["skipped_by_split"] = dict(skipped)
    given = {entry.split for entry in listed}
    lacking = [split for split in HELD_OUT if split not in given] if given & {None, "train"} else []
    if lacking or kept:
        splits = _splits(entries, [inspection.digests[entry.file] for entry in entries], lacking, kept, settings)
        entries = [replace(entry, split=split) for entry, split in zip(entries, splits, strict=True)]
        provenance["split"] = {"seed": settings.seed, **settings.split.model_dump(exclude={"remake"})}
    if kept:
        provenance |= {"kept_split": _name(kept.root), "kept_fingerprint": kept.fingerprint}
    dataset = _as_dataset(source, entries)
    if problems := _split_problems(dataset, inspection, settings.dataset):
        advice = "To have a new split made, remove keep_split= and add split.remake=true." if kept else _REMAKE
        raise CzslError(f"{report(str(source), problems, settings.dataset.tolerate)}\n{advice}")
    warn_of_one_sided_splits(dataset)

    with locked(root):
        require_room(root, settings.overwrite)  # again: another process may have filled it meanwhile
        require_outside(root, [source, *(entry.file for entry in listed)])
        write_dataset(root, entries, inspection.digests, settings.link, **provenance, spellings=dataset.spellings)
    return replace(dataset, root=root, skipped_images=dict(skipped))


def _name(path: Path) -> str:
    return os.fsencode(path.name).decode(errors="replace")


def _splits(
    entries: Sequence[Entry],
    contents: Sequence[bytes],
    lacking: Sequence[str],
    kept: KeptSplit | None,
    settings: PrepareSettings,
) -> list[str]:
    """Fills the splits that the source lacks from its training images, which are all of them if it has no split."""
    if kept:
        return kept.extend(entries, contents, lacking, settings.split, settings.seed)
    if entries[0].split is None:
        log.info(f"Making a compositional split with seed={settings.seed}.")
    else:
        cut_names = "The val and test splits were" if len(lacking) > 1 else f"The split {lacking[0]} was"
        log.info(f"{cut_names} cut from train, with seed={settings.seed}, as the source has none.")
    if len(lacking) == len(HELD_OUT):
        return make_split([entry.pair for entry in entries], contents, settings.split, settings.seed)
    training = [(e.pair, content) for e, content in zip(entries, contents, strict=True) if e.split == "train"]
    other_pairs = {entry.pair for entry in entries if entry.split != "train"}
    cut = iter(cut_from_training(training, lacking[0], other_pairs, settings.split, settings.seed))
    return [next(cut) if entry.split == "train" else str(entry.split) for entry in entries]


def _read_source(source: Path, settings: PrepareSettings) -> list[Entry]:
    if source.is_file():
        return read_table(source, settings.table, ignore_split=settings.split.remake)
    if not source.is_dir():
        raise CzslError(f"There is no table or folder at {source}. Check source=.")
    if has_layout(source):
        raise CzslError(f"{source} is a dataset already. Train on it with dataset.root={source}, or give a table.")
    if settings.dataset.root.resolve().is_relative_to(source.resolve()):
        raise CzslError(f"dataset.root lies inside the source {source}. Choose a dataset.root outside it.")
    return read_folder_tree(source, ignore_split=settings.split.remake)


def _usable(source: Path, entries: Sequence[Entry], inspection: Inspection, settings: DatasetSettings) -> list[Entry]:
    bad, digests = inspection.bad, inspection.digests
    conflicts = find_conflicts(entries, digests)
    unreadable = [f"{entry} ({bad[entry.file]})" for entry in entries if entry.file in bad]
    fix = "Restore them." if source.is_dir() else "Paths are relative to the table, or to table.image_dir=DIR."
    findings = [
        Finding("Missing or unreadable images", unreadable, fix),
        Finding("Images with two labels", list(conflicts.values()), "Keep one label for each."),
    ]
    findings = [finding for finding in findings if finding.items]
    usable = [entry for entry in entries if entry.file not in bad and digests[entry.file] not in conflicts]
    if findings and not (settings.skip_bad_images and usable):
        # The flaws of a given split are told now too, so that one round of mending is enough.
        is_whole = {entry.split for entry in entries} == set(SPLITS)
        others = _split_problems(_as_dataset(source, entries), inspection, settings) if is_whole else []
        advice = "To go on without the bad images, add dataset.skip_bad_images=true." if usable else "No image is left."
        lines = [report(str(source), [*findings, *others], settings.tolerate), advice, *([_REMAKE] if others else [])]
        raise CzslError("\n".join(lines))
    for finding in findings:
        log.warning(f"Skipped: {finding}")
    return usable


def _split_problems(dataset: Dataset, inspection: Inspection, settings: DatasetSettings) -> list[Finding]:
    return not_tolerated(split_findings(dataset, dataset, inspection), settings.tolerate)


def _as_dataset(source: Path, entries: Sequence[Entry]) -> Dataset:
    members = {split: [entry for entry in entries if entry.split == split] for split in SPLITS}
    vocabulary = Vocabulary.from_names({split: {entry.pair for entry in members[split]} for split in SPLITS})
    attributes = {name: index for index, name in enumerate(vocabulary.attributes)}
    objects = {name: index for index, name in enumerate(vocabulary.objects)}
    splits = {
        split: Samples(
            names=[str(entry) for entry in own],  # so that a finding names the row
            files=[entry.file for entry in own],
            pairs=np.array([(attributes[e.attribute], objects[e.obj]) for e in own], dtype=np.int64).reshape(-1, 2),
        )
        for split, own in members.items()
    }
    return Dataset(source, vocabulary, splits, spellings=commonest_spellings(entries))


def write_dataset(
    root: Path, entries: Sequence[Entry], digests: Mapping[str, bytes], link: bool, **provenance: Any
) -> None:
    """Replaces `root` once the dataset is whole. Call it under `locked(root)`."""
    names = image_names(entries)
    records: list[Record] = []
    try:
        with staged(root) as folder:
            images = os.path.join(folder, "images")
            for pair_folder in {os.path.dirname(name) for name in names}:
                os.makedirs(os.path.join(images, pair_folder), exist_ok=True)
            progress = tqdm(entries, "Writing images", leave=False, unit="image", delay=1, disable=None)
            for entry, name in zip(progress, names, strict=True):
                (os.symlink if link else shutil.copyfile)(entry.file, os.path.join(images, name))
                labels = {"attr": entry.attribute, "obj": entry.obj, "set": str(entry.split)}
                records.append({"image": name, **labels, "czsl_digest": digests[entry.file].hex()})
            write_layout(folder, records, **provenance)
    except OSError as error:
        raise CzslError(
            f"Cannot write the dataset {root}: {error.strerror or error}. Nothing was changed. "
            "Free some space, or choose another dataset.root."
        ) from error


def image_names(entries: Sequence[Entry]) -> list[str]:
    """`attr_obj/file.jpg` for each, numbered where names would clash, even on a disk that ignores case."""
    names = []
    uses: Counter[str] = Counter()
    for entry in entries:
        stem, suffix = os.path.splitext(os.path.basename(entry.file))
        stem = f"{_portable(f'{entry.attribute}_{entry.obj}')}/{_portable(stem)}"
        suffix = f".{_portable(suffix[1:10])}" if suffix[1:] else ""
        name = plain = stem + suffix
        while uses[name.casefold()]:
            uses[plain.casefold()] += 1
            name = f"{stem}_{uses[plain.casefold()]}{suffix}"
        uses[name.casefold()] = 1
        names.append(name)
    return names


def _portable(name: str) -> str:
    return _UNPORTABLE.sub("-", name).encode()[:_LONGEST_NAME].decode(errors="ignore")
