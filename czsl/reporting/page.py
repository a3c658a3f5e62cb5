"""report.html: the tables and every figure in one file that needs no other."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

import czsl
from czsl.reporting.figures.drawing import drawing
from czsl.reporting.figures.overlays import MOST_OVERLAID
from czsl.reporting.sections import Section, add_curves, add_details, add_training_curves
from czsl.reporting.settings import ReportSettings
from czsl.reporting.tables import Comparison, Group
from czsl.reporting.tables.reading import Protocol
from czsl.utils.errors import CzslError, did_you_mean, first_few
from czsl.utils.files import write_text
from czsl.utils.output import isolated, printable

FIGURES = "figures"


def write_report(comparison: Comparison, settings: ReportSettings, output_dir: Path) -> None:
    """Writes report.html, and each figure as PNG and PDF under figures/."""
    with drawing():
        sections = list(_sections(comparison, settings, output_dir / FIGURES))
    templates = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,  # a path need not be UTF-8
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html").render(
        title=", ".join(isolated(folder.name) for folder in settings.runs),
        tables=comparison.as_html(),
        sections=sections,
        groups=len(comparison.groups),
        detailed=settings.detailed,
        figures=FIGURES,
        version=czsl.__version__,
    )
    write_text(output_dir / "report.html", page)


def _sections(comparison: Comparison, settings: ReportSettings, folder: Path) -> Iterator[Section]:
    rankings: dict[Protocol, list[Group]] = {}
    for group in comparison.groups:
        rankings.setdefault(group.protocol, []).append(group)
    several = len(rankings) > 1
    chosen = set(_named(settings.curves, comparison.groups) if settings.curves else comparison.groups)
    for number, groups in enumerate(rankings.values(), start=1):
        if shown := [group for group in groups if group in chosen]:
            section = Section(f"curves{number}" if several else "curves", "Curves" + _on(groups[0]) * several, folder)
            add_curves(section, shown)
            yield section

    unfinished = [run for run, _ in comparison.left_out if not run.is_finished]
    if unfinished:
        section = Section("unfinished", "Unfinished runs", folder)
        if len(unfinished) > MOST_OVERLAID:
            section.introduction = f"The first {MOST_OVERLAID} of {len(unfinished)}."
        add_training_curves(section, {str(run.path): [run] for run in unfinished[:MOST_OVERLAID]})
        yield section

    # Each dataset's best comes before any dataset's second.
    by_rank = sorted((placed for groups in rankings.values() for placed in enumerate(groups)), key=lambda x: x[0])
    for number, (_, group) in enumerate(by_rank[: settings.detailed], start=1):
        # The first seed and not the best, so that the figures show a typical run.
        seed, run = group.members[0].seed, group.runs[0]
        title = isolated(group.label) + _on(group) * several
        section = Section(f"run{number}", title, folder, f"Seed {seed}, in {run.path}.")
        add_details(section, run, settings)
        yield section


def _named(wanted: Sequence[str], groups: Sequence[Group]) -> Iterator[Group]:
    """A model's name stands for all of its rows."""
    for text in wanted:
        found = [g for g in groups if text.lower() in (g.label.lower(), g.name.model.lower(), g.name.usual.lower())]
        if not found:
            known = list(dict.fromkeys([*(group.name.model for group in groups), *(group.label for group in groups)]))
            hint = did_you_mean(text, known) or f" Choose from: {first_few(known, 10)}."
            raise CzslError(f"curves= names '{text}', which is neither a model nor a row of the tables.{hint}")
        yield from found


def _on(group: Group) -> str:
    dataset, split_fingerprint, topk = group.protocol
    return f" on {isolated(dataset)} (top-{topk}, split {split_fingerprint[:8]})"
