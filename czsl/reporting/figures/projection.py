"""t-SNE of image embeddings, coloured by attribute and by object (RAPR Fig. 5)."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.colors import XKCD_COLORS
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from czsl.data.vocabulary import as_words
from czsl.reporting.figures.drawing import COLOURS, PAGE_INCHES, fitted

MARKERS = "osD^vP<>Xdph"
MOST_CLASSES = len(MARKERS)
FEWEST_POINTS = 5
_PALETTE = (*COLOURS, "#ffd23f", "#0b2a5b")


class Cloud(NamedTuple):
    embeddings: np.ndarray  # [N, E], unit vectors
    labels: Sequence[str]


def sample_rows(classes: np.ndarray, order: np.ndarray, count: int) -> np.ndarray:
    """At most `count` rows of the commonest classes, as evenly as they allow, each class's first in `order`."""
    commonest = np.argsort(-np.bincount(classes), kind="stable")[:MOST_CLASSES]
    per_class = [order[classes[order] == index] for index in commonest]
    turns = np.concatenate([np.arange(len(rows)) for rows in per_class])
    return np.concatenate(per_class)[np.argsort(turns, kind="stable")[:count]]


def tsne_plots(clouds: Mapping[str, Cloud], seed: int) -> Figure:
    """`clouds` is by title."""
    figure = Figure((PAGE_INCHES, 5.6), layout="constrained")
    for (title, (embeddings, labels)), axes in zip(clouds.items(), figure.subplots(1, len(clouds)), strict=True):
        # A random start, as PCA's divides by zero where a model gives every image one embedding.
        tsne = TSNE(perplexity=min(30, (len(labels) - 1) / 3), max_iter=500, init="random", random_state=seed)
        points, names = tsne.fit_transform(embeddings), sorted(set(labels))
        dots = []
        for name, marker, colour in zip(names, MARKERS, _PALETTE, strict=False):
            own = points[np.array(labels) == name]
            # Red things drawn in blue would mislead.
            colour = str(XKCD_COLORS.get(f"xkcd:{as_words(name).lower()}", colour))
            dots.append(axes.scatter(*own.T, s=34, color=colour, marker=marker, edgecolors="#333333", lw=0.4))
        axes.set(title=title, xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color="#c9ced4")
        # The space keeps matplotlib from hiding a name that starts with an underscore.
        key = [f" {fitted(name, 18)}" for name in names]
        axes.legend(dots, key, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, handletextpad=0, fontsize=9)
    return figure
