"""The field's folder layout: reading it as other codebases left it, and writing it so that they can read ours.

ROOT/metadata_compositional-split-natural.t7                  each image's name, attribute, object and split
ROOT/compositional-split-natural/{train,val,test}_pairs.txt   each split's pairs
ROOT/images/
ROOT/czsl.json                                                the manifest, if czsl wrote the dataset
"""

import json
import logging
import os
import posixpath
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from czsl.config.schema import DatasetSettings
from czsl.data.dataset import UNSPLIT, Dataset, Samples
from czsl.data.limits import check_rows, check_vocabulary
from czsl.data.pair_files import Pair, read_pairs
from czsl.data.text import SPLIT_SPELLINGS, as_label
from czsl.data.vocabulary import SPLITS, Vocabulary
from czsl.utils.errors import CzslError, brief, first_few
from czsl.utils.files import atomic_write, refuse_inside, write_json, write_text

log = logging.getLogger(__name__)

METADATA = "metadata_compositional-split-natural.t7"
PAIR_FILES = {split: f"compositional-split-natural/{split}_pairs.txt" for split in SPLITS}
IMAGE_FOLDERS = ("images", "release_dataset/images", "_images", "ut-zap50k-images")
MANIFEST = "czsl.json"  # only in datasets that czsl wrote
FORMAT_VERSION = 2  # of the manifest. Only a dataset with kinds of attribute needs more than version 1.

# A row of the metadata: image, attr, obj and set; for UT-Zappos _image; for a user's own images czsl_digest.
Record = dict[str, str]
_REQUIRED = ("image", "attr", "obj", "set")


_SCALAR_CODES = "?SU" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]


@dataclass(frozen=True)
class Manifest:
    """What `czsl prepare` recorded of a dataset, in czsl.json."""

    skipped_images: dict[str, int] = field(default_factory=dict)  # the source's bad images, by split
    spellings: dict[str, dict[str, str]] = field(default_factory=dict)  # as in `Dataset`
    kept_fingerprint: str | None = None  # of the dataset whose split this one extends
    split: dict[str, Any] = field(default_factory=dict)  # the seed and the shares, if `prepare` made the split
    # Digest in hex -> split, attribute and object, of images that only earlier versions of the dataset had.
    former_images: dict[str, tuple[str, str, str]] = field(default_factory=dict)
    kinds: dict[str, list[str]] = field(default_factory=dict)  # as in `Vocabulary`


def read_layout(settings: DatasetSettings) -> Dataset:
    """Reads the metadata and the pair files, and no image."""
    root = find_root(settings)
    _require_layout(root, settings)
    manifest = read_manifest(root)
    if root != settings.root:
        log.info(f"Reading {settings.name} from {root}.")
    records = read_metadata(root / METADATA)
    attributes = _spellings(record["attr"] for record in records)
    objects = _spellings(record["obj"] for record in records)
    check_vocabulary(len(attributes), len(objects), root / METADATA)

    if has_pair_files(root):
        listed = {
            split: read_pairs(root / file, attributes.keys(), objects.keys()) for split, file in PAIR_FILES.items()
        }
    else:
        log.info(f"{root} has no pair files, so the pair lists were derived from the metadata.")
        listed = _derived_pairs(records)
    pairs = {
        split: [(attributes.setdefault(as_label(a), a), objects.setdefault(as_label(o), o)) for a, o in listed[split]]
        for split in SPLITS
    }
    vocabulary = replace(Vocabulary.from_names(pairs), kinds=manifest.kinds)
    if manifest.kinds and sorted(chain(*manifest.kinds.values())) != list(vocabulary.attributes):
        raise CzslError(f"The kinds in {root / MANIFEST} do not list each attribute once. Prepare the dataset again.")
    check_vocabulary(*vocabulary.shape, root)
    samples = _collect_samples(root, records, vocabulary)
    return Dataset(root, vocabulary, samples, manifest.skipped_images, manifest.spellings)


def write_layout(root: Path, records: Sequence[Record], **provenance: Any) -> None:
    """Writes all but the images. Each split lists the pairs of its images; labels must hold no space."""
    import torch

    for split, file in PAIR_FILES.items():
        pairs = sorted({(record["attr"], record["obj"]) for record in records if record["set"] == split})
        write_text(root / file, "".join(f"{attribute} {obj}\n" for attribute, obj in pairs))
    write_manifest(root, **provenance)
    with atomic_write(root / METADATA) as metadata:
        torch.save(list(records), metadata)


def has_layout(folder: Path) -> bool:
    """Whether `folder` is the root of a dataset."""
    return os.path.isfile(folder / METADATA)


def has_pair_files(root: Path) -> bool:
    """Whether a dataset has any of the three pair files."""
    return any(os.path.lexists(root / file) for file in PAIR_FILES.values())


def split_files(root: Path) -> list[str]:
    """The files that define the split at `root`. The pair files may be absent, but only all three together."""
    return [METADATA, *PAIR_FILES.values()] if has_pair_files(root) else [METADATA]


def find_root(settings: DatasetSettings) -> Path:
    """`settings.root`, or the benchmark's folder under one of its usual names, inside it or beside it."""
    root = settings.root
    names = settings.folder_names
    beside = [root.with_name(name) for name in names] if root.name in names and not root.exists() else []
    return next(filter(has_layout, [root, *(root / name for name in names), *beside]), root)


def require_dataset(settings: DatasetSettings) -> None:
    """Raises if the dataset's files are missing, and reads none. The demo is generated on first use, so it passes."""
    if settings.name != "demo":
        _require_layout(find_root(settings), settings)


def refuse_inside_datasets(**folders: Path) -> None:
    """Raises if a folder lies inside any dataset, where czsl never writes. Keywords name the config keys."""
    for key, folder in folders.items():
        for root in filter(has_layout, [folder.resolve(), *folder.resolve().parents]):
            refuse_inside(root, **{key: folder})


def read_metadata(path: Path) -> list[Record]:
    """The rows of a metadata file, with every value as text."""
    rows = load_plain(path, fix="Fetch or prepare the dataset again.")
    expected = "It must be a list of dicts with image, attr, obj and set."
    if not isinstance(rows, list | tuple):
        raise CzslError(f"{path} holds a {type(rows).__name__}. {expected}")
    check_rows(len(rows), path)
    for number, row in enumerate(rows, start=1):
        missing = [key for key in _REQUIRED if not isinstance(row, dict) or key not in row]
        if missing:
            raise CzslError(f"{path}, row {number} has no {first_few(missing)}. {expected}")
    return [{key: _as_text(row[key]) for key in (*_REQUIRED, "_image", "czsl_digest") if key in row} for row in rows]


def read_manifest(root: Path) -> Manifest:
    """The dataset's manifest. An empty one if another program wrote the dataset."""
    path = root / MANIFEST
    if not path.exists():
        return Manifest()
    try:
        content = json.loads(path.read_bytes())
        if (version := int(content["format_version"])) > FORMAT_VERSION:
            raise CzslError(
                f"{root} has dataset format {version}; this czsl reads up to {FORMAT_VERSION}. Upgrade czsl."
            )
        counts = content.get("skipped_by_split") or {UNSPLIT: content.get("skipped_images", 0)}
        spellings = content.get("spellings", {})
        return Manifest(
            {split: int(count) for split, count in counts.items() if count},
            {kind: {name: str(spelt) for name, spelt in names.items()} for kind, names in spellings.items()},
            content.get("kept_fingerprint"),
            dict(content.get("split", {})),
            {digest: (split, a, o) for digest, (split, a, o) in content.get("former_images", {}).items()},
            {kind: list(map(str, names)) for kind, names in content.get("kinds", {}).items()},
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise CzslError(f"{path} is damaged. Delete it, or prepare the dataset again.") from error


def write_manifest(root: Path, **provenance: Any) -> None:
    """Writes `provenance` to czsl.json, with the format's version."""
    write_json(root / MANIFEST, {"format_version": FORMAT_VERSION if "kinds" in provenance else 1, **provenance})


def load_plain(path: Path, fix: str = "Fetch the file again.", mmap: bool = False) -> Any:
    """Reads a file of `torch.save` without running code: containers, strings, numbers (NumPy's too) and tensors."""
    import torch

    scalar = np.float64(0).__reduce__()[0]
    allowed: list[Any] = [(scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    allowed += [np.dtype, *{type(np.dtype(code)) for code in _SCALAR_CODES}]
    try:
        with torch.serialization.safe_globals(allowed):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    except Exception as error:  # a damaged pickle raises nearly anything
        # torch's own advice for a refused pickle is to load it unsafely, so that is not repeated.
        cause = "it is not plain lists, dicts and strings" if "weights_only" in str(error) else brief(error)
        raise CzslError(f"Cannot read {path}: {cause}. {fix}") from error


class ImageLocator:
    """Finds an image below any of `tops`, as arranged or as the MIT-States and UT-Zappos archives have it."""

    def __init__(self, tops: Sequence[Path]) -> None:
        # Asking once per folder, not per image, keeps start-up fast on a network disk.
        self.is_folder = cache(os.path.isdir)
        self.tops = [str(top) for top in tops if top.is_dir()] or [str(tops[0])]

    def find(self, record: Record) -> str:
        """Where the image is, or else where it should be."""
        folder, name = posixpath.split(record["image"].replace("\\", "/"))
        spellings = [(folder, name), (folder.replace("_", " ", 1), name)]
        if "_image" in record:
            spellings.append(posixpath.split(record["_image"]))
        places = [(os.path.join(top, middle), file) for top in self.tops for middle, file in dict.fromkeys(spellings)]
        files = [os.path.join(folder, file) for folder, file in places if self.is_folder(folder)]
        if len(files) > 1:
            files = list(filter(os.path.exists, files))
        return files[0] if files else os.path.join(*places[0])


def _require_layout(root: Path, settings: DatasetSettings) -> None:
    if missing := [name for name in split_files(root) if not os.path.isfile(root / name)]:
        problem = f"The dataset in {root} lacks {first_few(missing)}"
        if not has_pair_files(root):
            problem = f"There is no dataset in {root}"
        arguments = f"dataset={settings.name}" if settings.published else "source=TABLE_OR_FOLDER dataset.root=OUT"
        raise CzslError(
            f"{problem}. Point dataset.root at a folder that holds {METADATA}, "
            f"or make one with: czsl prepare {arguments}"
        )


def _as_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _derived_pairs(records: Sequence[Record]) -> dict[str, list[Pair]]:
    """The pairs of each split's images. In the field's files, the attribute `NA` marks an image without one."""
    pairs: dict[str, list[Pair]] = {split: [] for split in SPLITS}
    for split, attribute, obj in {(as_label(record["set"]), record["attr"], record["obj"]) for record in records}:
        if split != "na" and attribute != "NA":
            # An unknown set is listed too, so that its row is refused later and not skipped.
            pairs[SPLIT_SPELLINGS.get(split, "train")].append((attribute, obj))
    return pairs


def _spellings(names: Iterable[str]) -> dict[str, str]:
    """Label -> its commonest spelling, so that a benchmark keeps its own and `Red` joins `red`."""
    return {as_label(name): name.strip() for name, _ in reversed(Counter(names).most_common())}


def _collect_samples(root: Path, records: Sequence[Record], vocabulary: Vocabulary) -> Mapping[str, Samples]:
    indices: dict[Pair, tuple[int, int]] = {
        (as_label(vocabulary.attributes[a]), as_label(vocabulary.objects[o])): (a, o)
        for split in SPLITS
        for a, o in vocabulary.pairs[split].tolist()
    }
    kept: dict[str, list[tuple[Record, tuple[int, int]]]] = {split: [] for split in SPLITS}
    without_split = unlisted = 0
    for number, record in enumerate(records, start=1):
        split = as_label(record["set"])
        pair = indices.get((as_label(record["attr"]), as_label(record["obj"])))
        if split == "na":
            without_split += 1
        elif pair is None:
            unlisted += 1
        elif split in SPLIT_SPELLINGS:
            kept[SPLIT_SPELLINGS[split]].append((record, pair))
        else:
            raise CzslError(f"{root / METADATA}, row {number}: set is '{record['set']}'. Use train, val, test or NA.")
    if without_split or unlisted:
        log.info(
            f"Skipped {without_split + unlisted:,} of {len(records):,} metadata rows: "
            f"{without_split:,} whose set is NA and {unlisted:,} whose pair is in no pair file."
        )
    locator = ImageLocator([root / folder for folder in IMAGE_FOLDERS])
    return {
        split: Samples(
            names=[record["image"] for record, _ in rows],
            files=[locator.find(record) for record, _ in rows],
            pairs=np.array([pair for _, pair in rows], dtype=np.int64).reshape(-1, 2),
        )
        for split, rows in kept.items()
    }
