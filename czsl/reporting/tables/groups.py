"""Runs that differ only in their seed."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from czsl.reporting.tables.naming import as_override, differing_keys, labels_of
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
    label: str
    members: Sequence[FinishedRun]  # one per seed
    differences: Mapping[str, Any]  # its values of the keys that differ among the groups of its protocol

    @property
    def runs(self) -> list[RunFolder]:
        return [member.folder for member in self.members]

    @property
    def protocol(self) -> Protocol:
        return self.members[0].protocol

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.members[0].settings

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


def group_runs(runs: Sequence[FinishedRun], names: Mapping[Path, str]) -> tuple[list[Group], list[LeftOut]]:
    """Of one protocol. A seed counts once, since a copy or a second evaluation would shrink the spread."""
    keys = differing_keys([run.settings for run in runs])
    by_identity: dict[tuple[str, ...], dict[int, FinishedRun]] = {}
    repeats = {}
    # Training runs first: only they have the checkpoints and history that a report shows.
    for run in sorted(runs, key=lambda run: not run.folder.is_training_run):
        name = names.get(run.folder.path, "")
        identity = name, *(as_override(run.settings.get(key)) for key in keys if not name)
        first = by_identity.setdefault(identity, {}).setdefault(run.seed, run)
        if first is not run:
            repeats[run.folder] = f"same settings and seed as {first.folder.path}"

    seeds = [sorted(by_seed.values(), key=lambda run: run.seed) for by_seed in by_identity.values()]
    labels = labels_of([members[0].settings for members in seeds])
    groups = []
    for (name, *_), members, label in zip(by_identity, seeds, labels, strict=True):
        differences = {key: members[0].settings[key] for key in keys if key in members[0].settings}
        groups.append(Group(name or label, members, differences))
    return groups, [LeftOut(*repeat) for repeat in repeats.items()]
