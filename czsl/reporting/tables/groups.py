"""The rows of a table: finished runs, read from their folders and grouped where they differ only in their seed."""

import statistics
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from czsl.cache.digests import Digests, digest_of
from czsl.config.migrations import method_settings
from czsl.config.schema import is_among
from czsl.data.vocabulary import WORLDS
from czsl.evaluation.metrics import interval_of
from czsl.reporting.tables.names import METHODS, Name, Title, as_override, differing_keys, names_of
from czsl.runs.folder import RunFolder
from czsl.runs.identity import IMAGES, TRAINING_IMAGES, WEIGHTS, Identity, versions
from czsl.utils.errors import CzslError, brief

METRICS = ("auc", "hm", "seen", "unseen", "attr_acc", "obj_acc", "attr_acc_unseen_bias", "obj_acc_unseen_bias")
METRICS_IN_FILES = (*METRICS, "accuracy", "exact_auc", "exact_hm")


class Protocol(NamedTuple):
    """Runs compare only where all of this is the same."""

    dataset: str
    split_fingerprint: str
    topk: int


@dataclass(frozen=True, eq=False)
class FinishedRun:
    """What a table needs of one run's folder."""

    folder: RunFolder
    protocol: Protocol
    seed: int
    settings: dict[str, Any]  # dotted keys
    comparability: dict[str, Any]
    values: dict[tuple[str, str, str], float | None]  # by split, world and metric
    identity: Identity
    costs: dict[str, float | None] = field(default_factory=dict)  # by the names of `columns.COST_COLUMNS`
    outside_name: str | None = None  # of another program's scores, which have one world and no validation
    is_benchmark: bool = True
    experiment: str | None = None  # that the user typed, on a dataset of their own
    versions: dict[str, str] = field(default_factory=dict)  # those of `settings` that `_told_apart` added

    @classmethod
    def read(cls, folder: RunFolder) -> "FinishedRun":
        """The CzslError says why a run cannot be in a table."""
        if not folder.is_taken:
            raise CzslError("not started: it is waiting, or it failed before its first epoch")
        try:
            config = folder.config()
            provenance = folder.provenance()
            if not folder.is_finished:
                raise CzslError(f"unfinished, {len(folder.history())} of {config['trainer']['epochs']} epochs done")
            protocol = Protocol(str(config["dataset"]["name"]), str(provenance["split_fingerprint"]), config["topk"])
            if "scores_sha256" in provenance:
                seed = 2**32 + int(provenance["scores_sha256"][:12], 16)  # no seed of ours, so it is paired with none
                name = str(config["name"])
                return cls(folder, protocol, seed, {"name": name}, {}, _values(folder, True), Identity(), {}, name)
            comparability = dict(provenance["comparability"])
            settings = method_settings(config)
            settings |= {
                key: comparability[key] for key in ("started_with", "checkpoint", "adapt") if key in comparability
            }
            adaptation = dict(comparability.get("adaptation", {}))
            seed = int(config["seed"]) + (adaptation.pop("order", 0) << 40)  # each order of the images counts as one
            settings |= {f"adaptation.{key}": value for key, value in adaptation.items()}
            identity = Identity.recorded_in(provenance)
            comparability["may_score_training_images"] = _may_score_training_images(provenance, identity)
            costs = {"parameters": provenance.get("trained_parameters"), "train_minutes": folder.train_minutes()}
            costs["images_per_second"] = provenance.get("images_per_second")
            run = cls(folder, protocol, seed, settings, comparability, _values(folder), identity, costs)
            if config["dataset"].get("published"):
                return run
            return replace(run, is_benchmark=False, experiment=config.get("experiment_name"))
        except OSError as error:
            raise CzslError(f"unreadable: {brief(error)}") from error
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise CzslError(f"unreadable: its files are incomplete ({brief(error)})") from error


def _may_score_training_images(provenance: dict[str, Any], identity: Identity) -> bool:
    """Only weights of version 0.2 or earlier can, and only on another split than they were trained on."""
    own = provenance["split_fingerprint"]
    earlier = provenance.get("init_from", {}).get("split_fingerprint", own)
    is_other_split = earlier != own or TRAINING_IMAGES in identity.input_digests
    return is_other_split and not provenance.get("knows_training_images")


def _values(folder: RunFolder, is_outside: bool = False) -> dict[tuple[str, str, str], float | None]:
    results = folder.results()
    values = {}
    for split in ["test"] if is_outside else ["val", "test"]:
        for world in results[split] if is_outside else WORLDS:
            metrics = results[split][world]
            found = {name: metrics[name] for name in METRICS_IN_FILES}
            for name in "auc", "hm":
                found[f"{name}_low"], found[f"{name}_high"] = interval_of(metrics, name) or (None, None)
            for name, value in found.items():
                values[split, str(world), name] = None if value is None else float(value)
    return values


class Spread(NamedTuple):
    """A metric over seeds."""

    mean: float
    deviation: float | None  # the sample standard deviation; None for one seed


class LeftOut(NamedTuple):
    """A run that is in no table, and why."""

    run: RunFolder
    reason: str


@dataclass(frozen=True, eq=False)
class Group:
    """A table's row: the runs that differ only in their seed."""

    name: Name
    members: Sequence[FinishedRun]  # one per seed
    differences: Mapping[str, Any]  # its values of the keys that differ among the groups of its protocol
    repeats: Sequence[RunFolder]  # further runs of one of its seeds
    title: Title | None = None  # with a layout
    ticks: tuple[str, ...] = ()  # a cell for each of the layout's tick columns
    parts: tuple[str, ...] | None = None  # the names of those that are on, where only they tell it from another row

    @property
    def label(self) -> str:
        return self.name.label

    @property
    def full_label(self) -> str:
        """For a figure, which has no tick columns."""
        return self.label + f" ({', '.join(self.parts) or 'no part'})" if self.parts is not None else self.label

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
        return str(self.settings.get("budget", ""))

    @property
    def is_outside(self) -> bool:
        """Whether it holds another program's scores."""
        return self.members[0].outside_name is not None

    @property
    def is_adapted(self) -> bool:
        """Whether it learnt from the test images, so that it is not ranked with the others."""
        return "adapt" in self.settings

    @property
    def saw_held_out_names(self) -> bool:
        """Runs from before `held_out_names` was recorded could see them only as negatives."""
        as_negatives = self.settings.get("model.negatives") in ("closed", "open")
        return bool(self.members[0].comparability.get("held_out_names", as_negatives))

    def spread(self, split: str, world: str, metric: str) -> Spread | None:
        """The mean and standard deviation over the seeds, or None if a seed lacks the metric."""
        members = self.members_in(world)
        values = [value for member in members if (value := member.values.get((split, world, metric))) is not None]
        if not values or len(values) < len(members):
            return None
        return Spread(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)

    def members_in(self, world: str) -> list[FinishedRun]:
        """Those with results in that world: all, unless they are another program's scores."""
        return [member for member in self.members if ("test", world, "accuracy") in member.values]

    def cost(self, name: str) -> float | None:
        """The mean over the seeds that recorded it."""
        known = [cost for member in self.members if (cost := member.costs.get(name)) is not None]
        return statistics.mean(known) if known else None

    def answers_to(self, text: str) -> bool:
        """Whether `text` is its label, its usual name or its model, in any letter case."""
        names = (
            self.label,
            self.full_label,
            self.name.usual,
            self.name.model,
            METHODS.get(self.name.model, self.name.model),
        )
        return text.casefold() in map(str.casefold, names)


def ranking_metric(groups: Sequence[Group], world: str) -> str:
    """Accuracy stands in where the validation split has no curve."""
    return "auc" if all(group.is_outside or group.spread("val", world, "auc") for group in groups) else "accuracy"


def ranked(groups: Sequence[Group], world: str) -> list[Group]:
    """The groups by their validation result in `world`, best first, and then those with test-time adaptation."""
    metric = ranking_metric(groups, world)
    return sorted(groups, key=lambda g: (g.is_adapted, -(g.spread("val", world, metric) or Spread(0, None)).mean))


def tables_of(
    runs: Sequence[FinishedRun], names: Mapping[Path, str], is_preferred: Callable[[RunFolder], bool]
) -> tuple[dict[Protocol, list[Group]], list[LeftOut]]:
    """Each protocol's rows, and the runs that only repeat another. Of such runs, one that `is_preferred` counts."""
    by_protocol: dict[Protocol, list[FinishedRun]] = {}
    ours = [run for run in runs if run.outside_name is None]
    joined: dict[tuple[str, int], dict[Protocol, None]] = {}
    for run, told in zip(ours, _told_apart(ours), strict=True):
        by_protocol.setdefault(told.protocol, []).append(told)
        joined.setdefault(run.protocol[1:], {})[told.protocol] = None
    for run in runs:  # another program's scores join every table of their split, whatever a config calls it
        for protocol in joined.get(run.protocol[1:], [run.protocol]) if run.outside_name else ():
            by_protocol.setdefault(protocol, []).append(replace(run, protocol=protocol))
    grouped = {protocol: _group_runs(alike, names, is_preferred) for protocol, alike in by_protocol.items()}
    repeats = [run for _, left_out in grouped.values() for run in left_out]
    return {protocol: groups for protocol, (groups, _) in grouped.items()}, repeats


def _told_apart(runs: Sequence[FinishedRun]) -> list[FinishedRun]:
    """Runs whose settings name the same thing may have read different content.

    Other images give a run another protocol. Other weights, files or code give it one more setting, and so another row.
    """
    found = _versions(runs, [run.protocol.split_fingerprint for run in runs], lambda run: run.identity.about(IMAGES))
    runs = [
        replace(run, protocol=run.protocol._replace(split_fingerprint=found[run])) if run in found else run
        for run in runs
    ]
    added: dict[FinishedRun, dict[str, str]] = {run: {} for run in runs}
    for run, version in _versions(runs, [run.protocol for run in runs], _training_images).items():
        added[run][TRAINING_IMAGES] = version
    classes = {key for run in runs for key in run.identity.source_digests}
    subjects = {subject for run in runs for subject in run.identity.subjects()} - {IMAGES, TRAINING_IMAGES}
    for subject in sorted(subjects):
        scopes = [_what_names(subject, run, subject in classes) for run in runs]
        key = "source" if subject in classes else "weights" if subject.startswith(WEIGHTS) else f"{subject}.content"
        for run, version in _versions(runs, scopes, lambda run, of=subject: run.identity.about(of)).items():  # type: ignore[misc]
            added[run][key] = digest_of([added[run][key], version])[:8] if key in added[run] else version
    return [replace(run, settings=run.settings | added[run], versions=added[run]) for run in runs]


def _versions(
    runs: Sequence[FinishedRun], scopes: Sequence[Hashable], record_of: Callable[[FinishedRun], Digests]
) -> dict[FinishedRun, str]:
    """Only of the runs whose scope holds several versions. A run whose scope is None has no part in it."""
    found: dict[FinishedRun, str] = {}
    for scope in set(scopes) - {None}:
        alike = [run for run, own in zip(runs, scopes, strict=True) if own == scope]
        names = versions(list(map(record_of, alike)))
        if len(set(names)) > 1:
            found.update(zip(alike, names, strict=True))
    return found


def _training_images(run: FinishedRun) -> Digests:
    return {TRAINING_IMAGES: run.identity.input_digests.get(TRAINING_IMAGES, "the dataset's own")}


def _what_names(subject: str, run: FinishedRun, is_class: bool) -> str | None:
    """The settings under which two runs are taken to have read the same."""
    if is_class:
        return subject if repr(subject) in str(list(run.settings.values())) else None
    keys = sorted(key for key in run.settings if is_among(key, (subject,)) or is_among(subject, (key,)))
    return str([(key, run.settings[key]) for key in keys]) if keys else None


def _group_runs(
    runs: Sequence[FinishedRun], names: Mapping[Path, str], is_preferred: Callable[[RunFolder], bool]
) -> tuple[list[Group], list[LeftOut]]:
    """Of one protocol. A seed counts once, since a copy or a second evaluation would shrink the spread."""
    keys = differing_keys([run.settings for run in runs if run.outside_name is None])
    by_identity: dict[tuple[str, ...], dict[int, list[FinishedRun]]] = {}
    # Then training runs: only they have the checkpoints and history that a report shows.
    for run in sorted(runs, key=lambda run: (not is_preferred(run.folder), not run.folder.is_training_run)):
        given = names.get(run.folder.path, "")
        identity = given, *(as_override(run.settings.get(key)) for key in keys if not given or key in run.versions)
        identity = ("", "outside", run.outside_name) if run.outside_name else identity
        by_identity.setdefault(identity, {}).setdefault(run.seed, []).append(run)

    seeds = [[by_seed[seed] for seed in sorted(by_seed)] for by_seed in by_identity.values()]
    settings = [of_group[0][0].settings for of_group in seeds]
    ours = [of_group[0][0] for of_group in seeds if of_group[0][0].outside_name is None]
    own_names: dict[FinishedRun, Name] = {}
    for adapt in {run.settings.get("adapt") for run in ours}:  # apart, so that a plain run is named as without them
        alike = [run for run in ours if run.settings.get("adapt") == adapt]
        for run, name in zip(alike, names_of([r.settings for r in alike], [r.experiment for r in alike]), strict=True):
            own_names[run] = name._replace(label=f"{name.label} adapt={adapt}") if adapt else name
    groups = []
    left_out = []
    for (given, *_), of_group, own in zip(by_identity, seeds, settings, strict=True):
        repeats = [
            LeftOut(run.folder, f"same settings and seed as {first.folder.path}")
            for first, *others in of_group
            for run in others
        ]
        outside = of_group[0][0].outside_name
        name = Name(outside, outside, outside, "", "") if outside else own_names[of_group[0][0]]
        if given:
            if sum(other == given for other, *_ in by_identity) > 1:
                given += "".join(f" {key}={version}" for key, version in of_group[0][0].versions.items())
            name = name._replace(label=given, usual=given.removesuffix(f", {name.usual_backbone}"))
        differences = {key: own[key] for key in keys if key in own}
        groups.append(Group(name, [first for first, *_ in of_group], differences, [run for run, _ in repeats]))
        left_out += repeats
    return groups, left_out
