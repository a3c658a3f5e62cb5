"""What a reader must know before comparing the rows of a table."""

from collections.abc import Iterator, Sequence

from czsl.output import isolated
from czsl.reporting.tables.groups import Group
from czsl.reporting.tables.published import PAPERS, PublishedRow


def our_notes(groups: Sequence[Group], world: str, beside_published: bool, usual_names: bool = False) -> Iterator[str]:
    def which(chosen: Sequence[Group]) -> str:
        names = (isolated(group.name.usual if usual_names else group.label) for group in chosen)
        return "all our rows" if len(chosen) == len(groups) else "; ".join(names)

    if shortened := [group for group in groups if group.budget == "cpu"]:
        yield f"Trained on a short schedule (budget=cpu), not the published one: {which(shortened)}."
    if leaking := [group for group in groups if group.saw_held_out_names]:
        yield f"Trained with held-out pair names as negatives or inputs: {which(leaking)}."
    if world == "open" and (filtered := [group for group in groups if group.settings.get("feasibility.vectors")]):
        yield f"With a feasibility filter: {which(filtered)}."
    comparability = groups[0].members[0].comparability
    if skipped := sum(comparability.get("skipped_images", {}).values()):
        yield f"Bad images left out of the dataset: {skipped:,}."
    if beside_published and (counts := comparability.get("unlike_published")):
        found = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())
        yield f"Not the published split, so our rows do not compare with the published ones: it has {found}."


def published_notes(rows: Sequence[PublishedRow]) -> Iterator[str]:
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
