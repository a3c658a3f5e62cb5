"""A layout file: which rows, datasets and columns a paper's table has, under which names and in which order."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import AfterValidator, BeforeValidator

from czsl.config.composition import flatten
from czsl.config.validation import Settings, UserPath, parse
from czsl.data.text import open_text
from czsl.reporting.tables.columns import HEADINGS
from czsl.reporting.tables.groups import Group, LeftOut, Protocol
from czsl.reporting.tables.names import DATASETS, Title, as_override, differing_keys
from czsl.reporting.tables.published import compared_methods
from czsl.utils.errors import CzslError, brief, did_you_mean, first_few

TICK = "✓"
Sections = Mapping[Protocol, Sequence[Group]]


def _named(value: object) -> object:
    return value if isinstance(value, Mapping) else {"name": value}


def _as_mapping(value: object) -> object:
    """A list of keys stands for a mapping in which each has its usual name."""
    return {str(key): DATASETS.get(str(key), str(key)) for key in value} if isinstance(value, list) else value


def _known_column(name: str) -> str:
    if name.lower() not in HEADINGS:
        raise ValueError(f"there is no column '{name}'. Choose from: {', '.join(HEADINGS)}")
    return name.lower()


class Heading(Settings):
    """A name, and the LaTeX that stands for it in comparison.tex."""

    name: str
    latex: str | None = None


class RowLayout(Heading):
    """A row's name, and which runs it holds: those that fit all that is given, or else those called `name`."""

    model: str | None = None  # or a row's name in a report without a layout
    where: dict[str, Any] = {}  # noqa: RUF012  (pydantic copies it)
    runs: UserPath | None = None

    def holds(self, group: Group) -> bool:
        """Whether the group belongs in this row."""
        called = self.model or (None if self.where or self.runs else self.name)
        folders = [run.path for run in (*group.runs, *group.repeats)]
        return (
            (called is None or group.answers_to(called))
            and (self.runs is None or any(folder.is_relative_to(self.runs) for folder in folders))
            and all(_are_equal(group.settings.get(key), value) for key, value in flatten(self.where).items())
        )


class Layout(Settings):
    """The keys of a layout file. Each may be left out. docs/evaluation.md describes them."""

    rows: list[Annotated[RowLayout, BeforeValidator(_named)]] | None = None
    datasets: Annotated[dict[str, str], BeforeValidator(_as_mapping)] | None = None
    columns: list[Annotated[str, AfterValidator(_known_column)]] | None = None
    ticks: Annotated[dict[str, Annotated[Heading, BeforeValidator(_named)]], BeforeValidator(_as_mapping)] = {}  # noqa: RUF012
    published: list[str] | None = None
    caption: str | None = None
    label: str = "tab"

    @classmethod
    def read(cls, path: Path) -> "Layout":
        """Raises a CzslError that names the file."""
        try:
            with open_text(path) as file:
                content = yaml.safe_load(file)
        except yaml.YAMLError as error:
            place = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
            raise CzslError(f"{path}{place} is not YAML: {getattr(error, 'problem', brief(error))}.") from error
        if not isinstance(content, dict):
            raise CzslError(f"{path} is no layout. It needs any of these keys: {', '.join(cls.model_fields)}.")
        try:
            return parse(cls, {key: value for key, value in content.items() if value is not None})
        except CzslError as error:
            raise CzslError(f"{path}: {error}") from None

    def arrange(self, sections: Sections) -> tuple[Sections, list[LeftOut]]:
        """The sections and their rows in the layout's order, and the runs that it has no place for."""
        groups = [group for section in sections.values() for group in section]
        keys = list(dict.fromkeys(key for group in groups for key in group.settings))
        _require("key", [*self.ticks, *(key for row in self.rows or () for key in flatten(row.where))], keys)
        _require("dataset", [*(self.datasets or ())], [protocol.dataset for protocol in sections])
        _require("published row", self.published or (), [row.method for row in compared_methods()])

        order = list(self.datasets or dict.fromkeys(protocol.dataset for protocol in sections))
        wanted = sorted((p for p in sections if p.dataset in order), key=lambda protocol: order.index(protocol.dataset))
        for row in self.rows or ():
            if not any(row.holds(group) for protocol in wanted for group in sections[protocol]):
                labels = first_few(list(dict.fromkeys(group.label for group in groups)), 10)
                raise CzslError(f"No run fits the layout's row '{row.name}'. The runs are: {labels}.")
        arranged = {protocol: rows for protocol in wanted if (rows := self._rows(sections[protocol]))}
        shown = {run for rows in arranged.values() for group in rows for run in group.runs}
        others = (run for group in groups for run in group.runs if run not in shown)
        return arranged, [LeftOut(run, "not in the layout") for run in dict.fromkeys(others)]

    def _rows(self, groups: Sequence[Group]) -> list[Group]:
        ticks = {key: _ticks(key, groups) for key in self.ticks}
        ticked = [replace(group, ticks=tuple(cells[group] for cells in ticks.values())) for group in groups]
        if self.rows is None:
            return ticked
        rows = []
        for place, row in enumerate(self.rows):
            fitting = sorted(filter(row.holds, ticked), key=lambda group: _ablation_order(group.ticks))
            if len({group.ticks for group in fitting}) < len(fitting):
                keys = [key for key in differing_keys([group.settings for group in fitting]) if key not in self.ticks]
                raise CzslError(
                    f"The layout's row '{row.name}' fits runs that differ in {first_few(keys)}. "
                    "Choose among them with `where`, or show the difference with `ticks`."
                )
            for group in fitting:
                name = group.name._replace(label=row.name, usual=row.name)
                title = Title((place, _ablation_order(group.ticks)), row.latex)
                on = zip(self.ticks.values(), group.ticks, strict=True)
                parts = tuple(f"{key.name} {tick}".removesuffix(f" {TICK}") for key, tick in on if tick)
                rows.append(replace(group, name=name, title=title, parts=parts if len(fitting) > 1 else None))
        return rows


def _ticks(key: str, groups: Sequence[Group]) -> dict[Group, str]:
    """A tick where a part is on. Where it is on in several ways, the value takes the tick's place."""
    values = {group: group.settings.get(key) for group in groups}
    on = {group: as_override(value) for group, value in values.items() if value and value != "none"}
    several = len(set(on.values())) > 1
    return {group: (on[group] if several else TICK) if group in on else "" for group in groups}


def _ablation_order(ticks: Sequence[str]) -> tuple[Any, ...]:
    """Fewer parts first, and among equals, those further left."""
    return sum(map(bool, ticks)), *((not tick, tick) for tick in ticks)


def _are_equal(setting: object, wanted: object) -> bool:
    with suppress(TypeError, ValueError):  # YAML reads 1e-3 as text
        return float(setting) == float(wanted)  # type: ignore[arg-type]
    return as_override(setting) == as_override(wanted)


def _require(what: str, wanted: Sequence[str], known: Sequence[str]) -> None:
    for name in wanted:
        if name not in known:
            hint = did_you_mean(name, set(known)) or f" There are: {first_few(list(dict.fromkeys(known)), 10)}."
            raise CzslError(f"The layout names the {what} '{name}', which this report does not have.{hint}")
