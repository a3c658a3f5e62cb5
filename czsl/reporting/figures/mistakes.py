"""Where a run's top-1 test predictions go wrong: by pair, by confusion, by rarity and by probability.

Shapes: N images, A attributes, O objects.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from czsl.reporting.figures.style import MUTED, PAGE_INCHES, SEEN, UNSEEN, fitted
from czsl.runs.folder import RunFolder
from czsl.utils.errors import CzslError

COLUMNS = {"pair": [0, 1], "attribute": [0], "object": [1]}
RARITY_BANDS = 5

MOST_ATTRIBUTES = 24  # on the map: what fits a page in legible type
MOST_OBJECTS = 26
FEW_IMAGES = 10  # below this, a percentage would hide how little it rests on
CONFUSIONS = 10
MARKED_PROBABILITIES = (0.9, 0.7, 0.5, 0.3)


class Confusion(NamedTuple):
    """How often one label was taken for another."""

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
    """A run's top-1 test predictions in one world."""

    images: list[str]
    names: tuple[list[str], list[str]]  # of attributes and of objects, as the user spelt them
    train_images: np.ndarray  # [A, O]
    true: np.ndarray  # [N, 2]
    predicted: np.ndarray  # [N, 2], at the bias chosen on validation
    probabilities: np.ndarray | None = None  # [N], of those predictions

    @classmethod
    def read(cls, run: RunFolder, world: str, of_kind: str | None = None) -> "Outcomes":
        """Reads them from test_predictions.npz: all, or those of one kind of attribute."""
        stored = run.test_predictions()
        try:
            if of_kind:
                rows = stored["attribute_kinds"][stored["true"][:, 0]] == of_kind
                by_label = {"images", "true", world, f"{world}_probability"} & stored.keys()
                stored = stored | {key: stored[key][rows] for key in by_label}
            attributes, objects = (
                stored.get(f"{kind}_spellings", stored[f"{kind}s"]).tolist() for kind in ("attribute", "object")
            )
            pairs = stored["train_images"], stored["true"], stored[world]
            return cls(stored["images"].tolist(), (attributes, objects), *pairs, stored.get(f"{world}_probability"))
        except KeyError as error:
            raise CzslError(f"The predictions in {run.path} lack {error}. czsl evaluate writes new ones.") from error

    @cached_property
    def is_seen(self) -> np.ndarray:
        return self.train_images[self.true[:, 0], self.true[:, 1]] > 0

    def is_right(self, path: str = "pair") -> np.ndarray:
        """bool [N]: whether the pair, or only its attribute or object, is right."""
        return (self.true == self.predicted)[:, COLUMNS[path]].all(axis=1)

    def label(self, pair: np.ndarray, path: str = "pair") -> str:
        """The name of a pair of indices, or of only its attribute or object."""
        return " ".join(self.names[column][pair[column]] for column in COLUMNS[path])

    def words(self, pair: np.ndarray) -> list[str]:
        """The attribute's and the object's name, for a pair of indices."""
        return [self.label(pair, "attribute"), self.label(pair, "object")]

    def per_pair(self) -> tuple[np.ndarray, np.ndarray]:
        """[A, O] each: the test images that are right, and all."""
        right, tested = np.zeros((2, *self.train_images.shape), dtype=np.int64)
        np.add.at(right, tuple(self.true.T), self.is_right())
        np.add.at(tested, tuple(self.true.T), 1)
        return right, tested

    def confusions(self, path: str, count: int) -> list[Confusion]:
        """The `count` commonest mistakes in the pair, the attribute or the object."""
        true, predicted = ([self.label(pair, path) for pair in pairs] for pairs in (self.true, self.predicted))
        totals = Counter(true)
        mistakes = Counter((true[row], predicted[row]) for row in np.flatnonzero(~self.is_right(path)))
        return [Confusion(*labels, images, totals[labels[0]]) for labels, images in mistakes.most_common(count)]

    def acceptance(self) -> Acceptance | None:
        """At each probability that occurs, highest first. None for a run that stored no probabilities."""
        if self.probabilities is None:
            return None
        negated, levels = np.unique(-self.probabilities, return_inverse=True)
        accepted = np.bincount(levels).cumsum()
        right = np.bincount(levels, self.is_right()).cumsum()
        return Acceptance(-negated, 100 * accepted / accepted[-1], 100 * right / accepted)

    def rarity_bands(self, primitive: str) -> list[Band]:
        """The tested primitives in bands of about equal size, rarest first. Equal counts share a band."""
        (column,) = COLUMNS[primitive]
        trained_on = self.train_images.sum(axis=1 - column)
        counts = trained_on[np.unique(self.true[:, column])]
        per_image = trained_on[self.true[:, column]]
        shares = np.arange(1, RARITY_BANDS + 1) / RARITY_BANDS
        bands = []
        below = -1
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


class MapExtent(NamedTuple):
    """The indices of the attributes and objects that the accuracy map shows."""

    attributes: np.ndarray
    objects: np.ndarray
    images: int  # of the test split, on the map


def map_extent(outcomes: Outcomes) -> MapExtent:
    """The attributes with the most test images, and the objects with the most among those."""
    _, tested = outcomes.per_pair()
    attributes = np.sort(np.argsort(-tested.sum(axis=1), kind="stable")[:MOST_ATTRIBUTES])
    objects = np.sort(np.argsort(-tested[attributes].sum(axis=0), kind="stable")[:MOST_OBJECTS])
    return MapExtent(attributes, objects, int(tested[np.ix_(attributes, objects)].sum()))


def accuracy_map(outcomes: Outcomes, extent: MapExtent) -> Figure:
    """A grid of attributes and objects, coloured by each pair's test accuracy."""
    cells = np.ix_(extent.attributes, extent.objects)
    right, tested = (counts[cells] for counts in outcomes.per_pair())
    accuracy = 100 * right / np.ma.masked_equal(tested, 0)
    rows, columns = tested.shape
    side = min(0.55, (PAGE_INCHES - 2.2) / columns)
    figure = Figure((max(columns * side + 2.2, 5.5), rows * side + 1.6), layout="constrained")
    axes = figure.subplots()
    mesh = axes.pcolormesh(accuracy, cmap="YlGnBu", vmin=0, vmax=100, edgecolors="white", lw=1)
    for row, column in np.argwhere(tested).tolist():
        count = tested[row, column]
        percent = accuracy[row, column]
        text = f"{percent:.0f}%" if count >= FEW_IMAGES else f"{right[row, column]}/{count}"
        colour = "white" if percent > 55 else "black"
        size = 10 if side > 0.5 else 7.5
        axes.text(column + 0.5, row + 0.53, text, ha="center", va="center", color=colour, size=size, in_layout=False)
        if not outcomes.train_images[extent.attributes[row], extent.objects[column]]:
            axes.add_artist(Rectangle((column + 0.06, row + 0.06), 0.88, 0.88, fill=False, edgecolor=UNSEEN, lw=2.2))

    attributes, objects = outcomes.names
    axes.set_yticks(np.arange(rows) + 0.5, [fitted(attributes[index], 22) for index in extent.attributes])
    axes.set_xticks(np.arange(columns) + 0.5, [fitted(objects[index], 22) for index in extent.objects])
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    for label in axes.get_xticklabels():
        label.set(rotation=45, ha="left", rotation_mode="anchor")
    axes.set(ylim=(rows, 0), facecolor="#e6e8eb")
    axes.spines[:].set_visible(False)
    figure.colorbar(mesh, label="Accuracy (%)", shrink=0.6, aspect=max(20, 1.5 * rows), pad=0.03).outline.set_visible(
        False
    )
    key = [
        Patch(fill=False, edgecolor=UNSEEN, lw=2.2, label="unseen pair"),
        Patch(facecolor=axes.get_facecolor(), label="no test image"),
    ]
    figure.legend(handles=key, loc="outside lower center", ncols=2)
    return figure


def confusion_bars(outcomes: Outcomes) -> Figure | None:
    """None where every prediction is right."""
    confusions = {path: outcomes.confusions(path, CONFUSIONS) for path in COLUMNS}
    if not confusions["pair"]:
        return None
    lines = max(map(len, confusions.values()))
    figure = Figure((PAGE_INCHES, 0.3 * lines + 0.5), layout="constrained")
    panels = figure.subplots(1, 3, width_ratios=(8, 5, 5), gridspec_kw={"wspace": 0.07})
    for (path, commonest), axes in zip(confusions.items(), panels, strict=True):
        characters = 25 if path == "pair" else 13
        most = max((found.images for found in commonest), default=1)
        axes.barh(range(len(commonest)), [found.images for found in commonest], color="#cfe0f1")
        for line, (true, predicted, images, of) in enumerate(commonest):
            mistake = f"{fitted(true, characters)} → {fitted(predicted, characters)}"
            axes.text(0.015 * most, line, mistake, va="center", size=9, in_layout=False)
            axes.text(0.99 * most, line, f"{images}/{of}", va="center", ha="right", size=9, color=MUTED)
        if not commonest:
            axes.text(0, 0, "none", va="center", size=9, color=MUTED)
        axes.set_title(f"{path.capitalize()}s: true → predicted", loc="left")
        axes.set(xlim=(0, most), ylim=(lines - 0.5, -0.5))
        axes.set_axis_off()
    return figure


def rarity_bars(outcomes: Outcomes) -> Figure:
    """Attribute and object accuracy, by the number of training images of the primitive."""
    figure = Figure((PAGE_INCHES, 3.7), layout="constrained")
    kinds = ("seen pairs", outcomes.is_seen, SEEN, -0.2), ("unseen pairs", ~outcomes.is_seen, UNSEEN, 0.2)
    for primitive, axes in zip(("attribute", "object"), figure.subplots(1, 2), strict=True):
        bands = outcomes.rarity_bands(primitive)
        is_right = outcomes.is_right(primitive)
        for place, band in enumerate(bands):
            for _, is_kind, colour, offset in kinds:
                if len(rows := band.rows[is_kind[band.rows]]):
                    bar = axes.bar(place + offset, 100 * is_right[rows].mean(), 0.38, color=colour)
                    text = (
                        f"{100 * is_right[rows].mean():.0f}%"
                        if len(rows) >= FEW_IMAGES
                        else f"{is_right[rows].sum()}/{len(rows)}"
                    )
                    axes.bar_label(bar, [text], size=9, padding=1)
        ticks = [
            f"{f'{fewest:,} to ' * (fewest < most)}{most:,}\n{count} {primitive}{'s' * (count > 1)}"
            for fewest, most, count, _ in bands
        ]
        axes.set_xticks(range(len(bands)), ticks, size=8)
        axes.set(xlabel=f"Training images of the {primitive}", ylabel=f"{primitive.capitalize()} right (%)")
        axes.set(xlim=(-0.7, len(bands) - 0.3), ylim=(0, 108))
        axes.grid(axis="y")
    key = [Patch(color=colour, label=f"images of {name}") for name, _, colour, _ in kinds]
    figure.legend(handles=key, loc="outside lower center", ncols=2)
    return figure


def acceptance_curve(outcomes: Outcomes) -> Figure | None:
    """None for a run that stored no probabilities."""
    if (acceptance := outcomes.acceptance()) is None:
        return None
    thresholds, shares, accuracies = acceptance
    figure = Figure((0.7 * PAGE_INCHES, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(shares, accuracies, color=SEEN, lw=1.8, clip_on=False)
    # Where two thresholds accept the same images, the higher one stays.
    marked = {int((thresholds >= least).sum()) - 1: least for least in sorted(MARKED_PROBABILITIES)}
    for (last, least), marker in zip(sorted(marked.items()), "osD^", strict=False):
        if last >= 0:
            label = f"probability ≥ {least}: {shares[last]:.0f}% accepted, {accuracies[last]:.0f}% of them right"
            axes.plot(shares[last], accuracies[last], marker, color=UNSEEN, label=label, clip_on=False)
    axes.plot(100, accuracies[-1], "v", color=MUTED, label=f"all: {accuracies[-1]:.0f}% right", clip_on=False)
    axes.set(xlabel="Test images accepted, the surest first (%)", ylabel="Accuracy of those (%)")
    axes.set(xlim=(0, 100), ylim=(0, 102))
    axes.grid()
    axes.legend(frameon=True)
    return figure
