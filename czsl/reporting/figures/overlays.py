"""Many settings on one plot: for each a style, a mean line with a band over its seeds, and an entry in the key."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from czsl.reporting.figures.drawing import COLOURS


class Style(NamedTuple):
    colour: str
    dashes: Any


STYLES = [Style(colour, dashes) for dashes in ("-", (0, (3, 1.5))) for colour in COLOURS]
MOST_OVERLAID = len(STYLES)
KEY_LINE = 0.22  # inches
KEY_CHARACTERS, NAME_CHARACTERS = 135, 100


def draw_seeds(axes: Axes, x: np.ndarray, values: np.ndarray, style: Style, settings: int, **line: Any) -> None:
    """`values` is [seeds, len(x)], with NaN where a seed has none. The more `settings` share the plot, the lighter."""
    crowded = settings > 6
    axes.plot(x, np.nanmean(values, axis=0), color=style.colour, ls=style.dashes, lw=1.3 if crowded else 1.9, **line)
    if len(values) > 1:
        low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
        axes.fill_between(x, low, high, color=style.colour, alpha=0.08 if crowded else 0.18, lw=0)


def add_key(figure: Figure, entries: Sequence[tuple[str, Style]], title: str | None = None) -> None:
    """Across the whole width, as names may differ only far from their start."""
    lines = [Line2D([], [], color=style.colour, ls=style.dashes, lw=2.2) for _, style in entries]
    names = [name for name, _ in entries]
    columns = max(KEY_CHARACTERS // (max(map(len, names)) + 10), 1)
    figure.legend(lines, names, loc="outside lower center", ncols=columns, title=title, handlelength=2.6)
    figure.set_figheight(figure.get_figheight() + KEY_LINE * (math.ceil(len(names) / columns) + bool(title)))
