"""A run's top-1 test predictions, counted. Shapes: N images, A attributes, O objects."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from czsl.runs.folder import RunFolder
from czsl.utils.errors import CzslError

COLUMNS = {"pair": [0, 1], "attribute": [0], "object": [1]}
RARITY_BANDS = 5


class Confusion(NamedTuple):
    true: str
    predicted: str
    images: int
    of: int  # all test images of `true`


class Band(NamedTuple):
    """Primitives with about as many training images."""

    fewest: int
    most: int
    primitives: int
    rows: np.ndarray  # their test images


class Acceptance(NamedTuple):
    """Of the predictions whose probability is at least the threshold, in percent."""

    thresholds: np.ndarray
    shares: np.ndarray
    accuracies: np.ndarray


@dataclass(frozen=True, eq=False)
class Outcomes:
    images: list[str]
    names: tuple[list[str], list[str]]  # of attributes and of objects, as the user spelt them
    train_images: np.ndarray  # [A, O]
    true: np.ndarray  # [N, 2]
    predicted: np.ndarray  # [N, 2], at the bias chosen on validation
    probabilities: np.ndarray | None = None  # [N], of those predictions

    @classmethod
    def read(cls, run: RunFolder, world: str) -> "Outcomes":
        stored = run.test_predictions()
        try:
            attributes, objects = (
                stored.get(f"{kind}_spellings", stored[f"{kind}s"]).tolist() for kind in ("attribute", "object")
            )
            pairs = stored["train_images"], stored["true"], stored[world]
            return cls(stored["images"].tolist(), (attributes, objects), *pairs, stored.get(f"{world}_probability"))
        except KeyError as error:
            raise CzslError(f"The predictions in {run.path} lack {error}. czsl.evaluate writes new ones.") from error

    @cached_property
    def is_seen(self) -> np.ndarray:
        return self.train_images[self.true[:, 0], self.true[:, 1]] > 0

    def is_right(self, path: str = "pair") -> np.ndarray:
        return (self.true == self.predicted)[:, COLUMNS[path]].all(axis=1)

    def label(self, pair: np.ndarray, path: str = "pair") -> str:
        return " ".join(self.names[column][pair[column]] for column in COLUMNS[path])

    def per_pair(self) -> tuple[np.ndarray, np.ndarray]:
        """[A, O] each: the test images that are right, and all."""
        right, tested = np.zeros((2, *self.train_images.shape), dtype=np.int64)
        np.add.at(right, tuple(self.true.T), self.is_right())
        np.add.at(tested, tuple(self.true.T), 1)
        return right, tested

    def confusions(self, path: str, count: int) -> list[Confusion]:
        true, predicted = ([self.label(pair, path) for pair in pairs] for pairs in (self.true, self.predicted))
        totals = Counter(true)
        mistakes = Counter((true[row], predicted[row]) for row in np.flatnonzero(~self.is_right(path)))
        return [Confusion(*labels, images, totals[labels[0]]) for labels, images in mistakes.most_common(count)]

    def acceptance(self) -> Acceptance | None:
        """At each probability that occurs, highest first. None for a run that stored no probabilities."""
        if self.probabilities is None:
            return None
        negated, levels = np.unique(-self.probabilities, return_inverse=True)
        accepted, right = np.bincount(levels).cumsum(), np.bincount(levels, self.is_right()).cumsum()
        return Acceptance(-negated, 100 * accepted / accepted[-1], 100 * right / accepted)

    def rarity_bands(self, primitive: str) -> list[Band]:
        """The tested primitives in bands of about equal size, rarest first. Equal counts share a band."""
        (column,) = COLUMNS[primitive]
        trained_on = self.train_images.sum(axis=1 - column)
        counts, per_image = trained_on[np.unique(self.true[:, column])], trained_on[self.true[:, column]]
        shares = np.arange(1, RARITY_BANDS + 1) / RARITY_BANDS
        bands, below = [], -1
        for most in np.unique(np.quantile(counts, shares, method="inverted_cdf")).tolist():
            members = counts[(below < counts) & (counts <= most)]
            rows = np.flatnonzero((below < per_image) & (per_image <= most))
            bands.append(Band(int(members.min()), most, len(members), rows))
            below = most
        return bands

    def examples(self, right: bool, rng: np.random.Generator) -> list[int]:
        """A random right or wrong image of each pair, alternating between unseen and seen pairs while both last."""
        rows = rng.permutation(np.flatnonzero(self.is_right() == right))
        rows = rows[np.sort(np.unique(self.true[rows], axis=0, return_index=True)[1])]
        is_seen = self.is_seen[rows]
        turn = np.where(is_seen, is_seen.cumsum() + 0.5, (~is_seen).cumsum())
        return rows[np.argsort(turn)].tolist()
