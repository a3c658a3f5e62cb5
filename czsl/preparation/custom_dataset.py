"""From a user's table or folder tree to a checked dataset."""

import logging
import os
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from czsl.config.schema import DatasetSettings
from czsl.data.checks import Finding, not_tolerated, report, split_findings, warn_of_one_sided_splits
from czsl.data.dataset import UNSPLIT, Dataset, Samples
from czsl.data.digests import Inspection, inspect_images, memory_file
from czsl.data.layout import Record, has_layout, read_manifest, write_layout
from czsl.data.pair_files import Pair
from czsl.data.text import as_label
from czsl.data.vocabulary import SPLITS, Vocabulary
from czsl.preparation.config import PrepareSettings, SplitSettings, refuse_keys
from czsl.preparation.destination import require_outside, require_room
from czsl.preparation.duplicates import Link, find_near_duplicates, linked_groups
from czsl.preparation.entries import (
    Entry,
    by_kind,
    check_labels,
    commonest_spellings,
    find_conflicts,
    with_kinds_apart,
    without_repeats,
)
from czsl.preparation.folder_trees import read_folder_tree
from czsl.preparation.kept_split import KeptSplit
from czsl.preparation.kind_splits import split_photos
from czsl.preparation.splits import HELD_OUT, cut_from_training, make_split
from czsl.preparation.tables import find_tables, read_table, read_tables
from czsl.utils.errors import CzslError, first_few
from czsl.utils.files import locked, refuse_inside, staged

log = logging.getLogger(__name__)

_MOST_COPIES = 0.01  # of val or test in a given split. Fewer cannot move its accuracy by more than one point.
_REMAKE = "To have a new split made, add split.remake=true."
_UNPORTABLE = re.compile(r'[<>:"/\\|?*\x00-\x1f\ud800-\udfff]|^\.|\.$')
_LONGEST_NAME = 200  # bytes; file systems allow 255


def prepare_custom_dataset(source: Path, settings: PrepareSettings) -> Dataset:
    """Reads a table or a folder tree, checks it, makes the splits that it lacks, and writes `dataset.root`.

    The dataset returned points at the source's images.
    """
    root = settings.dataset.root
    refuse_inside(root, cache_dir=settings.cache_dir)
    require_room(root, settings.overwrite)
    kept = _kept_split(settings.keep_split, settings) if settings.keep_split else None
    listed = without_repeats(with_kinds_apart(_read_source(source, settings)))
    for of_kind in by_kind(listed).values():
        check_labels(of_kind, source)
    if unused := [kind for kind in settings.table.columns.kinds if as_label(kind) not in by_kind(listed)]:
        raise CzslError(f"{source} has no label in the column {unused[0]}. Take it out of table.columns.attribute.")
    given = {entry.split for entry in listed}
    lacking = [split for split in HELD_OUT if split not in given] if given & {None, "train"} else []
    if not lacking:
        keys = ["seed", "split.unseen_pairs", "split.seen_images"]
        refuse_keys(settings, keys, f"{source} gives the split. {_REMAKE}")
    replaced = None
    if has_layout(root) and not (kept or settings.split.remake):
        replaced = _kept_split(root, settings)
    earlier = kept or replaced

    inspection = inspect_images((entry.file for entry in listed), memory_file(settings.cache_dir, source))
    copies = _copies(listed, inspection.digests, earlier, settings.cache_dir)
    entries = _usable(source, listed, inspection, copies, settings.dataset)
    digests = [inspection.digests[entry.file] for entry in entries]
    groups = linked_groups([*digests, *(earlier.places if earlier else ())], [*copies, *_views(entries, digests)])
    if replaced and not lacking:
        _warn_of_moved_images(entries, digests, replaced)
    elif replaced and not {groups[digest] for digest in digests}.isdisjoint(map(groups.get, replaced.places)):
        kept = replaced
        settings = _with_recorded_split(settings)

    skipped = Counter(e.split or UNSPLIT for e in listed) - Counter(e.split or UNSPLIT for e in entries)
    provenance: dict[str, object] = {"source": _name(source), "skipped_images": skipped.total()}
    if skipped:
        provenance["skipped_by_split"] = dict(skipped)
    if kept:
        groups = kept.identify(groups)
        provenance |= {"kept_split": _name(kept.root), "kept_fingerprint": kept.fingerprint}
        provenance["former_images"] = kept.former_images(set(digests))
    if lacking or kept:
        splits = _splits(entries, [groups[digest] for digest in digests], lacking, kept, settings)
        entries = [replace(entry, split=split) for entry, split in zip(entries, splits, strict=True)]
        provenance["split"] = {"seed": settings.seed, **settings.split.model_dump(exclude={"remake"})}

    dataset = _as_dataset(source, entries)
    problems = _split_problems(dataset, inspection, settings.dataset)
    if problems := problems + _copy_problems(entries, digests, copies, settings.dataset):
        advice = "To have a new split made, remove keep_split= and add split.remake=true."
        advice = advice if settings.keep_split else _REMAKE
        raise CzslError(f"{report(str(source), problems, settings.dataset.tolerate)}\n{advice}")
    warn_of_one_sided_splits(dataset)
    if dataset.vocabulary.kinds:
        provenance["kinds"] = dataset.vocabulary.kinds

    with locked(root):
        require_room(root, settings.overwrite)  # again: another process may have filled it meanwhile
        require_outside(root, [source, *(entry.file for entry in listed)])
        write_dataset(root, entries, inspection.digests, settings.link, **provenance, spellings=dataset.spellings)
    return replace(dataset, root=root, skipped_images=dict(skipped))


def _kept_split(root: Path, settings: PrepareSettings) -> KeptSplit:
    try:
        return KeptSplit(root, settings.cache_dir, settings.dataset.skip_bad_images)
    except CzslError as error:
        if settings.keep_split:
            raise
        raise CzslError(f"The split of {root} cannot be kept. {error}\n{_REMAKE}") from error


def _with_recorded_split(settings: PrepareSettings) -> PrepareSettings:
    """A replaced dataset goes on with its own seed and shares. Others would promise a split that is not made."""
    root = settings.dataset.root
    recorded = {"seed": 0, **SplitSettings().model_dump(), **read_manifest(root).split}
    shares = {key: recorded[key] for key in ("unseen_pairs", "seen_images")}
    other = [f"split.{key}" for key, share in shares.items() if getattr(settings.split, key) != share]
    other += ["seed"] if settings.seed != recorded["seed"] else []
    reason = f"{root} keeps its split. {_REMAKE} To change only how new images are placed, add keep_split={root}."
    refuse_keys(settings, other, reason)
    return settings.model_copy(update={"seed": recorded["seed"], "split": SplitSettings(**shares)})


def _warn_of_moved_images(entries: Sequence[Entry], digests: Sequence[bytes], replaced: KeptSplit) -> None:
    before = [replaced.places.get(digest, (None,))[0] for digest in digests]
    moved = [
        f"{e} ({was}, now {e.split})" for e, was in zip(entries, before, strict=True) if was not in (None, e.split)
    ]
    if moved:
        log.warning(f"The source's own split moves images of {replaced.root} ({len(moved):,}): {first_few(moved)}.")


def _copies(
    entries: Sequence[Entry], digests: Mapping[str, bytes], earlier: KeptSplit | None, cache_dir: Path
) -> list[Link]:
    images: dict[bytes, tuple[str, dict[str, Pair]]] = {}
    for entry in (entry for entry in entries if entry.file in digests):
        images.setdefault(digests[entry.file], (entry.file, {}))[1][entry.kind] = entry.pair
    if earlier:
        images |= earlier.absent_images(images.keys(), cache_dir)
    return find_near_duplicates(images)


def _views(entries: Sequence[Entry], digests: Sequence[bytes]) -> list[Link]:
    """The images of one row show one product, so they stay together as copies do."""
    neighbours = pairwise(zip(entries, digests, strict=True))
    return [(one, other) for (e, one), (f, other) in neighbours if e.row and (e.table, e.row) == (f.table, f.row)]


def _copy_problems(
    entries: Sequence[Entry], digests: Sequence[bytes], copies: Sequence[Link], settings: DatasetSettings
) -> list[Finding]:
    """Copies in two splits, which only a given or a kept split can have. Most catalogues have a few."""
    groups = linked_groups(digests, copies)
    first: dict[bytes, tuple[Entry, bytes]] = {}
    leaks = defaultdict(list)
    for entry, digest in sorted(zip(entries, digests, strict=True), key=lambda both: SPLITS.index(str(both[0].split))):
        original, original_digest = first.setdefault(groups[digest], (entry, digest))
        if original.split != entry.split and original_digest != digest:  # equal bytes are a finding of their own
            leaks[entry.split].append(f"{original} ({original.split}) = {entry} ({entry.split})")
    items = [leak for own in leaks.values() for leak in own]
    finding = Finding("Copies of a photo in two splits", items, "Keep one of each.", "identical_images")
    sizes = Counter(entry.split for entry in entries)
    is_minor = all(len(own) <= _MOST_COPIES * sizes[split] for split, own in leaks.items())
    return not_tolerated([finding], ["identical_images"] if is_minor else settings.tolerate)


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
    if entries[0].kind:
        return split_photos(entries, contents, lacking, kept, settings.split, settings.seed)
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
    if settings.split.remake:
        refuse_keys(settings, ["table.columns.split"], "split.remake=true ignores the source's split.")
    if source.is_file():
        return read_table(source, settings.table, ignore_split=settings.split.remake)
    if not source.is_dir():
        raise CzslError(f"There is no table or folder at {source}. Check source=.")
    if has_layout(source):
        raise CzslError(f"{source} is a dataset already. Train on it with dataset.root={source}, or give a table.")
    if settings.dataset.root.resolve().is_relative_to(source.resolve()):
        raise CzslError(f"dataset.root lies inside the source {source}. Choose a dataset.root outside it.")
    if tables := find_tables(source):
        return read_tables(tables, settings.table, ignore_split=settings.split.remake)
    refuse_keys(settings, ["table"], f"{source} is labelled by its folders, and not by a table.")
    return read_folder_tree(source, ignore_split=settings.split.remake)


def _usable(
    source: Path, entries: Sequence[Entry], inspection: Inspection, copies: Sequence[Link], settings: DatasetSettings
) -> list[Entry]:
    bad = inspection.bad
    digests = inspection.digests
    conflicts = find_conflicts(entries, digests, [] if "two_labels" in settings.tolerate else copies)
    two_labels = list(dict.fromkeys(conflicts.values()))
    keep_one = "Keep one label for each."
    if any(text.endswith("a copy") for text in two_labels):
        keep_one += " If those taken for copies do differ, add 'dataset.tolerate=[two_labels]'."
    unreadable = [f"{entry} ({bad[entry.file]})" for entry in entries if entry.file in bad]
    fix = "Restore them."
    if entries[0].row is not None:
        fix = "Images are looked for in and below the table's folder, or table.image_dir=DIR. None is downloaded."
    findings = [
        Finding("Missing or unreadable images", unreadable, fix),
        Finding("Images with two labels", two_labels, keep_one),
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
    kinds = {kind: sorted({entry.attribute for entry in own}) for kind, own in by_kind(entries).items() if kind}
    vocabulary = replace(vocabulary, kinds=kinds)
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
                if not (entry.kind and os.path.lexists(os.path.join(images, name))):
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
    """`attr_obj/file.jpg` for each, numbered where names would clash, even on a disk that ignores case.

    A photo with labels of several kinds has one name, after the first.
    """
    names = []
    of_photo: dict[str, str] = {}
    uses: Counter[str] = Counter()
    for entry in entries:
        if entry.kind and entry.file in of_photo:
            names.append(of_photo[entry.file])
            continue
        stem, suffix = os.path.splitext(os.path.basename(entry.file))
        stem = f"{_portable(f'{entry.attribute}_{entry.obj}')}/{_portable(stem)}"
        suffix = f".{_portable(suffix[1:10])}" if suffix[1:] else ""
        name = plain = stem + suffix
        while uses[name.casefold()]:
            uses[plain.casefold()] += 1
            name = f"{stem}_{uses[plain.casefold()]}{suffix}"
        uses[name.casefold()] = 1
        of_photo[entry.file] = name
        names.append(name)
    return names


def _portable(name: str) -> str:
    return _UNPORTABLE.sub("-", name).encode()[:_LONGEST_NAME].decode(errors="ignore")
