"""Several methods on the same test images: each one's prediction and attention, under the true label."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from czsl.reporting.figures.contact_sheets import Row, Strip, Tile, contact_sheet, picture_of
from czsl.reporting.figures.mistakes import Outcomes
from czsl.reporting.figures.style import fitted
from czsl.utils.errors import CzslError, did_you_mean, first_few

IMAGES_PER_ROW = 8
MOST_IMAGES = 32


class Method(NamedTuple):
    """What one row of the figure shows."""

    name: str
    outcomes: Outcomes
    attention: Mapping[str, Mapping[str, Image.Image]]  # by path and then by image, as overlays


def named_images(wanted: Sequence[str], tested: Sequence[str]) -> list[str]:
    """The test images whose names are, or end as, those `wanted`."""
    if len(wanted) > MOST_IMAGES:
        raise CzslError(f"images= names {len(wanted)} images, and a figure has room for {MOST_IMAGES}.")
    found = []
    for text in (name.replace("\\", "/") for name in wanted):
        fitting = [
            name for name in dict.fromkeys(tested) if f"/{name}".endswith(f"/{text}") or text.endswith(f"/{name}")
        ]
        if not fitting:
            raise CzslError(f"images= names {text}, which is no test image.{did_you_mean(text, tested)}")
        if len(fitting) > 1:
            raise CzslError(f"images= names {text}, which fits {first_few(fitting, 3)}. Give the whole name.")
        found += fitting
    return list(dict.fromkeys(found))


def disagreements(first: Outcomes, second: Outcomes, seed: int) -> list[str]:
    """Random images on which the two differ. Those that only the first, only the second and neither gets right take
    turns, so that the choice favours no method."""
    images, in_first, in_second = np.intersect1d(first.images, second.images, return_indices=True)
    kinds = first.is_right()[in_first] + 2 * second.is_right()[in_second]
    differ = (first.predicted[in_first] != second.predicted[in_second]).any(axis=1)
    order = np.random.default_rng(seed).permutation(np.flatnonzero(differ))
    turns = [(turn, row) for kind in (1, 2, 0) for turn, row in enumerate(order[kinds[order] == kind])]
    return [str(images[row]) for _, row in sorted(turns, key=lambda both: both[0])[:IMAGES_PER_ROW]]


def side_by_side(methods: Sequence[Method], files: Mapping[str, str | None]) -> Figure:
    """`files` has each image's file, by its name. A method without attention shows its prediction as text."""
    rows = []
    for start in range(0, len(files), IMAGES_PER_ROW):
        images = list(files)[start : start + IMAGES_PER_ROW]
        known = methods[0].outcomes
        photos = []
        for image, row in zip(images, map(known.images.index, images), strict=True):
            kind = "seen" if known.is_seen[row] else "unseen"
            photos.append(Tile(picture_of(files[image]), [*known.words(known.true[row]), f"({kind})"]))
        rows.append(Row([Strip("", photos)], "True label"))
        for method in methods:
            rows += _rows_of(method, images)
    return contact_sheet(rows)


def _rows_of(method: Method, images: Sequence[str]) -> list[Row]:
    outcomes = method.outcomes
    tested = list(map(outcomes.images.index, images))
    words = [outcomes.words(outcomes.predicted[row]) for row in tested]
    verdicts = [(right, "right" if right else "wrong") for right in outcomes.is_right()[tested].tolist()]
    strips = [
        Strip(
            f"Attention for the {path}",
            [
                Tile(overlays.get(image, ["image missing"]), pair, *verdict)
                for image, pair, verdict in zip(images, words, verdicts, strict=True)
            ],
        )
        for path, overlays in method.attention.items()
    ]
    strips = strips or [Strip("", [Tile(pair, (), *verdict) for pair, verdict in zip(words, verdicts, strict=True)])]
    return [Row([strip], "" if place else fitted(method.name, 80)) for place, strip in enumerate(strips)]
