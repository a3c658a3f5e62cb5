"""What `czsl predict` gives: a `Prediction`, predictions.csv and the printed summary. Nothing here imports torch."""

import codecs
import csv
import logging
import sys
from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from czsl.data.images import BadImage
from czsl.inference.arguments import ImageFiles
from czsl.inference.names import NameDisplay
from czsl.utils.errors import CzslError
from czsl.utils.files import atomic_write
from czsl.utils.output import as_cell, as_table, printable, show

if TYPE_CHECKING:
    from czsl.inference.predictor import Predictor

log = logging.getLogger(__name__)


COLUMNS = (
    *("image", "rank", "attribute", "object", "score", "seen", "attribute_spelling", "object_spelling", "new_names"),
    *("attribute_probability", "object_probability", "probability", "familiarity", "familiar"),
)
MOST_IMAGES_PRINTED = 50
COMMONEST_PAIRS = 10
THRESHOLDS = (0.9, 0.7, 0.5)


@dataclass(frozen=True)
class Prediction:
    """A pair that an image may show. The fields are the columns of predictions.csv; `dataclasses.asdict` gives all.

    Attributes:
        attribute, object: The names as the dataset stores them, such as `navy_blue`.
        score: The model's fused score, plus the bias if the pair is unseen. It is not a probability.
        seen: Whether the model was trained on the pair.
        attribute_spelling, object_spelling: The names as the user spelt them for `czsl prepare`.
        new_names: Those of the two names that the model was not trained on.
        attribute_probability, object_probability, probability: That the attribute, the object or the pair is right.
            None where validation could not calibrate them.
        familiarity: How like the training images the image is; higher is more alike.
        familiar: Whether that is as high as for 95% of validation images. If not, the image may show none of the pairs.
        kind: The kind of the attribute, such as `colour`, if the dataset had several attribute columns.
    """

    attribute: str
    object: str
    score: float
    seen: bool
    attribute_spelling: str
    object_spelling: str
    new_names: tuple[str, ...] = ()
    attribute_probability: float | None = None
    object_probability: float | None = None
    probability: float | None = None
    familiarity: float | None = None
    familiar: bool | None = None
    kind: str | None = None


def write_predictions(predictor: "Predictor", files: ImageFiles, topk: int, table: Path) -> str:
    """Labels `files`, writes the CSV `table` and prints the results. Returns a sentence that counts the images."""
    log.info("Choosing among %s.", ", and among ".join(ranker.describe() for ranker in predictor.rankers))
    display = predictor.display
    tally = _Tally()
    unreadable = 0
    spelt = (spelling for names in display.spellings.values() for spelling in names.values())
    labels = "".join((*predictor.vocabulary.attributes, *predictor.vocabulary.objects, *spelt))
    labels += "".join(predictor.vocabulary.kinds)
    prints_each = files.count <= MOST_IMAGES_PRINTED
    # On a terminal, printed results show the progress.
    has_no_bar = (prints_each and sys.stdout.isatty()) or None
    stream = predictor.stream(files, topk)
    outcomes = tqdm(stream, "Labelling", total=files.count, leave=False, unit="image", disable=has_no_bar)
    with atomic_write(table) as output:
        if not (files.is_ascii and labels.isascii()):
            output.write(codecs.BOM_UTF8)  # without it, Excel reads UTF-8 as a local code page
        writer = csv.writer(codecs.getwriter("utf-8")(output))
        writer.writerow([*COLUMNS, *["kind"] * bool(predictor.vocabulary.kinds)])
        for file, outcome in outcomes:
            if isinstance(outcome, BadImage):
                if file == files.path:
                    raise outcome
                log.warning("Skipping %s: %s.", printable(str(file)), outcome.cause)
                unreadable += 1
                continue
            name = files.name_of(Path(str(file)))
            writer.writerows([as_cell(name), rank, *_as_cells(found)] for rank, found in _with_ranks(outcome))
            if prints_each:
                show(_as_lines(name, outcome, display))
            tally.add([found for rank, found in _with_ranks(outcome) if rank == 1])
        if not (labelled := tally.images):
            raise CzslError(f"No image in {files.path} can be read. The warnings above give the causes.")
    if not prints_each:
        show(tally.summary(display))
    skipped = f" and skipped {unreadable:,} that cannot be read" if unreadable else ""
    unfamiliar = f" Unlike the training images: {tally.unfamiliar:,}." if tally.unfamiliar else ""
    return f"Labelled {labelled:,} image{'s' * (labelled != 1)}{skipped}.{unfamiliar}"


def _with_ranks(predictions: list[Prediction]) -> list[tuple[int, Prediction]]:
    """Each kind of attribute has ranks of its own."""
    return [ranked for _, own in groupby(predictions, lambda found: found.kind) for ranked in enumerate(own, start=1)]


class _Tally:
    """Of each image's best pair."""

    def __init__(self) -> None:
        self.pairs: Counter[tuple[str, str]] = Counter()
        self.reaching: Counter[float] = Counter()
        self.images = 0
        self.unfamiliar = 0

    def add(self, best: list[Prediction]) -> None:
        """`best` has one image's best pair of each kind."""
        self.images += 1
        self.unfamiliar += best[0].familiar is False
        self.pairs.update((found.attribute, found.object) for found in best)
        for probability in (found.probability for found in best if found.probability is not None):
            self.reaching.update({least: int(probability >= least) for least in THRESHOLDS})

    def summary(self, display: NameDisplay) -> str:
        def table(heading: str, counts: list[tuple[str, int]]) -> str:
            rows = [(text, f"{count:,}", f"{count / self.pairs.total():.1%}") for text, count in counts]
            return as_table((heading, "images" if self.images == self.pairs.total() else "tags", "share"), rows) + "\n"

        pairs = [(printable(display.pair_text(pair)), count) for pair, count in self.pairs.most_common(COMMONEST_PAIRS)]
        if others := len(self.pairs) - len(pairs):
            pairs.append((f"{others:,} more", self.pairs.total() - sum(count for _, count in pairs)))
        sure = [(f"at least {least}", count) for least, count in self.reaching.items()]
        return "\n".join([table("Best pair", pairs), *([table("Its probability", sure)] if sure else [])])


def _as_cells(found: Prediction) -> list[object]:
    names = found.attribute_spelling, found.object_spelling, " ".join(found.new_names)
    probabilities = found.attribute_probability, found.object_probability, found.probability
    released = as_cell(found.attribute), as_cell(found.object), found.score, str(found.seen).lower()
    familiar = None if found.familiar is None else str(found.familiar).lower()
    kind = [as_cell(found.kind)] if found.kind else []
    return [*released, *map(as_cell, names), *probabilities, found.familiarity, familiar, *kind]


def _as_lines(name: str, predictions: list[Prediction], display: NameDisplay) -> str:
    pairs = [printable(display.pair_text((found.attribute, found.object))) for found in predictions]
    width = max(map(len, pairs))
    lines = [printable(name) + "  (unlike the training images)" * (predictions[0].familiar is False)]
    for pair, (rank, found) in zip(pairs, _with_ranks(predictions), strict=True):
        lines += [f"  {printable(found.kind)}"] if found.kind and rank == 1 else []
        kind = "seen" if found.seen else "unseen"
        probability = found.probability
        line = f"{rank:>4}  {pair:<{width}}  {found.score:>9.4f}  {kind:<6}"
        lines.append(line.rstrip() if probability is None else f"{line}  {probability:>6.1%}")
    return "\n".join(lines)
