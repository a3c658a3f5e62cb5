"""From a table and the user's choices to jobs, each with its settings and folder."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, get_args

from czsl.cli.overrides import quote_if_needed
from czsl.config.composition import CONFIG_DIR, compose
from czsl.config.migrations import method_digest
from czsl.config.schema import RunSettings
from czsl.models.builder import ModelBuilder
from czsl.preparation.config import VectorKind
from czsl.runs.folder import RunFolder
from czsl.utils.errors import CzslError, did_you_mean

from .rows import BACKBONES, Row
from .tables import Table

log = logging.getLogger("czsl.reproduce")

_OPTION_FOR = {"seed": "--seeds", "dataset": "--datasets", "experiment": "--datasets", "output_dir": "--output-dir"}


class Override(NamedTuple):
    """KEY=VALUE for all rows, or SCOPE:KEY=VALUE for those of one model or backbone."""

    scope: str | None
    key: str
    value: str

    @classmethod
    def parse(cls, text: str) -> "Override":
        target, equals, value = text.partition("=")
        scope, _, key = target.rpartition(":")
        if not equals or not key:
            raise CzslError(f"'{text}' is not an override. Write KEY=VALUE, such as trainer.epochs=5.")
        if option := _OPTION_FOR.get(key.lstrip("+")):
            raise CzslError(f"{text} cannot be an override here. Use {option}.")
        if key == "model":
            raise CzslError(f"{text} cannot be an override here: the table names its models. Remove it.")
        return cls(scope or None, key, value)

    def reaches(self, row: Row) -> bool:
        if self.key in row.switches:
            return False
        if self.scope is not None:
            return self.scope in (row.model, row.backbone)
        return row.backbone is None or self.key not in BACKBONES[row.backbone]


@dataclass(frozen=True, eq=False)
class Job:
    row: Row
    overrides: Sequence[str]  # for czsl train
    settings: RunSettings
    training: RunFolder

    @property
    def result(self) -> RunFolder:
        """The training run, or its re-evaluation."""
        suffix = "".join(f"-{value}" for value in self.row.at_inference.values())
        return RunFolder(self.training.path.with_name(self.training.path.name + suffix))


def plan(
    table: Table,
    datasets: Sequence[str],
    seeds: Sequence[int],
    overrides: Sequence[Override],
    runs_dir: Path,
    models: Sequence[str] | None = None,
) -> list[Job]:
    """Checks every job's config. Seed by seed, so that a sweep that is stopped early has whole tables."""
    _refuse_idle(overrides, table)
    chosen = _rows_of(table, models)
    if len(datasets) > 1 and any(override.key == "dataset.root" for override in overrides):
        raise CzslError(
            f"dataset.root cannot serve {', '.join(datasets)} at once. Choose one with --datasets, or set data_dir."
        )
    rows = []
    for dataset in dict.fromkeys(datasets):
        experiments = {model: _experiment(model, dataset) for model in dict.fromkeys(row.model for row in chosen)}
        rows += [(row, *_configure(row, experiments[row.model], overrides)) for row in chosen]
    return [
        Job(
            row,
            [*given, f"seed={seed}"],
            RunSettings.of(settings.to_dict() | {"seed": seed}),
            RunFolder(runs_dir / _name(settings) / f"seed{seed}"),
        )
        for seed in dict.fromkeys(seeds)
        for row, given, settings in rows
    ]


def require_word_vectors(jobs: Sequence[Job]) -> None:
    """Before the first run starts, so that a missing file is not found hours later."""
    missing: dict[tuple[str, Path], dict[str, None]] = {}
    for job in jobs:
        if job.training.is_finished:
            continue
        vectors = job.settings.labels.get("vectors")
        wanted = [*(vectors if isinstance(vectors, list) else [vectors]), job.settings.feasibility.vectors]
        for source, file in job.settings.word_vectors.files.items():
            if source in wanted and not file.is_file():
                missing.setdefault((source, file), {})[job.row.model] = None
    lines = [
        f"There are no word vectors at {file}, for {', '.join(models)}. Set word_vectors.{source}=FILE."
        + f" Or fetch them with: czsl prepare vectors={source}" * (source in get_args(VectorKind))
        for (source, file), models in missing.items()
    ]
    if lines:
        otherwise = "MODEL:labels.vectors=KIND gives a model other vectors, and --models runs only some rows."
        raise CzslError("\n".join([*lines, otherwise]))


def _rows_of(table: Table, models: Sequence[str] | None) -> list[Row]:
    known = list(dict.fromkeys(row.model for row in table.rows))
    for model in models or ():
        if model not in known:
            hint = did_you_mean(model, known) or f" Choose from: {', '.join(known)}."
            raise CzslError(f"{table.name} has no row of '{model}'.{hint}")
    return [row for row in table.rows if row.model in (models or known)]


def _refuse_idle(overrides: Sequence[Override], table: Table) -> None:
    scopes = sorted({scope for row in table.rows for scope in (row.model, row.backbone) if scope})
    for override in overrides:
        if override.scope not in (None, *scopes):
            raise CzslError(f"{table.name} has no row of '{override.scope}'. Choose from: {', '.join(scopes)}.")
        if not any(override.reaches(row) for row in table.rows):
            backbone = next((row.backbone for row in table.rows if row.backbone), None)
            is_backbone = backbone and override.key in BACKBONES[backbone]
            fix = f"Name the rows, as in {backbone}:{override.key}={override.value}." if is_backbone else "Remove it."
            raise CzslError(f"The rows of {table.name} set {override.key} themselves. {fix}")


def _experiment(model: str, dataset: str) -> list[str]:
    known = sorted(path.stem for path in (CONFIG_DIR / "dataset").glob("*.yaml"))
    if dataset not in known:
        hint = did_you_mean(dataset, known) or f" Choose from: {', '.join(known)}."
        raise CzslError(f"There is no dataset called '{dataset}'.{hint}")
    experiments = {path.stem for path in (CONFIG_DIR / "experiment").glob("*.yaml")}
    if f"{model}_{dataset}" in experiments:
        return [f"+experiment={model}_{dataset}"]
    has_custom = f"{model}_custom" in experiments
    stand_in = f"{model}_custom" if has_custom else f"model={model}"
    log.warning("There is no experiment %s_%s, so its rows take the values of %s.", model, dataset, stand_in)
    return [f"+experiment={stand_in}" if has_custom else stand_in, f"dataset={dataset}"]


def _configure(row: Row, experiment: Sequence[str], overrides: Sequence[Override]) -> tuple[list[str], RunSettings]:
    ordered = sorted(overrides, key=lambda override: override.scope is not None)
    chosen = {override.key: override.value for override in ordered if override.reaches(row)}
    values = dict(row.defaults) | ({"trainer.select_world": "open"} if row.open_world else {})
    if row.backbone and "backbone" not in chosen:
        values |= BACKBONES[row.backbone]
    values |= {**chosen, **row.switches}

    def composed() -> tuple[list[str], RunSettings]:
        given = [*experiment, *(quote_if_needed(f"{key}={value}", sweeping=False) for key, value in values.items())]
        return given, RunSettings.of(compose("train", given))

    given, settings = composed()
    if settings.dataset.is_benchmark and row.benchmark_defaults.keys() - values.keys():
        values = {**row.benchmark_defaults, **values}
        given, settings = composed()
    ModelBuilder(settings)
    return given, settings


def _name(settings: RunSettings) -> str:
    """From all that decides the result: tables share the runs they have in common, and no stale run is reused."""
    return f"{settings.name}-{method_digest(settings.to_dict())}"
