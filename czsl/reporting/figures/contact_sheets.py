"""Contact sheets: rows of captioned pictures, with right and wrong marked. Lengths are in inches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image, ImageOps

from czsl.data.images import BadImage, load_image
from czsl.data.pair_files import Pair
from czsl.inference.audit import Suspect
from czsl.inference.names import NameDisplay
from czsl.inference.retrieval import Match, Matches
from czsl.reporting.figures.style import DPI, MUTED, RIGHT, WRONG, fitted

SIDE = 1.0
TILE_GAP = 0.12
STRIP_GAP = 0.25
ROW_GAP = 0.26
MARGIN = 0.12
CAPTION_LINE = 0.155
TITLE_LINE = 0.22
HEADING_LINE = 0.22
CAPTION_CHARACTERS = 16
TITLE_CHARACTER = 0.07
HEADING_CHARACTER = 0.1
TILES_PER_ROW = 10
MOST_TILES = 50

_MARKS = {True: "✓ ", False: "✗ ", None: ""}
_COLOURS = {True: RIGHT, False: WRONG, None: "#1f2328"}


@dataclass(frozen=True)
class Tile:
    """One captioned picture."""

    content: Image.Image | Sequence[str]  # a picture, or lines of text in its place
    caption: Sequence[str] = ()
    right: bool | None = None
    verdict: str = ""  # a last line, marked as right or wrong


@dataclass(frozen=True)
class Strip:
    """Tiles in a line, under a title."""

    title: str
    tiles: Sequence[Tile]

    @property
    def width(self) -> float:
        return max(len(self.tiles) * (SIDE + TILE_GAP) - TILE_GAP, len(self.title) * TITLE_CHARACTER)


@dataclass(frozen=True)
class Row:
    """One line of a sheet."""

    strips: Sequence[Strip]  # side by side
    heading: str = ""
    right: bool | None = None  # marks the heading

    @property
    def width(self) -> float:
        strips = sum(strip.width + STRIP_GAP for strip in self.strips) - STRIP_GAP
        return max(strips, (len(self.heading) + 2) * HEADING_CHARACTER)

    @property
    def headroom(self) -> float:
        return HEADING_LINE * bool(self.heading) + TITLE_LINE * any(strip.title for strip in self.strips)

    @property
    def height(self) -> float:
        lines = max(len(tile.caption) + bool(tile.verdict) for strip in self.strips for tile in strip.tiles)
        return self.headroom + SIDE + lines * CAPTION_LINE


def picture_of(file: str | Path | None) -> Image.Image | Sequence[str]:
    """A square thumbnail, or the text that stands in for an image that cannot be read."""
    if file is None:
        return ["image not", "on disk"]
    try:
        image = load_image(file)
    except BadImage:
        return ["image missing", "or unreadable"]
    side = int(SIDE * DPI)
    # Not ImageOps.pad alone, which rounds a very thin image to no width and fails.
    width, height = (max(length * side // max(image.size), 1) for length in image.size)
    return ImageOps.pad(image.resize((width, height)), (side, side), color="white")


def strip_of(matches: Matches) -> Strip:
    """A tile for each match, with its score."""
    return Strip(f"{fitted(matches.title, 90)} ({matches.measure})", list(map(_tile_of, matches.best_first)))


def _tile_of(match: Match) -> Tile:
    score = f"{match.score:.3f}"
    if match.image is None:
        return Tile(match.pair or (), (), match.right, score)
    return Tile(picture_of(match.file), match.pair or [Path(match.image).name], match.right, score)


def retrieval_sheet(found: Sequence[Matches], image: Path | None, truth: Pair | None) -> Figure:
    """The sheet of `czsl retrieve`: the query `image`, if there is one, and then each search's matches."""
    rows = [Row([Strip("Query", [Tile(picture_of(image), truth or [image.name])])])] if image else []
    for matches in found:
        if len(matches.best_first) > MOST_TILES:
            title = f"{matches.title}, the first {MOST_TILES}"
            matches = replace(matches, title=title, best_first=matches.best_first[:MOST_TILES])
        strip = strip_of(matches)
        for start in range(0, len(strip.tiles), TILES_PER_ROW):
            rows.append(Row([Strip("" if start else strip.title, strip.tiles[start : start + TILES_PER_ROW])]))
    return contact_sheet(rows)


def suspects_sheet(suspects: Sequence[Suspect], display: NameDisplay) -> Figure:
    """The sheet of `czsl audit`: each photo with its label, and what is suggested in its place."""
    tiles = []
    for suspect in suspects:
        given, suggested = display.spelt(suspect.pair), display.spelt(suspect.suggested)
        changes = [f"→ {new}" for old, new in zip(given, suggested, strict=True) if new != old]
        tiles.append(Tile(picture_of(suspect.file), [Path(suspect.image).name, *given, *changes]))
    starts = range(0, len(tiles), TILES_PER_ROW)
    title = "The most suspect labels first. An arrow points to the suggestion."
    return contact_sheet(
        [Row([Strip("" if start else title, tiles[start : start + TILES_PER_ROW])]) for start in starts]
    )


def contact_sheet(rows: Sequence[Row]) -> Figure:
    """Draws the rows. All on one axes, since an axes per picture takes ten times as long."""
    width = max(row.width for row in rows) + 2 * MARGIN
    height = sum(row.height + ROW_GAP for row in rows) - ROW_GAP + 2 * MARGIN
    figure = Figure((width, height))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0), autoscale_on=False)
    axes.set_axis_off()
    top = MARGIN
    for row in rows:
        if row.heading:
            axes.text(MARGIN, top, _MARKS[row.right], va="top", size=12, color=_COLOURS[row.right])
            axes.text(MARGIN + 0.2, top, row.heading, va="top", size=11.5)
        left = MARGIN
        for strip in row.strips:
            axes.text(left, top + row.headroom - 0.08, strip.title, size=9, color=MUTED)
            for place, tile in enumerate(strip.tiles):
                _draw_tile(axes, tile, left + place * (SIDE + TILE_GAP), top + row.headroom)
            left += strip.width + STRIP_GAP
        top += row.height + ROW_GAP
    return figure


def _draw_tile(axes: Axes, tile: Tile, left: float, top: float) -> None:
    middle = left + SIDE / 2
    colour = _COLOURS[tile.right]
    if isinstance(tile.content, Image.Image):
        extent = left, left + SIDE, top + SIDE, top
        axes.imshow(np.asarray(tile.content), extent=extent, aspect="auto", interpolation="none")
    else:
        axes.text(middle, top + SIDE / 2, _lines(tile.content), ha="center", va="center", size=8.5)
    edge, thickness = ("#c9ced4", 0.6) if tile.right is None else (colour, 2)
    style = "--" if tile.right is False else "-"  # tells wrong from right without colour
    axes.add_artist(Rectangle((left, top), SIDE, SIDE, fill=False, edgecolor=edge, lw=thickness, ls=style))
    # Labels stay black: "red" written in green is hard to read.
    below = top + SIDE + 0.05
    axes.text(middle, below, _lines(tile.caption), ha="center", va="top", size=8.5)
    if tile.verdict:
        verdict = _MARKS[tile.right] + tile.verdict
        axes.text(middle, below + len(tile.caption) * CAPTION_LINE, verdict, ha="center", va="top", size=8.5, c=colour)


def _lines(lines: Sequence[str]) -> str:
    return "\n".join(fitted(line, CAPTION_CHARACTERS) for line in lines)
