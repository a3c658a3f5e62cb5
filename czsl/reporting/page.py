"""report.html: the tables and every figure with its caption, in one file that needs no other."""

import base64
import io
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

import czsl
from czsl.config.schema import DatasetSettings
from czsl.data.layout import read_layout
from czsl.reporting.arguments import ReportSettings
from czsl.reporting.figures import curves, mistakes
from czsl.reporting.figures.mistakes import Outcomes
from czsl.reporting.figures.side_by_side import Method, disagreements, named_images, side_by_side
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
        groups=sum(not group.is_outside for group in comparison.groups),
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
    chosen = set(_named("curves", settings.curves, comparison.groups) if settings.curves else comparison.groups)
    for number, groups in enumerate(rankings.values(), start=1):
        if shown := [group for group in groups if group in chosen]:
            section = Section(f"curves{number}" if several else "curves", "Curves" + _on(groups[0]) * several, folder)
            _add_curves(section, shown)
            yield section

    if settings.compare or settings.images:
        yield from _side_by_side_sections(rankings, settings, folder)

    unfinished = [run for run, _ in comparison.left_out if not run.is_finished]
    if unfinished:
        section = Section("unfinished", "Unfinished runs", folder)
        if len(unfinished) > MOST_OVERLAID:
            section.introduction = f"The first {MOST_OVERLAID} of {len(unfinished)}."
        _add_training_curves(section, {str(run.path): [run] for run in unfinished[:MOST_OVERLAID]})
        yield section

    # Each dataset's best comes before any dataset's second.
    ours = ([group for group in groups if not group.is_outside] for groups in rankings.values())
    by_rank = sorted((placed for groups in ours for placed in enumerate(groups)), key=lambda placed: placed[0])
    for number, (_, group) in enumerate(by_rank[: settings.detailed], start=1):
        # The first seed and not the best, so that the figures show a typical run.
        seed = group.members[0].seed
        run = group.runs[0]
        title = isolated(group.full_label) + _on(group) * several
        section = Section(f"run{number}", title, folder, f"Seed {seed}, in {run.path}.")
        _add_details(section, run, settings)
        yield section


def _named(key: str, wanted: Sequence[str], groups: Sequence[Group]) -> Iterator[Group]:
    """A model's name stands for all of its rows."""
    for text in wanted:
        found = [group for group in groups if group.answers_to(text)]
        if not found:
            known = list(dict.fromkeys([*(group.name.model for group in groups), *(g.full_label for g in groups)]))
            hint = did_you_mean(text, known) or f" Choose from: {first_few(known, 10)}."
            raise CzslError(f"{key}= names '{text}', which is neither a model nor a row of the tables.{hint}")
        yield from found


def _side_by_side_sections(
    rankings: Mapping[Protocol, Sequence[Group]], settings: ReportSettings, folder: Path
) -> Iterator[Section]:
    """One for each dataset that has the rows of `compare`. A model's name stands for its best row."""
    everywhere = [group for groups in rankings.values() for group in groups if group.members_in(settings.world)]
    wanted = [list(_named("compare", [name], everywhere)) for name in settings.compare or ()]
    drawn = 0
    for number, protocol in enumerate(rankings, start=1):
        here = [group for group in everywhere if group.protocol == protocol]
        groups = list(filter(None, (next((g for g in named if g in here), None) for named in wanted))) or here[:2]
        if len(groups) < max(len(wanted), 1 if settings.images else 2):
            continue
        several = len(rankings) > 1
        section = Section(
            f"methods{number}" if several else "methods", "Side by side" + _on(groups[0]) * several, folder
        )
        kinds = groups[0].runs[0].results().get("kinds", [None])
        for place, kind in enumerate(kinds):
            _add_side_by_side(section, groups, settings, kind, f"side-by-side{place + 1 if place else ''}")
        drawn += 1
        yield section
    if not drawn:
        raise CzslError(f"compare= needs two rows with {settings.world}-world results on one dataset, or images=.")


def _add_side_by_side(
    section: Section, groups: Sequence[Group], settings: ReportSettings, kind: str | None, name: str
) -> None:
    from czsl.reporting.figures.inspection import Inspection  # here, as no other figure needs torch

    runs = [group.members_in(settings.world)[0].folder for group in groups]
    outcomes = [Outcomes.read(run, settings.world, kind) for run in runs]
    if settings.images:
        named = named_images(settings.images, Outcomes.read(runs[0], settings.world).images)
        images = [image for image in named if image in outcomes[0].images]
        caption = "The images that you chose."
    else:
        images = disagreements(outcomes[0], outcomes[1], settings.seed)
        caption = "Drawn at random where the first two differ. Each one's wins, and their common mistakes, take turns."
    methods = []
    files: dict[str, str | None] = dict.fromkeys(images)
    for group, run, own in zip(groups, runs, outcomes, strict=True):
        attention = {}
        try:
            place = DatasetSettings(name="custom", root=settings.dataset.root or run.config()["dataset"]["root"])
            if not all(files.values()):
                files |= {image: file for file, image in read_layout(place).names_by_file().items() if image in files}
            if images and not group.is_outside:
                attention = Inspection(run, own, settings).attention_on(images)
        except CzslError as error:
            section.lacks(f"The photos or attention of {group.full_label}", error)
        methods.append(Method(group.full_label, own, attention))
    caption += f" Each row is its method's first seed, in the {settings.world} world, at the bias chosen on validation."
    caption += " Another program's scores have no bias." * any(group.is_outside for group in groups)
    caption += f" The images are {', '.join(images)}."
    figure = side_by_side(methods, files) if images else None
    lack = "the images have no label of this kind." if settings.images else "the two agree on every test image."
    section.add(name, "Predictions and attention" + f": {kind}" * bool(kind), caption, figure, lack)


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
    _add_training_curves(section, {group.full_label: group.runs for group in overlaid})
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
