"""What `czsl predict` will deliver on a user's own dataset, measured on its test images. Shapes: N test labels."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np

from czsl.reporting.tables.columns import as_figure
from czsl.reporting.tables.grid import Grid, Line
from czsl.reporting.tables.groups import Group, Spread
from czsl.utils.errors import CzslError
from czsl.utils.output import isolated

PRECISION = 0.9
WORLD = "open"  # as `czsl predict` ranks by default
HEADINGS = (
    *("Pair right", "Attribute right", "Object right", "Accepted at 90%", "From probability"),
    *("Seen pairs right", "New pairs right", "New pairs unfamiliar"),
)
_NOTES = (
    "In percent of the test photos, as czsl predict tags them by default: any attribute may go with any object. "
    "New pairs are those that training never saw.",
    "Accepted at 90% is the largest share of the photos, the surest first, of which 90% have the right pair: those "
    "from that probability up. It is read off these photos, so new ones may fall a little short. "
    "Unfamiliar means flagged as unlike the training images, as 5% of all validation photos are.",
)


def tagging_grid(groups: Sequence[Group]) -> Grid | None:
    """Of one protocol's rows, with a line for each kind of attribute. None for a benchmark."""
    lines: list[Line] = []
    for group in groups:
        if not (group.is_outside or group.is_adapted or group.members[0].is_benchmark):
            lines += _lines_of(group)
    if not lines:
        return None
    has_kinds = len(lines[0].cells) > 1 + len(HEADINGS)
    title = f"What czsl predict delivers on {isolated(groups[0].protocol.dataset)}"
    return Grid(title, ["Model", *["Kind"] * has_kinds, *HEADINGS], lines, 1 + has_kinds, _NOTES)


def _lines_of(group: Group) -> Iterator[Line]:
    try:
        seeds = [_figures(run.test_predictions(), run.results()) for run in group.runs]
    except (CzslError, KeyError):  # the other tables need no predictions
        return
    for kind in seeds[0]:
        columns = zip(*(figures[kind] for figures in seeds), strict=True)
        yield Line([group.full_label, *[kind] * bool(kind), *(as_figure(_spread(values)) for values in columns)])


def _figures(stored: Mapping[str, np.ndarray], results: Mapping[str, Any]) -> dict[str, list[float | None]]:
    """Those of `HEADINGS`, by kind."""
    true = stored["true"]
    is_right = true == stored[WORLD]  # [N, 2]
    is_pair_right = is_right.all(axis=1)
    is_seen = stored["train_images"][tuple(true.T)] > 0
    kinds = stored["attribute_kinds"][true[:, 0]] if "attribute_kinds" in stored else np.full(len(true), "")
    figures = {}
    for kind in np.unique(kinds).tolist():
        rows = kinds == kind
        validation = (results["kinds"][kind] if kind else results)["val"][WORLD]
        accepted: tuple[float | None, float | None] = None, None
        # Without unseen pairs in validation, predict gives no probability.
        if f"{WORLD}_probability" in stored and validation["unseen_images"]:
            accepted = acceptance(stored[f"{WORLD}_probability"][rows], is_pair_right[rows])
        figures[kind] = [
            *(_percent(column[rows]) for column in (is_pair_right, *is_right.T)),
            *accepted,
            *(_percent(is_pair_right[rows & side]) for side in (is_seen, ~is_seen)),
            _percent(~stored["familiar"][rows & ~is_seen]) if "familiar" in stored else None,
        ]
    return figures


def acceptance(probabilities: np.ndarray, is_right: np.ndarray) -> tuple[float, float | None]:
    """In percent: the most that any threshold on `probabilities` [N] accepts with `PRECISION` right, and that one."""
    negated, levels = np.unique(-probabilities, return_inverse=True)
    accepted = np.bincount(levels).cumsum()
    precise = np.flatnonzero(np.bincount(levels, is_right).cumsum() >= PRECISION * accepted - 1e-9)
    if not len(precise):
        return 0.0, None
    return 100 * float(accepted[precise[-1]]) / len(is_right), -100 * float(negated[precise[-1]])


def _percent(values: np.ndarray) -> float | None:
    return 100 * float(values.mean()) if len(values) else None


def _spread(values: Sequence[float | None]) -> Spread | None:
    known = [value for value in values if value is not None]
    return Spread(fmean(known), stdev(known) if len(known) > 1 else None) if len(known) == len(values) else None
