"""What a reader must know before comparing the rows of a table."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from czsl.reporting.tables.groups import Group
from czsl.reporting.tables.published import PAPERS, PublishedRow
from czsl.utils.errors import CzslError
from czsl.utils.output import isolated


class Departure(NamedTuple):
    """How a row is not the method that its name stands for in the papers."""

    mark: str  # beside the row's name
    note: str


def departure_of(group: Group, world: str) -> Departure | None:
    """Read from the settings, so that runs of earlier releases are marked too."""
    model, settings = group.name.model, group.settings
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
    return f"{name} [{departure.mark}]" if departure else name


def our_notes(groups: Sequence[Group], world: str, beside_published: bool, usual_names: bool = False) -> Iterator[str]:
    def which(chosen: Sequence[Group]) -> str:
        names = (isolated(group.name.usual if usual_names else group.label) for group in chosen)
        return "all our rows" if len(chosen) == len(groups) else "; ".join(names)

    departures = {group: departure for group in groups if (departure := departure_of(group, world))}
    for departure in dict.fromkeys(departures.values()):
        yield f"{departure.note}: {which([group for group in departures if departures[group] == departure])}."
    if shortened := [group for group in groups if group.budget == "cpu"]:
        yield f"Trained on a short schedule (budget=cpu), not the published one: {which(shortened)}."
    if leaking := [group for group in groups if group.saw_held_out_names]:
        yield f"Trained with held-out pair names as negatives or inputs: {which(leaking)}."
    if world == "open" and (filtered := [group for group in groups if group.settings.get("feasibility.vectors")]):
        yield f"With a feasibility filter: {which(filtered)}."
    if unsure := [g for g in groups if any(run.comparability["may_score_training_images"] for run in g.members)]:
        yield f"From older weights whose training images are unknown, and may be among those scored: {which(unsure)}."
    comparability = groups[0].members[0].comparability
    if trained_on := sum(comparability.get("training_images_left_out", {}).values()):
        yield f"Images left out of val and test, as the weights were trained on them: {trained_on:,}."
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
