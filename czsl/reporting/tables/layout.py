"""Which rows, columns and notes the table of one dataset and world has."""

from collections.abc import Iterator, Sequence

from czsl.reporting.tables.formats import Grid, Line
from czsl.reporting.tables.groups import Group, Spread, ranking_metric
from czsl.reporting.tables.published import PAPERS, PublishedRow

_CURVE_COLUMNS = {"auc": "AUC", "hm": "HM", "seen": "Seen", "unseen": "Unseen"}
_PRIMITIVE_COLUMNS = {"attr_acc": "Attr", "obj_acc": "Obj"}
_ADE_PRIMITIVE_COLUMNS = {"attr_acc_unseen_bias": "Attr", "obj_acc_unseen_bias": "Obj"}

LEGEND = (
    "Test figures in percent: mean ± standard deviation over seeds. "
    "AUC 95% is the bootstrap interval over test images, averaged over seeds."
)


def results_grid(groups: Sequence[Group], published: Sequence[PublishedRow], world: str) -> Grid:
    """A published row follows our row of the same name; the others come last."""
    beside_ade = any("attr_acc_unseen_bias" in row.figures for row in published)
    columns = _CURVE_COLUMNS | (_ADE_PRIMITIVE_COLUMNS if beside_ade else _PRIMITIVE_COLUMNS)
    if not all(group.spread("test", world, "auc") for group in groups):
        columns["accuracy"] = "Accuracy"
    validated = ranking_metric(groups, world)

    def ours(group: Group) -> Line:
        figures = [_figure(group.spread("test", world, metric)) for metric in columns]
        low, high = (group.spread("test", world, end) for end in ("auc_low", "auc_high"))
        interval = f"{_figure(Spread(low.mean, None))} to {_figure(Spread(high.mean, None))}" if low and high else "-"
        validation = _figure(group.spread("val", world, validated))
        return Line([group.label, *["ours"] * bool(published), str(len(group.members)), validation, *figures, interval])

    def theirs(row: PublishedRow) -> Line:
        name = row.name if row.backbone in row.name or row.name in labels else f"{row.name} ({row.backbone})"
        return Line([name, f"published, {row.table}", "", "", *(row.figures.get(m, "-") for m in columns), ""], True)

    labels = {group.label for group in groups}
    lines = []
    for group in groups:
        lines += [ours(group), *(theirs(row) for row in published if row.name == group.label)]
    lines += [theirs(row) for row in published if row.name not in labels]

    protocol = groups[0].protocol
    title = f"{protocol.dataset}, {world} world, top-{protocol.topk}, split {protocol.split_fingerprint[:8]}"
    validation = "Val AUC" if validated == "auc" else "Val accuracy"
    header = ["Model", *["Source"] * bool(published), "Seeds", validation, *columns.values(), "AUC 95%"]
    notes = list(_notes(groups, published, world))
    if beside_ade:
        notes.append("Attr and Obj are taken at the largest unseen bias, as ADE's published ones appear to be.")
    return Grid(title, header, lines, 1 + bool(published), notes)


def _figure(spread: Spread | None) -> str:
    if spread is None:
        return "-"
    digits = 2 if spread.mean < 10 else 1  # open-world AUCs on the large benchmarks are near 1
    return f"{spread.mean:.{digits}f}" + ("" if spread.deviation is None else f" ± {spread.deviation:.{digits}f}")


def _notes(groups: Sequence[Group], published: Sequence[PublishedRow], world: str) -> Iterator[str]:
    def which(chosen: Sequence[Group]) -> str:
        return "all our rows" if len(chosen) == len(groups) else "; ".join(group.label for group in chosen)

    if leaking := [group for group in groups if group.settings.get("model.negatives") in ("closed", "open")]:
        yield f"Trained with held-out pair names as negatives: {which(leaking)}."
    if world == "open" and (filtered := [group for group in groups if group.settings.get("feasibility.vectors")]):
        yield f"With a feasibility filter: {which(filtered)}."
    comparability = groups[0].members[0].comparability
    if skipped := sum(comparability.get("skipped_images", {}).values()):
        yield f"Bad images left out of the dataset: {skipped:,}."
    if published and (counts := comparability.get("unlike_published")):
        found = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())
        yield f"Not the published split, so our rows do not compare with the published ones: it has {found}."
    for paper in dict.fromkeys(row.table.paper for row in published):
        yield f"{paper.upper()} tables: copied from {PAPERS[paper]}."
