"""From run folders to tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

from czsl.data.vocabulary import WORLDS
from czsl.errors import CzslError
from czsl.files import write_text
from czsl.reporting.tables import spreadsheet
from czsl.reporting.tables.formats import Grid, Line
from czsl.reporting.tables.groups import Group, LeftOut, group_runs, ranked
from czsl.reporting.tables.layout import LEGEND, results_grid
from czsl.reporting.tables.published import MAIN_TABLES, PaperTable, PublishedRow, published_rows
from czsl.reporting.tables.reading import FinishedRun, Protocol
from czsl.runs.folder import RunFolder


@dataclass(frozen=True, eq=False)
class Comparison:
    sections: Mapping[Protocol, Sequence[Group]]  # nothing is ranked across these
    left_out: Sequence[LeftOut]
    paper_table: PaperTable | None = None
    row_order: Sequence[str] = ()
    remarks: Sequence[str] = ()  # shown under the tables

    @property
    def groups(self) -> list[Group]:
        """Section by section, best first: by validation in the world that picked the epochs, closed if they differ."""
        groups = []
        for section in self.sections.values():
            all_open = all(group.settings.get("trainer.select_world") == "open" for group in section)
            groups += ranked(section, "open" if all_open else "closed")
        return groups

    def as_text(self) -> str:
        return "\n\n".join([*(grid.as_text() for grid in self._grids()), *self._legend()])

    def as_html(self) -> str:
        """A fragment. Rows have the class `ours` or `published`, and cells `text` or `number`."""
        legend = (f'<p class="note">{escape(text)}</p>' for text in self._legend())
        return "\n".join([*(grid.as_html() for grid in self._grids()), *legend])

    def write(self, folder: Path) -> list[Path]:
        """Writes comparison.md, .csv and .tex, and returns their paths."""
        grids, legend = self._grids(), self._legend()
        latex_notes = [f"% {text}" for text in (r"Needs \usepackage{booktabs}.", *legend)]
        contents = {
            "md": "\n\n".join([*(grid.as_markdown() for grid in grids), *legend]) + "\n",
            "csv": spreadsheet.as_csv(self._records()),
            "tex": "\n\n".join(["\n".join(latex_notes), *(grid.as_latex() for grid in grids)]) + "\n",
        }
        for suffix, text in contents.items():
            write_text(folder / f"comparison.{suffix}", text)
        return [folder / f"comparison.{suffix}" for suffix in contents]

    def _legend(self) -> list[str]:
        order = "in the paper's order" if self.row_order else "ranked by validation"
        return [f"{LEGEND} Our rows are {order}.", *self.remarks] if self.sections else []

    def _tables(self) -> Iterator[tuple[list[Group], list[PublishedRow], str]]:
        sources = (self.paper_table,) if self.paper_table else MAIN_TABLES
        for protocol, section in self.sections.items():
            for world in WORLDS:
                published = [
                    row
                    for row in published_rows()
                    if row.table in sources and (row.dataset, row.world, 1) == (protocol.dataset, world, protocol.topk)
                ]
                yield sorted(ranked(section, world), key=self._place), published, world

    def _place(self, group: Group) -> int:
        return self.row_order.index(group.label) if group.label in self.row_order else len(self.row_order)

    def _grids(self) -> list[Grid]:
        grids = [results_grid(*table) for table in self._tables()]
        if self.left_out:
            lines = [Line([str(run.path), reason]) for run, reason in self.left_out]
            grids.append(Grid("Runs that are not in the tables", ["Run", "Why"], lines, text_columns=2))
        return grids

    def _records(self) -> Iterator[spreadsheet.Record]:
        for groups, published, world in self._tables():
            yield from (spreadsheet.our_record(group, world) for group in groups)
            yield from map(spreadsheet.published_record, published)
        yield from map(spreadsheet.left_out_record, self.left_out)


def compare(
    runs: Sequence[RunFolder], names: Mapping[Path, str] | None = None, paper_table: PaperTable | None = None
) -> Comparison:
    """To lay out one of a paper's tables, give it, and in `names` each run's row there, in the paper's order."""
    names = names or {}
    by_protocol: dict[Protocol, list[FinishedRun]] = {}
    left_out = []
    for folder in runs:
        try:
            run = FinishedRun.read(folder)
        except CzslError as error:
            left_out.append(LeftOut(folder, str(error)))
        else:
            by_protocol.setdefault(run.protocol, []).append(run)
    sections = {}
    for protocol, comparable in by_protocol.items():
        sections[protocol], repeats = group_runs(comparable, names)
        left_out += repeats
    return Comparison(sections, left_out, paper_table, list(dict.fromkeys(names.values())))
