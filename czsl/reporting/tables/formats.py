"""A grid of text for a terminal, or as Markdown or HTML."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

from czsl.utils.output import as_table, printable


class Line(NamedTuple):
    cells: Sequence[str]
    is_published: bool = False


@dataclass(frozen=True)
class Grid:
    title: str
    header: Sequence[str]
    lines: Sequence[Line]
    text_columns: int  # these come first; the others hold numbers
    notes: Sequence[str] = ()

    def as_text(self) -> str:
        return "\n".join([printable(self.title), self._table("plain", printable), *map(printable, self.notes)])

    def as_markdown(self) -> str:
        return "\n\n".join([f"### {markdown(self.title)}", self._table("pipe", markdown), *map(markdown, self.notes)])

    def as_html(self) -> str:
        def cells(tag: str, row: Sequence[str]) -> str:
            kinds = ("text" if column < self.text_columns else "number" for column in range(len(row)))
            return "".join(f'<{tag} class="{kind}">{html(c)}</{tag}>' for c, kind in zip(row, kinds, strict=True))

        rows = (f'<tr class="{"published" if p else "ours"}">{cells("td", row)}</tr>' for row, p in self.lines)
        return "\n".join(
            [
                f'<table class="comparison">\n<caption>{html(self.title)}</caption>',
                f"<thead><tr>{cells('th', self.header)}</tr></thead>",
                *("<tbody>", *rows, "</tbody>\n</table>"),
                *(f'<p class="note">{html(note)}</p>' for note in self.notes),
            ]
        )

    def _table(self, style: str, as_literal: Callable[[str], str]) -> str:
        rows = [list(map(as_literal, line.cells)) for line in self.lines]
        return as_table(list(map(as_literal, self.header)), rows, self.text_columns, style)


def markdown(text: str) -> str:
    return re.sub(r"([\\|*`<\[\]~$]|&(?=#?\w+;)|(?<!\w)_|_(?!\w))", r"\\\1", printable(text))


def html(text: str) -> str:
    return escape(printable(text))
