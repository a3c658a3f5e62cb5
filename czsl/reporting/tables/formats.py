"""A grid of text as plain text, Markdown, HTML or LaTeX."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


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
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                f"{cell:{side}{width}}" for cell, side, width in zip(row, self._sides("<", ">"), widths, strict=True)
            )
            for row in rows
        ]
        return "\n".join([self.title, *map(str.rstrip, lines), *self.notes])

    def as_markdown(self) -> str:
        header, *rows = ([_markdown(cell) for cell in row] for row in self._rows())
        table = "\n".join(f"| {' | '.join(row)} |" for row in (header, self._sides("---", "---:"), *rows))
        return "\n\n".join([f"### {_markdown(self.title)}", table, *map(_markdown, self.notes)])

    def as_html(self) -> str:
        def cells(tag: str, row: Sequence[str]) -> str:
            kinds = self._sides("text", "number")
            return "".join(f'<{tag} class="{kind}">{escape(c)}</{tag}>' for c, kind in zip(row, kinds, strict=True))

        rows = (f'<tr class="{"published" if p else "ours"}">{cells("td", row)}</tr>' for row, p in self.lines)
        return "\n".join(
            [
                f'<table class="comparison">\n<caption>{escape(self.title)}</caption>',
                f"<thead><tr>{cells('th', self.header)}</tr></thead>",
                *("<tbody>", *rows, "</tbody>\n</table>"),
                *(f'<p class="note">{escape(note)}</p>' for note in self.notes),
            ]
        )

    def as_latex(self) -> str:
        """Needs the booktabs package."""
        # The braces keep a label that starts with [ or * from becoming an argument of the line break before it.
        header, *rows = ("{}" * row[0].startswith(("[", "*")) + " & ".join(map(_latex, row)) for row in self._rows())
        return "\n".join(
            [
                r"\begin{table}",
                r"\centering",
                rf"\caption{{{_latex(' '.join([f'{self.title}.', *self.notes]))}}}",
                rf"\begin{{tabular}}{{{''.join(self._sides('l', 'r'))}}}",
                *(r"\toprule", rf"{header} \\", r"\midrule", *(rf"{row} \\" for row in rows), r"\bottomrule"),
                r"\end{tabular}",
                r"\end{table}",
            ]
        )

    def _rows(self) -> list[Sequence[str]]:
        return [self.header, *(line.cells for line in self.lines)]

    def _sides(self, text: str, number: str) -> list[str]:
        return [text if column < self.text_columns else number for column in range(len(self.header))]


def _markdown(text: str) -> str:
    return re.sub(r"([\\|*`<\[\]]|(?<!\w)_|_(?!\w))", r"\\\1", text)


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)
