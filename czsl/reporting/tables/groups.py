"""Runs that differ only in their seed."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from czsl.reporting.tables.naming import Name, as_override, differing_keys, names_of
from czsl.reporting.tables.reading import FinishedRun, Protocol
from czsl.runs.folder import RunFolder


class Spread(NamedTuple):
    mean: float
    deviation: float | None  # the sample standard deviation; None for one seed


class LeftOut(NamedTuple):
    run: RunFolder
    reason: str


@dataclass(frozen=True, eq=False)
class Group:
    name: Name
    members: Sequence[FinishedRun]  # one per seed
    differences: Mapping[str, Any]  # its values of the keys that differ among the groups of its protocol
    repeats: Sequence[RunFolder]  # further runs of one of its seeds

    @property
    def label(self) -> str:
        return self.name.label

    @property
    def runs(self) -> list[RunFolder]:
        return [member.folder for member in self.members]

    @property
    def protocol(self) -> Protocol:
        return self.members[0].protocol

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.members[0].settings

    @property
    def budget(self) -> str:
        return str(self.settings["budget"])

    @property
    def saw_held_out_names(self) -> bool:
        """Runs from before `held_out_names` was recorded could see them only as negatives."""
        as_negatives = self.settings.get("model.negatives") in ("closed", "open")
        return bool(self.members[0].comparability.get("held_out_names", as_negatives))

    def spread(self, split: str, world: str, metric: str) -> Spread | None:
        values = [value for member in self.members if (value := member.values[split, world, metric]) is not None]
        if len(values) < len(self.members):
            return None
        return Spread(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)


def ranking_metric(groups: Sequence[Group], world: str) -> str:
    """Accuracy stands in where the validation split has no curve."""
    return "auc" if all(group.spread("val", world, "auc") for group in groups) else "accuracy"


def ranked(groups: Sequence[Group], world: str) -> list[Group]:
    metric = ranking_metric(groups, world)
    return sorted(groups, key=lambda group: -(group.spread("val", world, metric) or Spread(0, None)).mean)


def _with_known_source(runs: Sequence[FinishedRun]) -> list[FinishedRun]:
    """The first release recorded no digest of a user's class. Its runs join the one version that later runs have."""
    sources: dict[str, set[str]] = {}
    for run in runs:
        if "source" in run.settings:
            sources.setdefault(run.settings["model._target_"], set()).add(run.settings["source"])
    only = {target: {"source": min(found)} for target, found in sources.items() if len(found) == 1}
    return [replace(run, settings=only.get(run.settings.get("model._target_", ""), {}) | run.settings) for run in runs]


def group_runs(
    runs: Sequence[FinishedRun], names: Mapping[Path, str], is_preferred: Callable[[RunFolder], bool]
) -> tuple[list[Group], list[LeftOut]]:
    """Of one protocol. A seed counts once, since a copy or a second evaluation would shrink the spread."""
    runs = _with_known_source(runs)
    keys = differing_keys([run.settings for run in runs])
    by_identity: dict[tuple[str, ...], dict[int, list[FinishedRun]]] = {}
    # Then training runs: only they have the checkpoints and history that a report shows.
    for run in sorted(runs, key=lambda run: (not is_preferred(run.folder), not run.folder.is_training_run)):
        given = names.get(run.folder.path, "")
        identity = given, *(as_override(run.settings.get(key)) for key in keys if not given)
        by_identity.setdefault(identity, {}).setdefault(run.seed, []).append(run)

    seeds = [[by_seed[seed] for seed in sorted(by_seed)] for by_seed in by_identity.values()]
    settings = [of_group[0][0].settings for of_group in seeds]
    groups, left_out = [], []
    for (given, *_), of_group, name, own in zip(by_identity, seeds, names_of(settings), settings, strict=True):
        repeats = [
            LeftOut(run.folder, f"same settings and seed as {first.folder.path}")
            for first, *others in of_group
            for run in others
        ]
        if given:
            name = name._replace(label=given, usual=given.removesuffix(f", {name.usual_backbone}"))
        differences = {key: own[key] for key in keys if key in own}
        groups.append(Group(name, [first for first, *_ in of_group], differences, [run for run, _ in repeats]))
        left_out += repeats
    return groups, left_out
