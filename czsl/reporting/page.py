"""report.html: the tables and every figure in one file that needs no other."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

import czsl
from czsl.files import write_text
from czsl.reporting.figures.curves import MOST_OVERLAID
from czsl.reporting.figures.drawing import drawing
from czsl.reporting.sections import Section, add_curves, add_details, add_training_curves
from czsl.reporting.settings import ReportSettings
from czsl.reporting.tables import Comparison, Group

FIGURES = "figures"
_OUR_FIGURE = re.compile(
    r"(curves\d*|unfinished|run\d+)-"
    r"(unseen-seen|training|accuracy-map|confusions|rarity|(right|wrong)-examples|attention|embeddings)\.(png|pdf)"
)


def write_report(comparison: Comparison, settings: ReportSettings, output_dir: Path) -> Path:
    """Also saves each figure as PNG and PDF, under figures/. Returns the page's path."""
    with drawing():
        sections = list(_sections(comparison, settings, output_dir / FIGURES))
    templates = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html").render(
        title=", ".join(folder.name for folder in settings.runs),
        tables=comparison.as_html(),
        sections=sections,
        groups=len(comparison.groups),
        detailed=settings.detailed,
        figures=FIGURES,
        version=czsl.__version__,
    )
    write_text(output_dir / "report.html", page)
    _remove_stale_figures(output_dir / FIGURES, sections)
    return output_dir / "report.html"


def _remove_stale_figures(folder: Path, sections: Sequence[Section]) -> None:
    """An earlier report's run1 may have been another run, and its figures would pass for this one's."""
    current = {plate.stem for section in sections for plate in section.plates}
    for file in folder.glob("*"):
        if _OUR_FIGURE.fullmatch(file.name) and file.stem not in current:
            file.unlink()


def _sections(comparison: Comparison, settings: ReportSettings, folder: Path) -> Iterator[Section]:
    rankings = [[group for group in comparison.groups if group.protocol == key] for key in comparison.sections]
    several = len(rankings) > 1
    for number, groups in enumerate(rankings, start=1):
        section = Section(f"curves{number}" if several else "curves", "Curves" + _on(groups[0]) * several, folder)
        add_curves(section, groups)
        yield section

    unfinished = [run for run, _ in comparison.left_out if not run.is_finished]
    if unfinished:
        section = Section("unfinished", "Unfinished runs", folder)
        if len(unfinished) > MOST_OVERLAID:
            section.introduction = f"The first {MOST_OVERLAID} of {len(unfinished)}."
        add_training_curves(section, {str(run.path): [run] for run in unfinished[:MOST_OVERLAID]})
        yield section

    # Each dataset's best comes before any dataset's second.
    by_rank = sorted(((rank, group) for groups in rankings for rank, group in enumerate(groups)), key=lambda x: x[0])
    for number, (_, group) in enumerate(by_rank[: settings.detailed], start=1):
        # The first seed and not the best, so that the figures show a typical run.
        seed, run = group.members[0].seed, group.runs[0]
        section = Section(f"run{number}", group.label + _on(group) * several, folder, f"Seed {seed}, in {run.path}.")
        add_details(section, run, settings)
        yield section


def _on(group: Group) -> str:
    dataset, split_fingerprint, topk = group.protocol
    return f" on {dataset} (top-{topk}, split {split_fingerprint[:8]})"
