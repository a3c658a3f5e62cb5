"""Several settings overlaid: unseen-seen curves (ADE Fig. 6) and training curves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from czsl.data.vocabulary import WORLDS
from czsl.reporting.figures.drawing import PAGE_INCHES, fitted
from czsl.reporting.figures.overlays import NAME_CHARACTERS, STYLES, add_key, draw_seeds
from czsl.reporting.tables import Group
from czsl.reporting.tables.layout import as_figure

History = Sequence[Mapping[str, Any]]  # a record per epoch

MOST_MARKED_EPOCHS = 20


def unseen_seen_curves(groups: Sequence[Group]) -> Figure | None:
    """None where the test split has no curve."""
    if not all(group.spread("test", world, "auc") for group in groups for world in WORLDS):
        return None
    figure = Figure((PAGE_INCHES, 4.8), layout="constrained")
    # One scale for both worlds, or the harder one would look as good as the other.
    panels = dict(zip(WORLDS, figure.subplots(1, len(WORLDS), sharex=True, sharey=True), strict=True))
    key = []
    for rank, (group, style) in enumerate(zip(groups, STYLES, strict=False)):
        results = [run.results()["test"] for run in group.runs]
        for world, axes in panels.items():
            unseen, seen = _on_one_axis([result[world]["curve"] for result in results])
            draw_seeds(axes, unseen, seen, style, len(groups), zorder=3 - rank / len(groups))  # the best on top
        areas = ", ".join(as_figure(group.spread("test", world, "auc")) for world in WORLDS)
        key.append((f"{fitted(group.label, NAME_CHARACTERS)}: {areas}", style))
    for world, axes in panels.items():
        axes.set(title=f"{world.capitalize()} world", xlabel="Unseen accuracy (%)", ylabel="Seen accuracy (%)")
        axes.tick_params(labelleft=True)
        axes.grid()
    right, top = (max(1, *(axes.dataLim.max[axis] for axes in figure.axes)) for axis in (0, 1))
    figure.axes[0].set(xlim=(0, 1.04 * right), ylim=(0, 1.04 * top))
    add_key(figure, key, title="AUC in the closed and the open world")
    return figure


def _on_one_axis(curves: Sequence[Mapping[str, Sequence[float]]]) -> tuple[np.ndarray, np.ndarray]:
    """Unseen accuracies [X], and each seed's seen accuracy there [seeds, X]. The area under each stays its AUC."""
    if len(curves) == 1:
        return np.array(curves[0]["unseen"]), np.array([curves[0]["seen"]])
    corners = np.unique(np.concatenate([curve["unseen"] for curve in curves]))
    unseen = (corners[:, None] + [-1e-9, 1e-9]).ravel()  # a curve can drop straight down at a corner
    return unseen, np.array([np.interp(unseen, curve["unseen"], curve["seen"], right=0) for curve in curves])


def training_curves(histories: Mapping[str, Sequence[History]]) -> Figure | None:
    """`histories` has the seeds of each setting. None where no run has an epoch."""
    if not any(map(any, histories.values())):
        return None
    keys = dict.fromkeys(key for seeds in histories.values() for history in seeds for key in _shown_keys(history))
    figure = Figure((PAGE_INCHES, 3.6), layout="constrained")
    panels = dict(zip(keys, figure.subplots(1, len(keys), squeeze=False)[0], strict=True))
    names = []
    for (label, seeds), style in zip(histories.items(), STYLES, strict=False):
        for key in dict.fromkeys(key for history in seeds for key in _shown_keys(history)):
            # Seeds that stop early have fewer epochs.
            known = [{line["epoch"]: line[key] for line in history if line.get(key) is not None} for history in seeds]
            if epochs := sorted(set().union(*known)):
                values = np.array([[of_seed.get(epoch, np.nan) for epoch in epochs] for of_seed in known])
                marker = "o" if len(epochs) <= MOST_MARKED_EPOCHS else ""
                draw_seeds(panels[key], np.array(epochs), values, style, len(histories), marker=marker, markersize=3)
        if any(seeds):
            names.append((fitted(label, NAME_CHARACTERS), style))
    for key, axes in panels.items():
        axes.set(title=_title(key), xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid()
    add_key(figure, names)
    return figure


def _shown_keys(history: History) -> list[str]:
    if not history:
        return []
    last = history[-1]
    validated = [key for key in last if key.startswith("val/") and last[key] is not None]
    return ["train/loss", *([k for k in validated if k.endswith("/auc")] or [k for k in validated if "/accuracy" in k])]


def _title(key: str) -> str:
    if key == "train/loss":
        return "Training loss"
    _, world, metric = key.split("/")
    return f"Validation {metric.replace('auc', 'AUC')}, {world} world (%)"
