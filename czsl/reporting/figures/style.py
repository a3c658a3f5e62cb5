"""What all figures share: colours, fonts, line styles, legends, and saving. Without pyplot, so none needs a display."""

import io
import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from czsl.utils.files import atomic_write
from czsl.utils.output import isolated, printable

log = logging.getLogger(__name__)


DPI = 150
PAGE_INCHES = 11.0  # the width that the report shows at full size
SEEN = "#3b75af"
UNSEEN = "#e8710a"
RIGHT = "#14803c"
WRONG = "#cf222e"
MUTED = "#57606a"
COLOURS = ("#1f77b4", "#e8710a", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#555555", "#a8a91c", "#17becf")

# DejaVu Sans comes with matplotlib. The others, where installed, add the scripts that it lacks.
_FONTS = (
    *("DejaVu Sans", "Noto Sans CJK JP", "Noto Sans CJK SC", "Noto Sans Devanagari", "Noto Sans Thai"),
    *("WenQuanYi Zen Hei", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic"),
)


@contextmanager
def figure_style() -> Iterator[None]:
    """Sets the fonts and the style. Make and save figures inside it."""
    installed = set(font_manager.get_font_names())
    style: dict[Any, Any] = {
        "font.family": [font for font in _FONTS if font in installed],
        "font.size": 10,
        "text.parse_math": False,  # a $ in a label is not a formula
        "text.usetex": False,
        "pdf.fonttype": 42,  # publishers refuse the default, Type 3
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlesize": 11,
        "axes.axisbelow": True,
        "grid.color": "#e4e7eb",
        "legend.frameon": False,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", message="Glyph .* missing")
        yield
    messages = dict.fromkeys(str(warning.message) for warning in caught)
    others = [message for message in messages if not message.startswith("Glyph")]
    if len(others) < len(messages):
        log.warning("No known font has all characters of the labels, so figures show boxes. Install Noto Sans CJK.")
    for message in others:
        log.warning("%s", message)


def save_figure(figure: Figure, stem: Path) -> Image.Image:
    """Writes STEM.png and STEM.pdf, and returns the former."""
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=DPI, pil_kwargs={"compress_level": 3})
    with atomic_write(stem.with_name(f"{stem.name}.png")) as file:
        file.write(png.getbuffer())
    figure.set_layout_engine("none")  # the layout is done, and costs as much as the drawing
    with atomic_write(stem.with_name(f"{stem.name}.pdf")) as file:
        figure.savefig(file, format="pdf", dpi=DPI, metadata={"CreationDate": None})
    return Image.open(png)


def fitted(name: str, characters: int) -> str:
    """Cut in the middle, as names that share a start or an end are common. Safe to join with other text."""
    name = printable(name)
    if len(name) > characters:
        tail = (characters - 1) // 2
        name = f"{name[: characters - 1 - tail]}…{name[-tail:]}"
    return isolated(name)


class Style(NamedTuple):
    """Of one setting's line."""

    colour: str
    dashes: Any


STYLES = [Style(colour, dashes) for dashes in ("-", (0, (3, 1.5))) for colour in COLOURS]
MOST_OVERLAID = len(STYLES)
KEY_LINE = 0.22  # inches
KEY_CHARACTERS = 135


def draw_seeds(axes: Axes, x: np.ndarray, values: np.ndarray, style: Style, settings: int, **line: Any) -> None:
    """`values` is [seeds, len(x)], with NaN where a seed has none. The more `settings` share the plot, the lighter."""
    crowded = settings > 6
    axes.plot(x, np.nanmean(values, axis=0), color=style.colour, ls=style.dashes, lw=1.3 if crowded else 1.9, **line)
    if len(values) > 1:
        low = np.nanmin(values, axis=0)
        high = np.nanmax(values, axis=0)
        axes.fill_between(x, low, high, color=style.colour, alpha=0.08 if crowded else 0.18, lw=0)


def add_key(figure: Figure, entries: Sequence[tuple[str, Style]], title: str | None = None) -> None:
    """Across the whole width, as names may differ only far from their start."""
    lines = [Line2D([], [], color=style.colour, ls=style.dashes, lw=2.2) for _, style in entries]
    names = [name for name, _ in entries]
    columns = max(KEY_CHARACTERS // (max(map(len, names)) + 10), 1)
    figure.legend(lines, names, loc="outside lower center", ncols=columns, title=title, handlelength=2.6)
    figure.set_figheight(figure.get_figheight() + KEY_LINE * (math.ceil(len(names) / columns) + bool(title)))
