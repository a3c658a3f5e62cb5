"""Figures that overlay several settings: unseen-seen curves (ADE Fig. 6), training curves, and AUC over a sweep."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from czsl.data.vocabulary import WORLDS
from czsl.reporting.figures.style import MOST_OVERLAID, PAGE_INCHES, STYLES, add_key, draw_seeds, fitted
from czsl.reporting.tables import Group
from czsl.reporting.tables.columns import as_figure
from czsl.reporting.tables.names import as_override, names_of

History = Sequence[Mapping[str, Any]]  # a record per epoch

MOST_MARKED_EPOCHS = 20
NAME_CHARACTERS = 100

Series = Mapping[str, Sequence[Group]]  # by label: settings that differ in nothing but one key

MOST_SWEPT_KEYS = 4
MOST_TICKS = 8
LOG_SCALE_RATIO = 20
_SPLITS = {"val": "Validation", "test": "Test"}


def unseen_seen_curves(groups: Sequence[Group]) -> Figure | None:
    """None where the test split has no curve."""
    if not all(group.spread("test", world, "auc") for group in groups for world in WORLDS if group.members_in(world)):
        return None
    figure = Figure((PAGE_INCHES, 4.8), layout="constrained")
    # One scale for both worlds, or the harder one would look as good as the other.
    panels = dict(zip(WORLDS, figure.subplots(1, len(WORLDS), sharex=True, sharey=True), strict=True))
    key = []
    for rank, (group, style) in enumerate(zip(groups, STYLES, strict=False)):
        for world, axes in panels.items():
            if curves := [member.folder.results()["test"][world]["curve"] for member in group.members_in(world)]:
                draw_seeds(
                    axes, *_on_one_axis(curves), style, len(groups), zorder=3 - rank / len(groups)
                )  # best on top
        areas = ", ".join(as_figure(group.spread("test", world, "auc")) for world in WORLDS)
        key.append((f"{fitted(group.full_label, NAME_CHARACTERS)}: {areas}", style))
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


def swept_keys(groups: Sequence[Group]) -> Iterator[tuple[str, Series]]:
    """The keys whose number alone tells some settings apart. `groups` are of one protocol, best first."""
    groups = [group for group in groups if all(group.spread(split, "closed", "auc") for split in _SPLITS)]
    keys = list(dict.fromkeys(key for group in groups for key in group.differences))
    found = ((key, _series(groups, key, keys)) for key in keys)
    return islice(((key, series) for key, series in found if series), MOST_SWEPT_KEYS)


def _series(groups: Sequence[Group], key: str, keys: Sequence[str]) -> Series:
    alike: dict[tuple[str, ...], dict[float, Group]] = {}
    for group in groups:
        value = group.differences.get(key)
        if isinstance(value, int | float) and not isinstance(value, bool):
            others = tuple(as_override(group.differences.get(other)) for other in keys if other != key)
            alike.setdefault(others, {})[value] = group
    swept = [[by_value[value] for value in sorted(by_value)] for by_value in alike.values() if len(by_value) > 1]
    names = names_of([{**first.settings, **first.differences, key: None} for first, *_ in swept[:MOST_OVERLAID]])
    return {name.label: members for name, members in zip(names, swept, strict=False)}


def auc_against(key: str, series: Series) -> Figure:
    """Validation and test AUC in both worlds against the value of `key`, for a series from `swept_keys`."""
    figure = Figure((PAGE_INCHES, 6.2), layout="constrained")
    rows = figure.subplots(len(WORLDS), len(_SPLITS), sharex=True)
    ticks = sorted({group.differences[key] for groups in series.values() for group in groups})
    for world, row in zip(WORLDS, rows, strict=True):
        for (split, title), axes in zip(_SPLITS.items(), row, strict=True):
            for groups, style in zip(series.values(), STYLES, strict=False):
                aucs = np.full((max(len(group.members) for group in groups), len(groups)), np.nan)
                for column, group in enumerate(groups):
                    aucs[: len(group.members), column] = [run.values[split, world, "auc"] for run in group.members]
                values = np.array([group.differences[key] for group in groups])
                draw_seeds(axes, values, aucs, style, len(series), marker="o", markersize=4)
            axes.set(title=f"{title}, {world} world", ylabel="AUC (%)")
            axes.grid()
    for axes in rows[-1]:
        axes.set_xlabel(key)
        if 0 < LOG_SCALE_RATIO * ticks[0] <= ticks[-1]:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")  # the default is a formula, and figures parse none
            axes.minorticks_off()
        if len(ticks) <= MOST_TICKS:
            axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    add_key(figure, [(fitted(label, NAME_CHARACTERS), style) for label, style in zip(series, STYLES, strict=False)])
    return figure
