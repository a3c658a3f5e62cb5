"""Labels a file or a folder, printing and writing each image's pairs as they come."""

import codecs
import csv
import logging
import sys
from pathlib import Path

from tqdm import tqdm

from czsl.data.images import BadImage
from czsl.errors import CzslError
from czsl.files import atomic_write
from czsl.inference.image_files import ImageFiles
from czsl.inference.predictor import Predictor
from czsl.inference.ranking import Prediction
from czsl.output import as_cell, printable, show

log = logging.getLogger(__name__)

COLUMNS = ("image", "rank", "attribute", "object", "score", "seen")


def label_images(predictor: Predictor, files: ImageFiles, topk: int, table: Path) -> None:
    log.info("Choosing among %s.", predictor.ranker.describe())
    labelled = unreadable = 0
    labels = "".join((*predictor.vocabulary.attributes, *predictor.vocabulary.objects))
    # On a terminal the printed results show the progress.
    outcomes = tqdm(predictor.stream(files, topk), total=files.count, leave=False, disable=sys.stdout.isatty() or None)
    with atomic_write(table) as output:
        if not (files.is_ascii and labels.isascii()):
            output.write(codecs.BOM_UTF8)  # without it, Excel reads UTF-8 as a local code page
        writer = csv.writer(codecs.getwriter("utf-8")(output))
        writer.writerow(COLUMNS)
        for file, outcome in outcomes:
            if isinstance(outcome, BadImage):
                if file == files.path:
                    raise outcome
                log.warning("Skipping %s: %s.", printable(str(file)), outcome.cause)
                unreadable += 1
                continue
            name = files.name_of(Path(str(file)))
            for rank, (attribute, obj, score, seen) in enumerate(outcome, start=1):
                writer.writerow([as_cell(name), rank, as_cell(attribute), as_cell(obj), score, str(seen).lower()])
            show(_as_lines(name, outcome))
            labelled += 1
        if not labelled:
            raise CzslError(f"No image in {files.path} can be read. The warnings above give the causes.")
    skipped = f" and skipped {unreadable:,} that cannot be read" if unreadable else ""
    show(f"Labelled {labelled:,} image{'s' * (labelled != 1)}{skipped}. Saved in {printable(str(table))}")


def _as_lines(name: str, predictions: list[Prediction]) -> str:
    pairs = [printable(f"{prediction.attribute} {prediction.object}") for prediction in predictions]
    width = max(map(len, pairs))
    lines = [printable(name)]
    for rank, (pair, prediction) in enumerate(zip(pairs, predictions, strict=True), start=1):
        lines.append(f"{rank:>4}  {pair:<{width}}  {prediction.score:>9.4f}  {'seen' if prediction.seen else 'unseen'}")
    return "\n".join(lines)
