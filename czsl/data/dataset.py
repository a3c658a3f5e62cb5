"""A dataset in memory: its vocabulary and the labelled image files of each split."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from czsl.data.vocabulary import SPLITS, Vocabulary

UNSPLIT = "unsplit"  # in `skipped_images`: those left out before a split was made


@dataclass(frozen=True, eq=False)
class Samples:
    names: list[str]  # as the metadata spells them, so the same wherever the dataset lies
    files: list[str]  # where each image is on this machine
    pairs: np.ndarray  # int64 [N, 2] of (attribute, object) indices

    def __len__(self) -> int:
        return len(self.names)

    def select(self, rows: np.ndarray) -> "Samples":
        return Samples([self.names[row] for row in rows], [self.files[row] for row in rows], self.pairs[rows])


@dataclass(frozen=True, eq=False)
class Dataset:
    root: Path
    vocabulary: Vocabulary
    splits: Mapping[str, Samples]
    skipped_images: Mapping[str, int] = field(default_factory=dict)  # split or UNSPLIT -> bad images left out
    # "attribute" and "object" -> stored name -> as the user spelt it. Empty unless `prepare` recorded them.
    spellings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    training_images_left_out: Mapping[str, int] = field(default_factory=dict)  # by split: see `TrainingRecord`

    def fingerprint(self) -> str:
        """Identifies the split: names, pairs, and which image has which label in which split."""
        samples = [(self.splits[split].names, self.splits[split].pairs.tolist()) for split in SPLITS]
        return hashlib.sha256(json.dumps([self.vocabulary.to_dict(), samples]).encode()).hexdigest()[:16]
