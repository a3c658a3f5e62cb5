"""Every method on one frozen backbone: both worlds, its cost, and the figure that was published on that backbone."""

from collections.abc import Sequence

from czsl.data.vocabulary import WORLDS
from czsl.reporting.tables import Comparison, Group
from czsl.reporting.tables.columns import as_figure, cell
from czsl.reporting.tables.grid import Grid, Line, departure_of, marked, our_notes, published_notes
from czsl.reporting.tables.groups import ranked
from czsl.reporting.tables.names import DATASETS
from czsl.reporting.tables.published import PublishedRow, compared_methods

_HEADER = (
    *("Method", "Held-out names", "Seeds", "Parameters", "Minutes"),
    *("Closed AUC", "Closed HM", "Published AUC", "Open AUC", "Open HM", "Published AUC"),
)
_LEGEND = (
    "Test figures in percent: mean ± standard deviation over seeds, ranked by closed-world validation AUC. "
    "Held-out names: whether the names of unseen pairs entered training. Parameters are those that train. "
    "Minutes are one run's epochs with their validation, without encoding the images."
)


def leaderboards(comparison: Comparison) -> list[Grid]:
    """One per dataset."""
    return [_leaderboard(ranked(groups, "closed"), comparison.remarks) for groups in comparison.sections.values()]


def _leaderboard(groups: Sequence[Group], remarks: Sequence[str]) -> Grid:
    published = {(group, world): row for group in groups for world in WORLDS if (row := _published(group, world))}
    lines = []
    for group in groups:
        label = marked(group.label, departure_of(group, "open"))
        cells = [label, "yes" if group.saw_held_out_names else "no", str(len(group.members))]
        cells += [cell(group, "closed", cost, {}) for cost in ("parameters", "train_minutes")]
        for world in WORLDS:
            row = published.get((group, world))
            cells += [as_figure(group.spread("test", world, metric)) for metric in ("auc", "hm")]
            cells.append(f"{row.figures['auc']} ({row.source})" if row else "-")
        lines.append(Line(cells))
    notes = [_LEGEND, *our_notes(groups, "open", bool(published)), *published_notes(list(published.values()))]
    if inferred := dict.fromkeys(row.method for row in published.values() if row.tuning != "frozen"):
        notes.append(f"That the published backbone was frozen is inferred for: {', '.join(inferred)}.")
    protocol = groups[0].protocol
    backbones = ", ".join(dict.fromkeys(group.name.usual_backbone for group in groups))
    title = f"{DATASETS.get(protocol.dataset, protocol.dataset)}, frozen {backbones}, top-{protocol.topk}"
    return Grid(title, _HEADER, lines, 2, [*notes, *remarks])


def _published(group: Group, world: str) -> PublishedRow | None:
    wanted = group.label, group.name.usual_backbone, group.protocol.dataset, world, group.protocol.topk
    rows = (row for row in compared_methods() if row.tuning.startswith("frozen") and "auc" not in row.misprinted)
    return next((row for row in rows if (row.method, row.backbone, row.dataset, row.world, 1) == wanted), None)
