"""Tables for a paper: one per world, with the datasets side by side."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from string import ascii_lowercase
from typing import NamedTuple

from czsl.reporting.tables import grid
from czsl.reporting.tables.columns import CURVE_COLUMNS, DIFFERENCE_COLUMNS, HEADINGS, METRIC_COLUMNS
from czsl.reporting.tables.grid import Departure, Results
from czsl.reporting.tables.groups import Group
from czsl.reporting.tables.layout import TICK, Heading
from czsl.reporting.tables.names import DATASETS, Name, Title
from czsl.utils.output import printable

_LITERAL = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\u200e": "", TICK: r"\checkmark{}"}
)
_DIFFERENCES = {"auc_diff": r"$\Delta$AUC", "hm_diff": r"$\Delta$HM"}

Column = tuple[int, str]  # a dataset's place, and a metric


class Cell(NamedTuple):
    """One figure of a row."""

    figure: str
    after: str = ""  # the spread, or a mark
    competes: bool = True  # for best and second best


@dataclass
class Row:
    """One method, across all datasets."""

    method: str
    backbone: str
    source: str | None  # None for ours
    departure: Departure | None = None  # on any of the datasets; the notes say on which
    title: Title | None = None
    ticks: Sequence[str] = ()
    tunings: dict[str, None] = field(default_factory=dict)  # a method may tune its backbone on some datasets only
    cells: dict[Column, Cell] = field(default_factory=dict)


def as_latex(tables: Sequence[Results], comments: Sequence[str]) -> str:
    """The text of comparison.tex, with `comments` at its top."""
    needs = r"Needs \usepackage{booktabs}. With graphicx too, a table that is too wide shrinks to fit."
    parts = ["\n".join(f"% {printable(text)}" for text in (needs, *comments))]
    for world in dict.fromkeys(table.world for table in tables):
        parts.append("\n".join(_table([table for table in tables if table.world == world])))
    return "\n\n".join(parts) + "\n"


def _table(datasets: Sequence[Results]) -> Iterator[str]:
    layout = datasets[0].layout
    world = datasets[0].world
    rows = _rows(datasets)
    has_backbone = layout.columns is None or "backbone" in layout.columns
    leading = ["Method", *["Backbone"] * has_backbone, *map(_heading, layout.ticks.values())]
    blocks = [_headings(results) for results in datasets]
    columns = [(place, metric) for place, block in enumerate(blocks) for metric in block]
    best = {column: _two_best(rows, column) for column in columns}
    marks = dict(zip(dict.fromkeys(row.source for row in rows if row.source), ascii_lowercase, strict=False))

    yield from (r"\begin{table*}", r"\centering\small", r"\providecommand{\resizebox}[3]{#3}")
    if layout.ticks:
        yield r"\providecommand{\checkmark}{$\surd$}"
    caption = layout.caption or f"{world.capitalize()}-world test results in percent. {_key(rows)}"
    yield rf"\caption{{{caption.replace('WORLD', world).strip()}}}\label{{{layout.label}:{world}}}\smallskip"
    yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    yield from (rf"\begin{{tabular}}{{l{'l' * has_backbone}{'c' * (len(layout.ticks) + len(columns))}}}", r"\toprule")
    titles = zip(blocks, _titles(datasets), strict=True)
    spans = [rf"\multicolumn{{{len(block)}}}{{c}}{{{_literal(title)}}}" for block, title in titles]
    yield _line([""] * len(leading) + spans)
    start = 1 + len(leading)
    for block in blocks:
        yield rf"\cmidrule(lr){{{start}-{start + len(block) - 1}}}"
        start += len(block)
    yield _line([*leading, *(heading for block in blocks for heading in block.values())])
    part = None
    for row in rows:
        if part != (part := row.backbone if row.source else "ours"):
            yield r"\midrule"
        method = (row.title and row.title.latex) or _literal(row.method)
        method += _literal(grid.marked("", row.departure))
        method += rf"$^{{\dagger {marks[row.source]}}}$" if row.source else ""
        backbone = _literal(row.backbone + f", {' or '.join(row.tunings)}" * bool(row.tunings))
        # The braces keep a name that starts with [ or * from becoming an argument of the line break before it.
        names = [
            f"{{}}{method}",
            *[backbone or "--"] * has_backbone,
            *map(_literal, row.ticks or [""] * len(layout.ticks)),
        ]
        yield _line([*names, *(_cell(row.cells.get(column), best[column]) for column in columns)])
    yield from (r"\bottomrule", r"\end{tabular}}")
    sources = [rf"$^{{\dagger {mark}}}$~{_literal(source)}." for source, mark in marks.items()]
    if notes := [*sources, *map(_literal, _notes(datasets))]:
        yield from (r"\par\smallskip\parbox{\linewidth}{\scriptsize\raggedright", *notes, "}")
    yield r"\end{table*}"


def _rows(datasets: Sequence[Results]) -> list[Row]:
    """The published ones by backbone, then ours."""
    theirs: dict[tuple[str, ...], Row] = {}
    ours: dict[tuple[str, ...], Row] = {}
    backbone_names = _backbone_names([group.name for results in datasets for group in results.groups])
    for place, results in enumerate(datasets):
        for published in results.published:
            identity = published.method, published.backbone, published.source
            row = theirs.setdefault(identity, Row(*identity))
            row.tunings[published.tuning] = None
            for metric, figure in published.figures.items():
                is_misprint = metric in published.misprinted
                row.cells[place, metric] = Cell(
                    figure, "*" * is_misprint, published.follows_protocol and not is_misprint
                )
        for group in results.groups:
            name = group.name
            # A name tells apart only the rows of one dataset, and weights or code may differ between datasets too.
            versions = [f"{key}={text}" for key, text in group.members[0].versions.items() if text not in name.usual]
            method = name.usual + f" ({' '.join(versions)})" * bool(versions)
            method = name.usual if group.title else method
            key = method, str(group.title), name.model, name.backbone, str(group.is_adapted), *group.ticks
            row = ours.setdefault(key, Row(method, backbone_names[name.backbone], None))
            row.departure = grid.departure_of(group, results.world) or row.departure
            row.title, row.ticks = group.title, group.ticks
            texts = {column: results.cell(group, column) for column in _headings(results)}
            row.cells |= {(place, key): _our_cell(key, text, group) for key, text in texts.items() if text != "-"}
    backbones = list(dict.fromkeys(row.backbone for row in theirs.values()))
    in_order = sorted(ours.values(), key=lambda row: row.title.place if row.title else ())
    return [*sorted(theirs.values(), key=lambda row: backbones.index(row.backbone)), *in_order]


def _our_cell(column: str, text: str, group: Group) -> Cell:
    if column in DIFFERENCE_COLUMNS:
        value, _, interval = text.replace(" to ", ",").replace(", p", r";\,p").partition(" ")
        return Cell(f"${value}$", rf"{{\scriptsize\,${interval}$}}" * bool(interval), competes=False)
    mean, _, deviation = text.partition(" ± ")
    competes = column in METRIC_COLUMNS and not group.is_adapted
    return Cell(mean, rf"{{\scriptsize$\,\pm${deviation}}}" * bool(deviation), competes)


def _heading(heading: Heading) -> str:
    return heading.latex or _literal(heading.name)


def _backbone_names(names: Sequence[Name]) -> dict[str, str]:
    """The usual name of each backbone, or its full name where that would stand for two."""
    usual = {name.backbone: name.usual_backbone for name in names}
    uses = Counter(usual.values())
    return {full: short if uses[short] == 1 else full for full, short in usual.items()}


def _headings(results: Results) -> dict[str, str]:
    usual = [
        *CURVE_COLUMNS,
        *["accuracy"] * (not results.has_curves),
        *(_DIFFERENCES if results.paired.baseline else ()),
    ]
    columns = [column for column in results.layout.columns or usual if column != "backbone"]
    return {column: _DIFFERENCES.get(column) or _literal(HEADINGS[column]) for column in columns}


def _titles(datasets: Sequence[Results]) -> list[str]:
    protocols = [results.groups[0].protocol for results in datasets]
    splits = Counter((protocol.dataset, protocol.topk) for protocol in protocols)
    titles = DATASETS | (datasets[0].layout.datasets or {})
    return [
        titles.get(name, name) + f", top-{topk}" * (topk > 1) + f", split {split[:8]}" * (splits[name, topk] > 1)
        for name, split, topk in protocols
    ]


def _two_best(rows: Sequence[Row], column: Column) -> list[float]:
    """As printed, so that figures that look equal are marked alike. Empty where there is nothing to compare."""
    figures = [float(cell.figure) for row in rows if (cell := row.cells.get(column)) and cell.competes]
    return sorted(set(figures), reverse=True)[:2] if len(figures) > 1 else []


def _cell(cell: Cell | None, best: Sequence[float]) -> str:
    if cell is None:
        return "--"
    styles = dict(zip(best, (r"\textbf", r"\underline"), strict=False))
    style = styles.get(float(cell.figure)) if cell.competes else None
    return (f"{style}{{{cell.figure}}}" if style else cell.figure) + cell.after


def _key(rows: Sequence[Row]) -> str:
    key = r"Means over seeds, $\pm$ their standard deviation. The best is bold, and the second best underlined."
    return key + r" $^\dagger$~marks a published figure." * any(row.source for row in rows)


def _notes(datasets: Sequence[Results]) -> Iterator[str]:
    where: dict[str, list[str]] = {}
    for title, results in zip(_titles(datasets), datasets, strict=True):
        notes = list(grid.our_notes(results.groups, results.world, bool(results.published), usual_names=True))
        if (baseline := results.paired.baseline) and _headings(results).keys() & _DIFFERENCES.keys():
            name = baseline.full_label if baseline.title else baseline.name.usual
            notes.append(f"Differences are from {name}, with paired 95% intervals.")
        for note in notes:
            where.setdefault(note, []).append(title)
    for note, titles in where.items():
        yield note if len(titles) == len(datasets) else f"{note.removesuffix('.')} ({', '.join(titles)})."
    yield from grid.published_notes([row for results in datasets for row in results.published])


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _literal(text: str) -> str:
    return printable(text).translate(_LITERAL)
