"""The table of one dataset and world: its rows, columns and footnotes, for a terminal, Markdown or HTML."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

from czsl.evaluation.metrics import FEWEST_FOR_INTERVAL
from czsl.reporting.tables.baseline import Paired
from czsl.reporting.tables.columns import (
    COST_COLUMNS,
    CURVE_COLUMNS,
    DIFFERENCE_COLUMNS,
    HEADINGS,
    METRIC_COLUMNS,
    cell,
)
from czsl.reporting.tables.groups import Group, ranking_metric
from czsl.reporting.tables.layout import Layout
from czsl.reporting.tables.published import PAPERS, PublishedRow
from czsl.utils.errors import CzslError
from czsl.utils.output import as_table, isolated, printable

LEGEND = (
    "Test figures in percent: mean ± standard deviation over seeds. "
    "A bias towards unseen pairs trades seen for unseen accuracy: AUC is the area under that curve, and HM its best "
    "harmonic mean. Seen and Unseen are each the best at a bias of its own, so no model has both at once. "
    "AUC 95% is the bootstrap interval over test images, averaged over seeds. "
    f"Intervals need {FEWEST_FOR_INTERVAL} seen and {FEWEST_FOR_INTERVAL} unseen test images."
)


class Line(NamedTuple):
    """One row of a grid."""

    cells: Sequence[str]
    is_published: bool = False


@dataclass(frozen=True)
class Grid:
    """A table of text, with its title and footnotes."""

    title: str
    header: Sequence[str]
    lines: Sequence[Line]
    text_columns: int  # these come first; the others hold numbers
    notes: Sequence[str] = ()

    def as_text(self) -> str:
        """For a terminal."""
        return "\n".join([printable(self.title), self._table("plain", printable), *map(printable, self.notes)])

    def as_markdown(self) -> str:
        """A heading, a pipe table and the footnotes."""
        return "\n\n".join([f"### {markdown(self.title)}", self._table("pipe", markdown), *map(markdown, self.notes)])

    def as_html(self) -> str:
        """A table element and the footnotes."""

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


class Results(NamedTuple):
    """Of one protocol in one world: what every format shows."""

    world: str
    groups: Sequence[Group]
    published: Sequence[PublishedRow]
    paired: Paired
    layout: Layout = Layout()

    def cell(self, group: Group, column: str) -> str:
        """The text of one of our rows in a column."""
        return cell(group, self.world, column, self.paired.differences.get(group, {}))

    @property
    def has_curves(self) -> bool:
        return all(group.spread("test", self.world, "auc") for group in self.groups)


def results_grid(results: Results) -> Grid:
    """A published row follows our row of the same name; the others come last."""
    world, groups, published, paired, layout = results
    beside_ade = layout.columns is None and any("attr_acc_unseen_bias" in row.figures for row in published)
    columns = layout.columns or [
        *("seeds", f"val_{ranking_metric(groups, world)}", *CURVE_COLUMNS),
        *(f"{primitive}_acc{'_unseen_bias' * beside_ade}" for primitive in ("attr", "obj")),
        *["accuracy"] * (not results.has_curves),
        "auc_interval",
        *(DIFFERENCE_COLUMNS if paired.baseline else ()),
    ]

    def ours(group: Group) -> Line:
        names = [marked(group.label, departure_of(group, world)), *["ours"] * bool(published), *group.ticks]
        return Line(names + [results.cell(group, column) for column in columns])

    def theirs(row: PublishedRow) -> Line:
        setting = row.tuning if row.backbone in row.name else f"{row.backbone}, {row.tuning}"
        figures = dict.fromkeys(METRIC_COLUMNS, "-") | {"backbone": row.backbone} | row.figures
        cells = [figures.get(column, "") + "*" * (column in row.misprinted) for column in columns]
        return Line([f"{row.name} ({setting})", f"published, {row.source}", *[""] * len(layout.ticks), *cells], True)

    labels = {group.label for group in groups}
    lines = []
    for group in groups:
        lines += [ours(group), *(theirs(row) for row in published if row.name == group.label)]
    lines += [theirs(row) for row in published if row.name not in labels]

    protocol = groups[0].protocol
    dataset = isolated((layout.datasets or {}).get(protocol.dataset, protocol.dataset))
    title = f"{dataset}, {world} world, top-{protocol.topk}, split {protocol.split_fingerprint[:8]}"
    header = ["Model", *["Source"] * bool(published), *(tick.name for tick in layout.ticks.values())]
    notes = [*paired.notes, *our_notes(groups, world, bool(published)), *published_notes(published)]
    if beside_ade:
        notes.append("Attr and Obj are taken at the largest unseen bias, as ADE's published ones appear to be.")
    return Grid(title, [*header, *map(HEADINGS.__getitem__, columns)], lines, 1 + bool(published), notes)


def cost_grid(groups: Sequence[Group], layout: Layout) -> Grid | None:
    """Of one protocol's rows. None where no run recorded a cost."""
    rows = [[cell(group, "closed", column, {}) for column in COST_COLUMNS] for group in groups]
    if all(text == "-" for row in rows for text in row):
        return None
    dataset = groups[0].protocol.dataset
    header = ["Model", *(tick.name for tick in layout.ticks.values()), *COST_COLUMNS.values()]
    lines = [Line([group.label, *group.ticks, *row]) for group, row in zip(groups, rows, strict=True)]
    note = (
        "Parameters are those that train. Minutes are one run's epochs with their validation, without encoding the "
        "images. Images/s is of prediction from pixels, or from the features of backbone=features. Both times are "
        "those of the machine that made the run."
    )
    return Grid(f"Cost on {isolated((layout.datasets or {}).get(dataset, dataset))}", header, lines, 1, [note])


def markdown(text: str) -> str:
    """Escapes text for Markdown."""
    return re.sub(r"([\\|*`<\[\]~$]|&(?=#?\w+;)|(?<!\w)_|_(?!\w))", r"\\\1", printable(text))


def html(text: str) -> str:
    """Escapes text for HTML."""
    return escape(printable(text))


class Departure(NamedTuple):
    """How a row is not the method that its name stands for in the papers."""

    mark: str  # beside the row's name
    note: str


def departure_of(group: Group, world: str) -> Departure | None:
    """Read from the settings, so that runs of earlier releases are marked too."""
    model = group.name.model
    settings = group.settings
    if group.is_adapted:
        return Departure("adapted", "Adapted on the test images, which is another protocol, so it is not ranked")
    if model == "plid" and settings.get("model.descriptions") is None:
        return Departure("templates", "Not PLID as published, but with templates for a language model's descriptions")
    if model == "troika" and settings.get("model.shortlist") is not None:
        return Departure("shortlist", "Not Troika as published, but with its traction only for a shortlist of pairs")
    if model == "cape" and world == "open":
        try:
            pairs = group.runs[0].test_predictions()["train_images"].size
        except (CzslError, KeyError):
            return Departure(
                "approximate?", "Perhaps not CAPE as published: test_predictions.npz, which tells, is lost"
            )
        if pairs > settings["model.exact_open_pairs"]:
            return Departure(
                "approximate", "Not CAPE as published, but with attention only to the closed world's pairs"
            )
    return None


def marked(name: str, departure: Departure | None) -> str:
    """A row's name, with the mark of its departure from the paper."""
    return f"{name} [{departure.mark}]" if departure else name


def our_notes(groups: Sequence[Group], world: str, beside_published: bool, usual_names: bool = False) -> Iterator[str]:
    """The footnotes that a reader needs before comparing our rows."""

    def which(chosen: Sequence[Group]) -> str:
        names = (
            isolated(group.name.usual if usual_names and not group.title else group.full_label) for group in chosen
        )
        return "all our rows" if len(chosen) == len(groups) else "; ".join(dict.fromkeys(names))

    departures = {group: departure for group in groups if (departure := departure_of(group, world))}
    for departure in dict.fromkeys(departures.values()):
        yield f"{departure.note}: {which([group for group in departures if departures[group] == departure])}."
    if outside := [group for group in groups if group.is_outside]:
        yield f"Scores that another program gave, put through the same evaluator: {which(outside)}."
    if shortened := [group for group in groups if group.budget == "cpu"]:
        yield f"Trained on a short schedule (budget=cpu), not the published one: {which(shortened)}."
    if leaking := [group for group in groups if group.saw_held_out_names]:
        yield f"Trained with held-out pair names as negatives or inputs: {which(leaking)}."
    if world == "open" and (filtered := [group for group in groups if group.settings.get("feasibility.vectors")]):
        yield f"With a feasibility filter: {which(filtered)}."
    if unsure := [g for g in groups if any(run.comparability.get("may_score_training_images") for run in g.members)]:
        yield f"From older weights whose training images are unknown, and may be among those scored: {which(unsure)}."
    comparability = next((group.members[0].comparability for group in groups if not group.is_outside), {})
    if trained_on := sum(comparability.get("training_images_left_out", {}).values()):
        yield f"Images left out of val and test, as the weights were trained on them: {trained_on:,}."
    if skipped := sum(comparability.get("skipped_images", {}).values()):
        yield f"Bad images left out of the dataset: {skipped:,}."
    if beside_published and (counts := comparability.get("unlike_published")):
        found = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())
        yield f"Not the published split, so our rows do not compare with the published ones: it has {found}."


def published_notes(rows: Sequence[PublishedRow]) -> Iterator[str]:
    """The footnotes and citations of the published rows."""
    noted: dict[tuple[str, str, bool], dict[str, None]] = {}
    for row in rows:
        if row.note:
            noted.setdefault((str(row.table), row.note, bool(row.misprinted)), {})[row.name] = None
    for (table, note, is_misprint), names in noted.items():
        first, *others = names
        subject = table if others or first == table else f"{first}, in {table}"
        yield f"{'* Misprinted: ' * is_misprint}{subject}. {note}"
    if papers := dict.fromkeys(PAPERS[row.table.paper] for row in rows):
        yield f"Published rows are copied from: {'; '.join(f'{name} ({citation})' for name, citation in papers)}."
