"""report.html: the tables and every figure with its caption, in one file that needs no other."""

import base64
import io
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

import czsl
from czsl.reporting.arguments import ReportSettings
from czsl.reporting.figures import curves, mistakes
from czsl.reporting.figures.mistakes import Outcomes
from czsl.reporting.figures.style import DPI, MOST_OVERLAID, figure_style, save_figure
from czsl.reporting.tables import Comparison, Group
from czsl.reporting.tables.groups import Protocol
from czsl.runs.folder import RunFolder
from czsl.utils.errors import CzslError, did_you_mean, first_few
from czsl.utils.files import write_text
from czsl.utils.output import isolated, printable

log = logging.getLogger(__name__)

FIGURES = "figures"


PAGE_DPI = 100  # screen pixels for an inch of a figure, so that type has one size throughout the page
BANDS = "A line is the mean over seeds, and its band reaches from the lowest seed to the highest."


def write_report(comparison: Comparison, settings: ReportSettings, output_dir: Path) -> None:
    """Writes report.html, and each figure as PNG and PDF under figures/."""
    with figure_style():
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


class Plate(NamedTuple):
    """A figure as the page shows it."""

    title: str
    caption: str
    stem: str  # of its files
    data_url: str
    width: int
    height: int


@dataclass
class Section:
    """A headed part of the page, with its figures and a list of those that had to be left out."""

    key: str  # its anchor, and the start of its figures' file names
    title: str
    folder: Path
    introduction: str = ""
    plates: list[Plate] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    def add(self, name: str, title: str, caption: str, figure: Figure | None, otherwise: str | None = None) -> None:
        """`otherwise` says why there is no figure, where that needs saying."""
        if figure is None:
            self.left_out += [f"{title}: {otherwise}"] if otherwise else []
            return
        stem = f"{self.key}-{name}"
        image = save_figure(figure, self.folder / stem)
        packed = io.BytesIO()
        image.convert("RGB").save(packed, "WEBP", quality=85, method=2)  # a fifth of the PNG's size for photos
        url = f"data:image/webp;base64,{base64.b64encode(packed.getvalue()).decode()}"
        self.plates.append(Plate(title, caption, stem, url, *(side * PAGE_DPI // DPI for side in image.size)))

    def lacks(self, what: str, why: object) -> None:
        """Records and logs that a figure is left out."""
        self.left_out.append(f"{what}: {why}")
        log.warning("%s", printable(f"Left out of '{self.title}': {what.lower()}. {' '.join(str(why).split())}"))


def _sections(comparison: Comparison, settings: ReportSettings, folder: Path) -> Iterator[Section]:
    rankings: dict[Protocol, list[Group]] = {}
    for group in comparison.groups:
        rankings.setdefault(group.protocol, []).append(group)
    several = len(rankings) > 1
    chosen = set(_named(settings.curves, comparison.groups) if settings.curves else comparison.groups)
    for number, groups in enumerate(rankings.values(), start=1):
        if shown := [group for group in groups if group in chosen]:
            section = Section(f"curves{number}" if several else "curves", "Curves" + _on(groups[0]) * several, folder)
            _add_curves(section, shown)
            yield section

    unfinished = [run for run, _ in comparison.left_out if not run.is_finished]
    if unfinished:
        section = Section("unfinished", "Unfinished runs", folder)
        if len(unfinished) > MOST_OVERLAID:
            section.introduction = f"The first {MOST_OVERLAID} of {len(unfinished)}."
        _add_training_curves(section, {str(run.path): [run] for run in unfinished[:MOST_OVERLAID]})
        yield section

    # Each dataset's best comes before any dataset's second.
    by_rank = sorted((placed for groups in rankings.values() for placed in enumerate(groups)), key=lambda x: x[0])
    for number, (_, group) in enumerate(by_rank[: settings.detailed], start=1):
        # The first seed and not the best, so that the figures show a typical run.
        seed = group.members[0].seed
        run = group.runs[0]
        title = isolated(group.label) + _on(group) * several
        section = Section(f"run{number}", title, folder, f"Seed {seed}, in {run.path}.")
        _add_details(section, run, settings)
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


def _add_curves(section: Section, groups: list[Group]) -> None:
    """`groups` are of one protocol, best first."""
    overlaid = groups[:MOST_OVERLAID]
    if len(overlaid) < len(groups):
        section.introduction = (
            f"The best {len(overlaid)} of {len(groups)} settings, by validation. curves= picks others."
        )
    section.add(
        "unseen-seen",
        "Unseen-seen curves",
        f"Test accuracy as the bias for unseen pairs grows. {BANDS} AUC is the area under the line.",
        curves.unseen_seen_curves(overlaid),
        otherwise="a curve needs test images of both seen and unseen pairs.",
    )
    _add_training_curves(section, {group.label: group.runs for group in overlaid})
    for number, (key, series) in enumerate(curves.swept_keys(groups), start=1):
        caption = f"{BANDS} Choose a value on validation, not on test."
        section.add(f"sweep{number}", f"AUC by {key}", caption, curves.auc_against(key, series))


def _add_training_curves(section: Section, runs: dict[str, list[RunFolder]]) -> None:
    try:
        figure = curves.training_curves({label: [run.history() for run in seeds] for label, seeds in runs.items()})
    except CzslError as error:
        section.lacks("Training curves", error)
        return
    caption = f"{BANDS} Models have different losses, so compare the shapes of those curves and not their heights."
    section.add("training", "Training curves", caption, figure, otherwise="no epoch of training is recorded.")


def _add_details(section: Section, run: RunFolder, settings: ReportSettings) -> None:
    try:
        outcomes = Outcomes.read(run, settings.world)
    except CzslError as error:
        section.lacks("All figures", error)
        return
    section.introduction += (
        f" Top-1 predictions in the {settings.world} world, at the bias chosen on validation: "
        f"{outcomes.is_right().sum():,} of {len(outcomes.images):,} test images are right."
    )
    _add_mistakes(section, outcomes)
    if not settings.sample_images:
        section.left_out.append("Examples, attention and embeddings: sample_images=0 turns them off.")
        return
    try:
        _add_pictures(section, run, outcomes, settings)
    except CzslError as error:
        section.lacks("Examples, attention and embeddings", error)


def _add_mistakes(section: Section, outcomes: Outcomes) -> None:
    extent = mistakes.map_extent(outcomes)
    (attributes, objects) = outcomes.train_images.shape
    caption = f"A pair with fewer than {mistakes.FEW_IMAGES} test images shows their number: right/all."
    if (len(extent.attributes), len(extent.objects)) != (attributes, objects):
        caption += (
            f" Shown are the most tested {len(extent.attributes)} of {attributes:,} attributes and "
            f"{len(extent.objects)} of {objects:,} objects, with {extent.images:,} of the test images."
        )
    section.add("accuracy-map", "Accuracy by pair", caption, mistakes.accuracy_map(outcomes, extent))
    section.add(
        "confusions",
        "Commonest confusions",
        "The images mistaken in this way, out of all test images with that true label.",
        mistakes.confusion_bars(outcomes),
        otherwise="every prediction is right.",
    )
    section.add(
        "rarity",
        "Accuracy by how rare the primitive is",
        "How often the predicted pair has the right attribute, or object. The rarest are on the left.",
        mistakes.rarity_bars(outcomes),
    )
    section.add(
        "acceptance",
        "Accuracy against the share accepted",
        "What comes of accepting the predictions above some probability, and leaving the others for review.",
        mistakes.acceptance_curve(outcomes),
    )


def _add_pictures(section: Section, run: RunFolder, outcomes: Outcomes, settings: ReportSettings) -> None:
    from czsl.reporting.figures.inspection import Inspection  # here, as no other figure needs torch

    log.info("Running the model of %s on sample images.", printable(str(run.path)))
    inspection = Inspection(run, outcomes, settings)
    for name, right in ("right", True), ("wrong", False):
        section.add(
            f"{name}-examples",
            f"{name.capitalize()} examples",
            "Drawn at random, from unseen and seen pairs in turn. A neighbour is a training image, and has a ✓ if it "
            "shares the label that it was sought for.",
            inspection.example_sheet(right),
            otherwise=f"no readable test image is {name}.",
        )
    section.add(
        "attention",
        "Attention",
        "The examples above. Dark is no attention, and yellow the most within that map.",
        inspection.attention_sheet(),
    )
    section.add(
        "embeddings",
        "Embeddings",
        "t-SNE, for the commonest attributes and objects. Close points are alike; long distances mean nothing.",
        inspection.embedding_plots(),
        otherwise="there are too few images.",
    )
    if inspection.unreadable:
        section.lacks(f"Images that cannot be read ({len(inspection.unreadable):,})", min(inspection.unreadable))
