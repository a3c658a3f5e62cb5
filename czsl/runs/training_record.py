"""What a checkpoint's weights were trained on, so that no command scores them on it."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from czsl.data.dataset import Dataset
from czsl.data.text import as_label
from czsl.data.vocabulary import Vocabulary
from czsl.utils.errors import CzslError, first_few
from czsl.utils.output import printable

log = logging.getLogger(__name__)

SCORED_SPLITS = ("val", "test")
UNKNOWN_IMAGES = (
    "%s stems from a checkpoint of czsl 0.2 or earlier whose dataset is gone or changed, so its training images are "
    "unknown. If any is now in val or test, the results are too high. To have them recognised, first run: "
    "czsl train resume=THAT_RUN dataset.root=ITS_DATASET"
)


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    """Of a run and of every run before it in a chain of `init_from`. By default, nothing is known.

    An image is the first 8 bytes of its file's digest. A million take 8 MB, and the chance that any of another million
    is mistaken for one of them is 5e-8.
    """

    images: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    pairs: frozenset[tuple[str, str]] = frozenset()  # by `as_label`
    # By split: the training images that the run's own dataset scores too, as a benchmark or `dataset.tolerate` allows.
    tolerated: Mapping[str, np.ndarray] = field(default_factory=dict)
    is_complete: bool = False  # not if the images of a checkpoint of version 1 or 2 could not be found

    @classmethod
    def of(cls, dataset: Dataset, earlier: "TrainingRecord | None" = None) -> "TrainingRecord":
        """For weights that are trained on `dataset`, after what `earlier` records."""
        earlier = earlier or cls(is_complete=True)
        images = _images(dataset, "train")
        tolerated = {split: np.intersect1d(images, _images(dataset, split)) for split in SCORED_SPLITS}
        pairs = earlier.pairs | seen_pairs(dataset.vocabulary)
        return cls(np.union1d(earlier.images, images), pairs, tolerated, earlier.is_complete)

    def held_out(self, dataset: Dataset, own: Vocabulary) -> Dataset:
        """`dataset` without the val and test images that would flatter a model whose vocabulary is `own`.

        Those are its training images, and the images of pairs that count as unseen although an earlier run saw them.
        """
        vocabulary = dataset.vocabulary
        only_earlier = self.pairs - seen_pairs(own)
        splits = dict(dataset.splits)
        left_out = {}
        leaked_pairs: dict[str, None] = {}
        for split in SCORED_SPLITS:
            samples = splits[split]
            images = _images(dataset, split)
            is_leak = np.isin(images, self.images) & ~np.isin(images, self.tolerated.get(split, ()))
            for pair in np.unique(samples.pairs, axis=0) if only_earlier else ():
                if _labels(vocabulary, *pair) in only_earlier:
                    leaked_pairs[vocabulary.pair_name(*pair)] = None
                    is_leak |= (samples.pairs == pair).all(axis=1)
            if is_leak.all():
                raise CzslError(
                    f"The weights were trained on every {split} image of {dataset.root}, or on its pair, so nothing is "
                    "left to score. Prepare the dataset with keep_split= set to the one that they were trained on."
                )
            if is_leak.any():
                left_out[split] = int(is_leak.sum())
                splits[split] = samples.select(np.flatnonzero(~is_leak))
        if not left_out:
            return dataset
        counts = " and ".join(f"{count:,} {split}" for split, count in left_out.items())
        cause = "the weights were trained on them"
        if leaked_pairs:
            cause += f", or on their pairs, which are held out here ({printable(first_few(list(leaked_pairs)))})"
        log.warning(f"Left out {counts} images of {dataset.root}: {cause}. czsl prepare avoids that with keep_split=.")
        return replace(dataset, splits=splits, training_images_left_out=left_out)

    def to_dict(self) -> dict[str, Any]:
        """As a checkpoint stores it."""
        return {
            "images": torch.from_numpy(self.images),
            "pairs": sorted(self.pairs),
            "tolerated": {split: torch.from_numpy(images) for split, images in self.tolerated.items()},
            "is_complete": self.is_complete,
        }

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "TrainingRecord":
        """The inverse of `to_dict`."""
        tolerated = {split: images.numpy() for split, images in content["tolerated"].items()}
        return cls(
            content["images"].numpy(), frozenset(map(tuple, content["pairs"])), tolerated, content["is_complete"]
        )


def seen_pairs(vocabulary: Vocabulary) -> frozenset[tuple[str, str]]:
    """The training pairs, with their names normalised by `as_label`."""
    return frozenset(_labels(vocabulary, *pair) for pair in vocabulary.pairs["train"].tolist())


def _labels(vocabulary: Vocabulary, attribute: int, obj: int) -> tuple[str, str]:
    return as_label(vocabulary.attributes[attribute]), as_label(vocabulary.objects[obj])


def _images(dataset: Dataset, split: str) -> np.ndarray:
    return np.frombuffer(b"".join(digest[:8] for digest in dataset.digests_of(dataset.splits[split].files)), "<i8")
