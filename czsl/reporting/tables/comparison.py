"""From run folders to comparison.md, .csv and .tex. `compare` is the place to start reading."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Literal

from czsl.data.vocabulary import WORLDS
from czsl.evaluation.paired import PAIRED_METRICS, Difference
from czsl.reporting.tables.baseline import Paired, against_baseline, can_be_paired
from czsl.reporting.tables.columns import COST_COLUMNS, DIFFERENCE_COLUMNS
from czsl.reporting.tables.grid import (
    LEGEND,
    Grid,
    Line,
    Results,
    cost_grid,
    departure_of,
    html,
    markdown,
    results_grid,
)
from czsl.reporting.tables.groups import METRICS_IN_FILES, FinishedRun, Group, LeftOut, Protocol, ranked, tables_of
from czsl.reporting.tables.latex import as_latex
from czsl.reporting.tables.layout import Layout
from czsl.reporting.tables.names import as_override
from czsl.reporting.tables.published import PaperTable, PublishedRow, compared_methods, rows_of_table
from czsl.reporting.tables.tagging import tagging_grid
from czsl.runs.folder import RunFolder
from czsl.utils.errors import CzslError
from czsl.utils.files import write_text
from czsl.utils.output import as_csv

WhichPublished = Literal["all", "same_backbone", "none"]
TABLE_FILES = ("comparison.md", "comparison.csv", "comparison.tex")

Record = Mapping[str, object]

_FIGURES = {"val_auc": ("val", "auc")} | {metric: ("test", metric) for metric in METRICS_IN_FILES}
_INTERVAL_ENDS = ("auc_low", "auc_high", "hm_low", "hm_high")
_COLUMNS = (
    *("source", "label", "dataset", "split_fingerprint", "topk", "world", "seeds"),
    *(f"{name}{suffix}" for name in _FIGURES for suffix in ("", "_std")),
    *(*_INTERVAL_ENDS, "settings", "runs", "budget", "held_out_names", "backbone", "tuning", "origin", "note"),
    *COST_COLUMNS,
)
_DIFFERENCE_COLUMNS = {
    metric: [f"{metric}_diff{end}" for end in ("", "_low", "_high", "_p")] for metric in PAIRED_METRICS
}


@dataclass(frozen=True, eq=False)
class Comparison:
    """The tables of a set of runs, as `compare` returns them."""

    sections: Mapping[Protocol, Sequence[Group]]  # nothing is ranked across these
    left_out: Sequence[LeftOut]
    paper_table: PaperTable | None = None
    row_order: Sequence[str] = ()
    remarks: Sequence[str] = ()  # shown under the tables
    published: WhichPublished = "all"
    paired: Mapping[Protocol, Mapping[str, Paired]] = field(default_factory=dict)  # by world; empty without a baseline
    layout: Layout = field(default_factory=Layout)

    @cached_property
    def groups(self) -> list[Group]:
        """Section by section, best first: by validation in the world that picked the epochs, closed if they differ."""
        groups = []
        for section in self.sections.values():
            all_open = all(group.settings.get("trainer.select_world") == "open" for group in section)
            groups += ranked(section, "open" if all_open else "closed")
        return groups

    def as_text(self) -> str:
        """All tables, for a terminal."""
        return "\n\n".join([*(grid.as_text() for grid in self._grids), *self._legend()])

    def as_html(self) -> str:
        """A fragment. Rows have the class `ours` or `published`, and cells `text` or `number`."""
        legend = (f'<p class="note">{html(text)}</p>' for text in self._legend())
        return "\n".join([*(grid.as_html() for grid in self._grids), *legend])

    def write(self, folder: Path) -> list[Path]:
        """Writes comparison.md, .csv and .tex, and returns their paths."""
        parts = [*(grid.as_markdown() for grid in self._grids), *map(markdown, self._legend())]
        comments = [*self.remarks, *(f"Not in the tables: {run.path}: {reason}" for run, reason in self.left_out)]
        contents = {
            "md": "\n\n".join(parts) + "\n",
            "csv": _as_csv(self._records(), with_differences=bool(self.paired)),
            "tex": as_latex(list(self._tables()), comments),
        }
        for suffix, text in contents.items():
            write_text(folder / f"comparison.{suffix}", text)
        return [folder / f"comparison.{suffix}" for suffix in contents]

    def left_out_grids(self) -> list[Grid]:
        """Empty where every run is in a table."""
        lines = [Line([str(run.path), reason.replace("\n", " ")]) for run, reason in self.left_out]
        return [Grid("Runs that are not in the tables", ["Run", "Why"], lines, text_columns=2)] if lines else []

    def _legend(self) -> list[str]:
        order = "in the paper's order" if self.row_order or self.layout.rows else "ranked by validation"
        return [f"{LEGEND} Our rows are {order}.", *self.remarks] if self.sections else []

    def _tables(self) -> Iterator[Results]:
        for protocol, section in self.sections.items():
            published = self._published_beside(section)
            for world in WORLDS:
                paired = self.paired[protocol][world] if self.paired else Paired()
                if groups := [group for group in self._in_order(section, world) if group.members_in(world)]:
                    yield Results(world, groups, [row for row in published if row.world == world], paired, self.layout)

    def _in_order(self, section: Sequence[Group], world: str) -> Sequence[Group]:
        places = {label: place for place, label in enumerate(self.row_order)}
        by_place = sorted(ranked(section, world), key=lambda group: places.get(group.label, len(places)))
        return section if self.layout.rows else by_place

    def _published_beside(self, section: Sequence[Group]) -> list[PublishedRow]:
        protocol = section[0].protocol
        if self.published == "none" or protocol.topk != 1:
            return []
        rows = rows_of_table(self.paper_table, set(self.row_order)) if self.paper_table else compared_methods()
        if self.published == "same_backbone":
            backbones = {group.name.usual_backbone for group in section}
            rows = [row for row in rows if row.backbone in backbones]
        if (names := self.layout.published) is not None:
            rows = [row for name in names for row in rows if row.method == name]
        return [row for row in rows if row.dataset == protocol.dataset]

    @cached_property
    def _grids(self) -> list[Grid]:
        costs = (cost_grid(self._in_order(section, "closed"), self.layout) for section in self.sections.values())
        tagging = (tagging_grid(self._in_order(section, "open")) for section in self.sections.values())
        return [
            *filter(None, tagging),
            *map(results_grid, self._tables()),
            *filter(None, costs),
            *self.left_out_grids(),
        ]

    def _records(self) -> Iterator[Record]:
        for world, groups, published, paired, _ in self._tables():
            yield from (_our_record(group, world, paired.differences.get(group, {})) for group in groups)
            yield from map(_published_record, published)
        yield from map(_left_out_record, self.left_out)


def compare(
    runs: Sequence[RunFolder],
    names: Mapping[Path, str] | None = None,
    paper_table: PaperTable | None = None,
    *,
    baseline: Sequence[RunFolder] = (),
    published: WhichPublished = "all",
    layout: Layout | None = None,
) -> Comparison:
    """Groups runs into rows by their settings, with a table for each dataset and world.

    Args:
        runs: the folders. One that is unfinished or unreadable is listed under the tables.
        names: the row's name for each run's path, in place of one made from its settings.
        paper_table: a paper's table to follow. Give `names` in its order.
        baseline: runs that join the tables. Every row gets its paired difference from theirs.
        published: which of the papers' figures to show beside ours.
        layout: chooses, names and orders the rows, datasets and columns.
    """
    layout = layout or Layout()
    names = names or {}
    finished = []
    left_out = []
    for folder in dict.fromkeys([*runs, *baseline]):
        try:
            finished.append(FinishedRun.read(folder))
        except CzslError as error:
            left_out.append(LeftOut(folder, str(error)))
    sections, repeats = tables_of(finished, names, lambda run: not baseline or can_be_paired(run))
    if baseline:
        _require_common_images(sections, runs, baseline, dict(left_out))
    arranged, unplaced = layout.arrange(sections)
    if unpaired := [column for column in layout.columns or () if column in DIFFERENCE_COLUMNS and not baseline]:
        raise CzslError(f"The layout's column {unpaired[0]} needs a row to differ from. Add baseline=RUN.")
    if baseline and {run for run, _ in [*left_out, *repeats, *unplaced]} >= set(baseline) and unplaced:
        raise CzslError(f"The layout has no row for the baseline {baseline[0].path}. Add one.")
    left_out += [*repeats, *unplaced]
    paired = {protocol: against_baseline(groups, baseline) for protocol, groups in arranged.items() if baseline}
    row_order = list(dict.fromkeys(names.values())) if paper_table else []
    return Comparison(arranged, left_out, paper_table, row_order, published=published, paired=paired, layout=layout)


def _require_common_images(
    sections: Mapping[Protocol, Sequence[Group]],
    runs: Sequence[RunFolder],
    baseline: Sequence[RunFolder],
    unusable: Mapping[RunFolder, str],
) -> None:
    if all(run in unusable for run in baseline):
        raise CzslError(f"The baseline {baseline[0].path} is {unusable[baseline[0]]}. Choose a finished run.")
    folders = ({run for group in groups for run in (*group.runs, *group.repeats)} for groups in sections.values())
    if not any(found.intersection(runs) and found.intersection(baseline) for found in folders):
        raise CzslError(
            f"The baseline {baseline[0].path} has another dataset, split or topk than every finished run. "
            "Choose one that was tested on the same images."
        )


def _our_record(group: Group, world: str, differences: Mapping[str, Difference]) -> Record:
    record: dict[str, object] = {
        "source": "ours",
        "label": group.full_label,
        **group.protocol._asdict(),
        "world": world,
    }
    for name, (split, metric) in _FIGURES.items():
        record[name], record[f"{name}_std"] = group.spread(split, world, metric) or (None, None)
    for end in _INTERVAL_ENDS:
        record[end], _ = group.spread("test", world, end) or (None, None)
    for metric, difference in differences.items():
        record |= zip(_DIFFERENCE_COLUMNS[metric], difference, strict=True)
    return record | {
        **{name: group.cost(name) for name in COST_COLUMNS},
        "seeds": len(group.members_in(world)),
        "settings": " ".join(f"{key}={as_override(value)}" for key, value in group.differences.items()),
        "runs": ";".join(str(member.folder.path) for member in group.members_in(world)),
        "budget": group.budget,
        "held_out_names": None if group.is_outside else group.saw_held_out_names,
        "backbone": group.name.usual_backbone,
        "note": f"{departure.note}." if (departure := departure_of(group, world)) else "",
    }


def _published_record(row: PublishedRow) -> Record:
    identity = {"source": f"published, {row.table}", "label": row.name, "dataset": row.dataset, "world": row.world}
    figures = {metric: Decimal(text) for metric, text in row.figures.items()}
    note = f"Misprinted: {', '.join(row.misprinted)}. " * bool(row.misprinted) + row.note
    details = {"backbone": row.backbone, "tuning": row.tuning, "origin": row.origin, "note": note}
    return {**identity, "topk": 1, **figures, "settings": row.backbone, **details}


def _left_out_record(left_out: LeftOut) -> Record:
    return {"source": "left out", "label": left_out.reason, "runs": str(left_out.run.path)}


def _as_csv(records: Iterable[Record], with_differences: bool) -> str:
    differences = [column for columns in _DIFFERENCE_COLUMNS.values() for column in columns if with_differences]
    header = [*_COLUMNS, *differences]
    return as_csv(header, (list(map(record.get, header)) for record in records))
