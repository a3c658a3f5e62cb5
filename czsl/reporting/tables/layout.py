"""Which rows and columns the table of one dataset and world has."""

from collections.abc import Sequence
from typing import NamedTuple

from czsl.evaluation.metrics import FEWEST_FOR_INTERVAL
from czsl.evaluation.paired import Difference
from czsl.reporting.tables.baseline import Paired
from czsl.reporting.tables.formats import Grid, Line
from czsl.reporting.tables.groups import Group, Spread, ranking_metric
from czsl.reporting.tables.notes import departure_of, marked, our_notes, published_notes
from czsl.reporting.tables.published import PublishedRow
from czsl.utils.output import isolated

CURVE_COLUMNS = {"auc": "AUC", "hm": "HM", "seen": "Seen", "unseen": "Unseen"}
_PRIMITIVE_COLUMNS = {"attr_acc": "Attr", "obj_acc": "Obj"}
_ADE_PRIMITIVE_COLUMNS = {"attr_acc_unseen_bias": "Attr", "obj_acc_unseen_bias": "Obj"}

LEGEND = (
    "Test figures in percent: mean ± standard deviation over seeds. "
    "AUC 95% is the bootstrap interval over test images, averaged over seeds. "
    f"Intervals need {FEWEST_FOR_INTERVAL} seen and {FEWEST_FOR_INTERVAL} unseen test images."
)


class Results(NamedTuple):
    """Of one protocol in one world: what every format shows."""

    world: str
    groups: Sequence[Group]
    published: Sequence[PublishedRow]
    paired: Paired

    @property
    def has_curves(self) -> bool:
        return all(group.spread("test", self.world, "auc") for group in self.groups)


def results_grid(results: Results) -> Grid:
    """A published row follows our row of the same name; the others come last."""
    world, groups, published, paired = results
    beside_ade = any("attr_acc_unseen_bias" in row.figures for row in published)
    columns = CURVE_COLUMNS | (_ADE_PRIMITIVE_COLUMNS if beside_ade else _PRIMITIVE_COLUMNS)
    if not results.has_curves:
        columns["accuracy"] = "Accuracy"
    compared = {"auc": "AUC diff", "hm": "HM diff"} if paired.baseline else {}
    validated = ranking_metric(groups, world)

    def ours(group: Group) -> Line:
        cells = [marked(group.label, departure_of(group, world)), *["ours"] * bool(published), str(len(group.members))]
        cells += [as_figure(group.spread("val", world, validated))]
        cells += [as_figure(group.spread("test", world, metric)) for metric in columns]
        low, high = (group.spread("test", world, end) for end in ("auc_low", "auc_high"))
        cells += [" to ".join(as_figure(Spread(end.mean, None)) for end in (low, high)) if low and high else "-"]
        return Line(cells + [as_difference(paired.differences.get(group, {}).get(metric)) for metric in compared])

    def theirs(row: PublishedRow) -> Line:
        setting = row.tuning if row.backbone in row.name else f"{row.backbone}, {row.tuning}"
        figures = [row.figures.get(metric, "-") + "*" * (metric in row.misprinted) for metric in columns]
        cells = [f"{row.name} ({setting})", f"published, {row.source}", "", "", *figures, ""]
        return Line(cells + [""] * len(compared), is_published=True)

    labels = {group.label for group in groups}
    lines = []
    for group in groups:
        lines += [ours(group), *(theirs(row) for row in published if row.name == group.label)]
    lines += [theirs(row) for row in published if row.name not in labels]

    protocol = groups[0].protocol
    title = f"{isolated(protocol.dataset)}, {world} world, top-{protocol.topk}, split {protocol.split_fingerprint[:8]}"
    validation = "Val AUC" if validated == "auc" else "Val accuracy"
    header = ["Model", *["Source"] * bool(published), "Seeds", validation, *columns.values(), "AUC 95%"]
    notes = [*paired.notes, *our_notes(groups, world, bool(published)), *published_notes(published)]
    if beside_ade:
        notes.append("Attr and Obj are taken at the largest unseen bias, as ADE's published ones appear to be.")
    return Grid(title, [*header, *compared.values()], lines, 1 + bool(published), notes)


def as_figure(spread: Spread | None) -> str:
    if spread is None:
        return "-"
    digits = 2 if spread.mean < 10 else 1  # open-world AUCs on the large benchmarks are near 1
    return f"{spread.mean:.{digits}f}" + ("" if spread.deviation is None else f" ± {spread.deviation:.{digits}f}")


def as_difference(difference: Difference | None) -> str:
    if difference is None:
        return "-"
    if not any(difference):
        return "0"
    value, low, high = difference
    return f"{value:+.2f}" + ("" if low is None else f" ({low:+.2f} to {high:+.2f})")
