"""The parts of the report: which figures each has, their captions, and what had to be left out."""

import base64
import io
import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from czsl.reporting.figures import curves, mistakes, overlays, sweeps
from czsl.reporting.figures.drawing import DPI, save_figure
from czsl.reporting.figures.outcomes import Outcomes
from czsl.reporting.settings import ReportSettings
from czsl.reporting.tables import Group
from czsl.runs.folder import RunFolder
from czsl.utils.errors import CzslError
from czsl.utils.output import printable

log = logging.getLogger(__name__)

PAGE_DPI = 100  # screen pixels for an inch of a figure, so that type has one size throughout the page
BANDS = "A line is the mean over seeds, and its band reaches from the lowest seed to the highest."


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
        image, packed = save_figure(figure, self.folder / stem), io.BytesIO()
        image.convert("RGB").save(packed, "WEBP", quality=85, method=2)  # a fifth of the PNG's size for photos
        url = f"data:image/webp;base64,{base64.b64encode(packed.getvalue()).decode()}"
        self.plates.append(Plate(title, caption, stem, url, *(side * PAGE_DPI // DPI for side in image.size)))

    def lacks(self, what: str, why: object) -> None:
        self.left_out.append(f"{what}: {why}")
        log.warning("%s", printable(f"Left out of '{self.title}': {what.lower()}. {' '.join(str(why).split())}"))


def add_curves(section: Section, groups: list[Group]) -> None:
    """`groups` are of one protocol, best first."""
    overlaid = groups[: overlays.MOST_OVERLAID]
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
    add_training_curves(section, {group.label: group.runs for group in overlaid})
    for number, (key, series) in enumerate(sweeps.swept_keys(groups), start=1):
        caption = f"{BANDS} Choose a value on validation, not on test."
        section.add(f"sweep{number}", f"AUC by {key}", caption, sweeps.auc_against(key, series))


def add_training_curves(section: Section, runs: dict[str, list[RunFolder]]) -> None:
    try:
        figure = curves.training_curves({label: [run.history() for run in seeds] for label, seeds in runs.items()})
    except CzslError as error:
        section.lacks("Training curves", error)
        return
    caption = f"{BANDS} Models have different losses, so compare the shapes of those curves and not their heights."
    section.add("training", "Training curves", caption, figure, otherwise="no epoch of training is recorded.")


def add_details(section: Section, run: RunFolder, settings: ReportSettings) -> None:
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
    extent, (attributes, objects) = mistakes.map_extent(outcomes), outcomes.train_images.shape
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
