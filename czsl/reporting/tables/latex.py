"""Tables for a paper: one per world, with the datasets side by side."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from string import ascii_lowercase
from typing import NamedTuple

from czsl.reporting.tables import layout
from czsl.reporting.tables.layout import CURVE_COLUMNS, Departure, Results
from czsl.reporting.tables.names import DATASETS, Name
from czsl.utils.output import printable

_LITERAL = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\u200e": ""}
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
    rows = _rows(datasets)
    blocks = [_headings(results) for results in datasets]
    columns = [(place, metric) for place, block in enumerate(blocks) for metric in block]
    best = {column: _two_best(rows, column) for column in columns}
    marks = dict(zip(dict.fromkeys(row.source for row in rows if row.source), ascii_lowercase, strict=False))

    yield from (r"\begin{table*}", r"\centering\small", r"\providecommand{\resizebox}[3]{#3}")
    yield rf"\caption{{{datasets[0].world.capitalize()}-world test results in percent. {_key(rows)}}}\smallskip"
    yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    yield from (rf"\begin{{tabular}}{{ll{'c' * len(columns)}}}", r"\toprule")
    titles = zip(blocks, _titles(datasets), strict=True)
    yield _line(["", "", *(rf"\multicolumn{{{len(block)}}}{{c}}{{{_literal(title)}}}" for block, title in titles)])
    start = 3
    for block in blocks:
        yield rf"\cmidrule(lr){{{start}-{start + len(block) - 1}}}"
        start += len(block)
    yield _line(["Method", "Backbone", *(heading for block in blocks for heading in block.values())])
    part = None
    for row in rows:
        if part != (part := row.backbone if row.source else "ours"):
            yield r"\midrule"
        method = _literal(layout.marked(row.method, row.departure)) + (
            rf"$^{{\dagger {marks[row.source]}}}$" if row.source else ""
        )
        backbone = _literal(row.backbone + f", {' or '.join(row.tunings)}" * bool(row.tunings))
        # The braces keep a name that starts with [ or * from becoming an argument of the line break before it.
        yield _line([f"{{}}{method}", backbone, *(_cell(row.cells.get(column), best[column]) for column in columns)])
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
            identity = method, group.settings["model._target_"], name.backbone
            row = ours.setdefault(identity, Row(method, backbone_names[name.backbone], None))
            row.departure = layout.departure_of(group, results.world) or row.departure
            for metric in (*CURVE_COLUMNS, "accuracy"):
                if spread := group.spread("test", results.world, metric):
                    mean, _, deviation = layout.as_figure(spread).partition(" ± ")
                    row.cells[place, metric] = Cell(mean, rf"{{\scriptsize$\,\pm${deviation}}}" * bool(deviation))
            for metric, difference in results.paired.differences.get(group, {}).items():
                value, _, interval = layout.as_difference(difference).replace(" to ", ",").partition(" ")
                after = rf"{{\scriptsize\,${interval}$}}" * bool(interval)
                row.cells[place, f"{metric}_diff"] = Cell(f"${value}$", after, competes=False)
    backbones = list(dict.fromkeys(row.backbone for row in theirs.values()))
    return [*sorted(theirs.values(), key=lambda row: backbones.index(row.backbone)), *ours.values()]


def _backbone_names(names: Sequence[Name]) -> dict[str, str]:
    """The usual name of each backbone, or its full name where that would stand for two."""
    usual = {name.backbone: name.usual_backbone for name in names}
    uses = Counter(usual.values())
    return {full: short if uses[short] == 1 else full for full, short in usual.items()}


def _headings(results: Results) -> dict[str, str]:
    accuracy = {} if results.has_curves else {"accuracy": "Accuracy"}
    return CURVE_COLUMNS | accuracy | (_DIFFERENCES if results.paired.baseline else {})


def _titles(datasets: Sequence[Results]) -> list[str]:
    protocols = [results.groups[0].protocol for results in datasets]
    splits = Counter((protocol.dataset, protocol.topk) for protocol in protocols)
    return [
        DATASETS.get(name, name) + f", top-{topk}" * (topk > 1) + f", split {split[:8]}" * (splits[name, topk] > 1)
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
        notes = list(layout.our_notes(results.groups, results.world, bool(results.published), usual_names=True))
        if results.paired.baseline:
            notes.append(f"Differences are from {results.paired.baseline.name.usual}, with paired 95% intervals.")
        for note in notes:
            where.setdefault(note, []).append(title)
    for note, titles in where.items():
        yield note if len(titles) == len(datasets) else f"{note.removesuffix('.')} ({', '.join(titles)})."
    yield from layout.published_notes([row for results in datasets for row in results.published])


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _literal(text: str) -> str:
    return printable(text).translate(_LITERAL)
