"""Several runs overlaid: unseen-seen curves (ADE Fig. 6) and training curves. A seed is a line; a setting, a colour."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from czsl.data.vocabulary import WORLDS
from czsl.reporting.figures.drawing import COLOURS, PAGE_INCHES, fitted
from czsl.reporting.tables import Group

History = Sequence[Mapping[str, Any]]  # a record per epoch

MOST_OVERLAID = len(COLOURS)
LEGEND_LINE = 0.22  # inches
LEGEND_CHARACTERS = 120


def unseen_seen_curves(groups: Sequence[Group]) -> Figure | None:
    """None where the test split has no curve."""
    if not all(group.spread("test", world, "auc") for group in groups for world in WORLDS):
        return None
    figure = Figure((PAGE_INCHES, 4.4), layout="constrained")
    for world, axes in zip(WORLDS, figure.subplots(1, len(WORLDS)), strict=True):
        areas = []
        for group, colour in zip(groups, COLOURS, strict=False):
            for run in group.runs:
                curve = run.results()["test"][world]["curve"]
                axes.plot(curve["unseen"], curve["seen"], color=colour, clip_on=False, **_line(len(group.runs)))
            auc = group.spread("test", world, "auc")
            assert auc is not None
            spread = "" if auc.deviation is None else f" ± {auc.deviation:.2f}"
            areas.append(Line2D([], [], color=colour, lw=2.5, label=f"AUC {auc.mean:.2f}{spread}"))
        axes.set(title=f"{world.capitalize()} world", xlabel="Unseen accuracy (%)", ylabel="Seen accuracy (%)")
        axes.grid()
        axes.legend(handles=areas, loc="lower left", frameon=True)
    # One scale for both worlds, or the harder one would look as good as the other.
    unseen, seen = (max(1, *(axes.dataLim.max[axis] for axes in figure.axes)) for axis in (0, 1))
    for axes in figure.axes:
        axes.set(xlim=(0, 1.04 * unseen), ylim=(0, 1.04 * seen))
    _add_names(figure, list(zip((group.label for group in groups), COLOURS, strict=False)))
    return figure


def training_curves(histories: Mapping[str, Sequence[History]]) -> Figure | None:
    """`histories` has the seeds of each setting. None where no run has an epoch."""
    if not any(map(any, histories.values())):
        return None
    keys = dict.fromkeys(key for seeds in histories.values() for history in seeds for key in _shown_keys(history))
    figure = Figure((PAGE_INCHES, 3.4), layout="constrained")
    panels = dict(zip(keys, figure.subplots(1, len(keys), squeeze=False)[0], strict=True))
    names = []
    for (label, seeds), colour in zip(histories.items(), COLOURS, strict=False):
        for history in seeds:
            epochs = [record["epoch"] for record in history]
            for key in _shown_keys(history):
                panels[key].plot(epochs, [record[key] for record in history], color=colour, **_line(len(seeds)))
        if any(seeds):
            names.append((label, colour))
    for key, axes in panels.items():
        axes.set(title=_title(key), xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid()
    _add_names(figure, names)
    return figure


def _add_names(figure: Figure, names: Sequence[tuple[str, str]]) -> None:
    """A legend of (name, colour) across the whole width, as names may differ only far from their start."""
    lines = [Line2D([], [], color=colour, lw=2.5, label=fitted(name, LEGEND_CHARACTERS)) for name, colour in names]
    columns = max(LEGEND_CHARACTERS // (max(len(name) for name, _ in names) + 10), 1)
    figure.legend(handles=lines, loc="outside lower center", ncols=columns)
    figure.set_figheight(figure.get_figheight() + LEGEND_LINE * math.ceil(len(names) / columns))


def _shown_keys(history: History) -> list[str]:
    if not history:
        return []
    first = history[0]
    validated = [key for key in first if key.startswith("val/") and first[key] is not None]
    return ["train/loss", *([k for k in validated if k.endswith("/auc")] or [k for k in validated if "/accuracy" in k])]


def _title(key: str) -> str:
    if key == "train/loss":
        return "Training loss"
    _, world, metric = key.split("/")
    return f"Validation {metric.replace('auc', 'AUC')}, {world} world (%)"


def _line(seeds: int) -> dict[str, Any]:
    return {"marker": "o", "markersize": 3, "lw": 1.8} if seeds == 1 else {"marker": ".", "markersize": 3, "lw": 1.0}
