"""A dataset in memory: its vocabulary, the labelled image files of each split, and their counts."""

import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from czsl.config.schema import DatasetSettings
from czsl.data.digests import content_digests
from czsl.data.vocabulary import SPLITS, Vocabulary

UNSPLIT = "unsplit"  # in `skipped_images`: those left out before a split was made

log = logging.getLogger(__name__)

_CGQA_RELEASES = {
    (413, 674): "This is the current C-GQA (413 x 674), as in ADE's paper and RAPR's released files.",
    (453, 870): "This looks like the C-GQA release that was replaced in 2021 (453 x 870). "
    "Its results cannot be compared with those on the current one (413 x 674).",
}


@dataclass(frozen=True, eq=False)
class Samples:
    """The labelled images of one split. With several kinds of attribute, an image is here once for each label."""

    names: list[str]  # as the metadata spells them, so the same wherever the dataset lies
    files: list[str]  # where each image is on this machine
    pairs: np.ndarray  # int64 [N, 2] of (attribute, object) indices

    def __len__(self) -> int:
        return len(self.names)

    def counts(self, shape: tuple[int, int]) -> np.ndarray:
        """[A, O]: each pair's number of images, in a vocabulary of that `shape`."""
        counts = np.zeros(shape, np.int64)
        np.add.at(counts, tuple(self.pairs.T), 1)
        return counts

    def select(self, rows: np.ndarray) -> "Samples":
        """The samples at `rows`, in that order."""
        return Samples([self.names[row] for row in rows], [self.files[row] for row in rows], self.pairs[rows])


@dataclass(frozen=True, eq=False)
class Dataset:
    """A vocabulary, and the `Samples` of train, val and test. `open_dataset` gives a checked one."""

    root: Path
    vocabulary: Vocabulary
    splits: Mapping[str, Samples]
    skipped_images: Mapping[str, int] = field(default_factory=dict)  # split or UNSPLIT -> bad images left out
    # "attribute" and "object" -> stored name -> as the user spelt it. Empty unless `prepare` recorded them.
    spellings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    training_images_left_out: Mapping[str, int] = field(default_factory=dict)  # by split: see `TrainingRecord`
    feature_digests: Mapping[str, bytes] = field(default_factory=dict)  # by image file, where features stand for them

    def fingerprint(self) -> str:
        """Identifies the split: names, pairs, and which image has which label in which split."""
        samples = [(self.splits[split].names, self.splits[split].pairs.tolist()) for split in SPLITS]
        return hashlib.sha256(json.dumps([self.vocabulary.to_dict(), samples]).encode()).hexdigest()[:16]

    def digests_of(self, files: Sequence[str]) -> list[bytes]:
        """Of the content of some of its image files, or of the features that stand for them."""
        return [self.feature_digests[file] for file in files] if self.feature_digests else content_digests(files)

    def of_kind(self, kind: str) -> "Dataset":
        """With only the labels of one kind of attribute. The vocabulary stays whole."""
        is_of = self.vocabulary.is_of
        splits = {split: own.select(np.flatnonzero(is_of(kind, own.pairs))) for split, own in self.splits.items()}
        return replace(self, splits=splits)

    def names_by_file(self) -> dict[str, str]:
        """The name of each image of every split."""
        return {file: name for own in self.splits.values() for file, name in zip(own.files, own.names, strict=True)}

    def test_labels(self) -> dict[str, np.ndarray]:
        """The arrays of test_predictions.npz that describe the dataset."""
        train_images = self.splits["train"].counts(self.vocabulary.shape)
        test = self.splits["test"]
        arrays = {"images": np.array(test.names), "true": test.pairs, "train_images": train_images}
        for kind, names in ("attribute", self.vocabulary.attributes), ("object", self.vocabulary.objects):
            spellings = self.spellings.get(kind, {})
            arrays[f"{kind}s"] = np.array(names)
            arrays[f"{kind}_spellings"] = np.array([spellings.get(name, name) for name in names])
        if self.vocabulary.kinds:
            arrays["attribute_kinds"] = np.array(list(map(self.vocabulary.kind_of, self.vocabulary.attributes)))
        return arrays


def count(dataset: Dataset) -> dict[str, int]:
    """The numbers of attributes, objects, pairs and images."""
    vocabulary = dataset.vocabulary
    return {
        "attributes": len(vocabulary.attributes),
        "objects": len(vocabulary.objects),
        "seen_pairs": len(vocabulary.pairs["train"]),
        **{f"{s}_unseen_pairs": int((vocabulary.grid(s) & ~vocabulary.seen).sum()) for s in ("val", "test")},
        **{f"{s}_images": len(set(own.names) if vocabulary.kinds else own) for s, own in dataset.splits.items()},
    }


def compare_with_published(dataset: Dataset, settings: DatasetSettings) -> None:
    """Warns where a benchmark's counts differ from the published ones."""
    if settings.name == "cgqa" and dataset.vocabulary.shape in _CGQA_RELEASES:
        log.info(_CGQA_RELEASES[dataset.vocabulary.shape])
    found = count(dataset)
    differences = [
        f"{found[key]:,} {key.replace('_', ' ')} (published: {value:,})"
        for key, value in _published(settings).items()
        if found[key] != value
    ]
    if differences:
        log.warning(f"This copy of {settings.name} has {', '.join(differences)}. Results may not be comparable.")


def statistics_table(dataset: Dataset, settings: DatasetSettings) -> str:
    """The counts as a table, with the published ones beside them."""
    published = _published(settings)
    lines = [f"{'':<18}{'found':>10}{'published' if published else '':>11}"]
    for key, value in count(dataset).items():
        beside = f"{published[key]:,}" if key in published else ""
        lines.append(f"{key.replace('_', ' '):<18}{value:>10,}{beside:>11}")
    return "\n".join(line.rstrip() for line in lines)


def _published(settings: DatasetSettings) -> dict[str, int]:
    return settings.published.model_dump(exclude_none=True) if settings.published else {}
