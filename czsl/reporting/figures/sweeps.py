"""AUC against a numeric key that a sweep varied."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np
from matplotlib.figure import Figure

from czsl.data.vocabulary import WORLDS
from czsl.reporting.figures.drawing import PAGE_INCHES, fitted
from czsl.reporting.figures.overlays import MOST_OVERLAID, NAME_CHARACTERS, STYLES, add_key, draw_seeds
from czsl.reporting.tables import Group
from czsl.reporting.tables.naming import as_override, names_of

Series = Mapping[str, Sequence[Group]]  # by label: settings that differ in nothing but one key

MOST_KEYS = 4
MOST_TICKS = 8
LOG_SCALE_RATIO = 20
_SPLITS = {"val": "Validation", "test": "Test"}


def swept_keys(groups: Sequence[Group]) -> Iterator[tuple[str, Series]]:
    """The keys whose number alone tells some settings apart. `groups` are of one protocol, best first."""
    groups = [group for group in groups if all(group.spread(split, "closed", "auc") for split in _SPLITS)]
    keys = list(dict.fromkeys(key for group in groups for key in group.differences))
    found = ((key, _series(groups, key, keys)) for key in keys)
    return islice(((key, series) for key, series in found if series), MOST_KEYS)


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
