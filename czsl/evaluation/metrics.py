"""The field's metrics, from per-image summaries, and the content of results.json.

Shapes: N images, K = top-k + 1.
Pairs are held as ids, `attribute * objects + object`.
"""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np

from czsl.data.vocabulary import World
from czsl.evaluation.bootstrap import SortedValues, resamples_of
from czsl.utils.errors import CzslError

FEWEST_FOR_INTERVAL = 20  # seen images, and unseen ones: with fewer, a bootstrap interval often misses the true figure

log = logging.getLogger(__name__)

LARGE_BIAS = 1000.0
BIAS_OFFSET = 1e-4
ORDINARY_GAPS = (100 * BIAS_OFFSET, LARGE_BIAS / 10)  # the median sizes that those two constants suit
MOST_DISTORTION = 0.01  # the share of the AUC that the offset may cost smaller scores
CURVE_POINTS = 20
BOOTSTRAP_RESAMPLES = 1000
PER_IMAGE = ("turning_point", "gap", "is_seen")


class Ranking(NamedTuple):
    """Each image's best pairs."""

    scores: np.ndarray  # [N, K], best first; -inf where the candidates ran out
    pairs: np.ndarray  # [N, K]


def merge(seen: Ranking, unseen: Ranking, bias: float) -> Ranking:
    """The best K of both, once `bias` is added to the unseen ones."""
    scores = np.concatenate([seen.scores, unseen.scores.astype(np.float64) + bias], axis=1)
    # At equal sums the raw score decides: a large bias swallows small probabilities even in float64.
    raw = np.concatenate([seen.scores, unseen.scores], axis=1)
    order = np.lexsort((-raw, -scores), axis=1)[:, : seen.scores.shape[1]]
    pairs = np.concatenate([seen.pairs, unseen.pairs], axis=1)
    return Ranking(np.take_along_axis(scores, order, axis=1), np.take_along_axis(pairs, order, axis=1))


@dataclass(frozen=True, eq=False)
class Summary:
    """All that the metrics need of a split's scores: each image's best seen and unseen pairs, and its true pair.

    One candidate more than top-k is kept, so that k rivals remain beside the true pair and ties can be seen.
    """

    seen: Ranking
    unseen: Ranking
    true_scores: np.ndarray  # [N]; -inf where the true pair is not a candidate
    true_pairs: np.ndarray  # [N]
    is_seen: np.ndarray  # bool [N]: the true pair is a training pair
    objects: int

    @property
    def topk(self) -> int:
        return self.seen.scores.shape[1] - 1

    def predictions(self, bias: float) -> np.ndarray:
        """[N, 2]: each image's best (attribute, object)."""
        return np.stack(np.divmod(merge(self.seen, self.unseen, bias).pairs[:, 0], self.objects), axis=1)


class Metrics(TypedDict):
    """Of one split in one world, in percent. None where the split lacks seen or unseen images."""

    auc: float | None
    hm: float | None
    seen: float | None
    unseen: float | None
    attr_acc: float
    obj_acc: float
    attr_acc_unseen_bias: float
    obj_acc_unseen_bias: float
    accuracy: float
    exact_auc: float | None
    exact_hm: float | None
    best_bias: float
    topk: int
    seen_images: int
    unseen_images: int
    auc_interval: NotRequired[list[float]]
    hm_interval: NotRequired[list[float]]
    curve: NotRequired[dict[str, list[float]]]
    note: NotRequired[str]
    score_unit: NotRequired[float]  # only where the scores are too small or large for the protocol's constants
    # A model's results have these too.
    calibration: NotRequired[dict[str, Any]]
    epoch: NotRequired[int]
    skipped_images: NotRequired[int]
    skipped_before_splitting: NotRequired[int]
    training_images_left_out: NotRequired[int]  # as the weights were trained on them, or on their held-out pair
    changed_since_training: NotRequired[list[str]]  # in an evaluation: the config keys and classes with other content
    adaptation: NotRequired[dict[str, float]]  # with adapt=: the settings that validation chose
    new_names: NotRequired[dict[str, list[str]]]  # on another dataset: by kind, those that the model was not trained on


# By split. With several kinds of attribute, `kinds` has such results for each.
Results = dict[str, dict[World, Metrics]]


def named_metrics(results: Mapping[str, Any]) -> dict[str, Any]:
    """Every set of metrics in results.json, under a name such as `test closed` or `colour: test closed`."""
    parts = {"": results} | {f"{kind}: ": own for kind, own in results.get("kinds", {}).items()}
    splits = [(name + split, own[split]) for name, own in parts.items() for split in ("val", "test") if split in own]
    return {f"{name} {world}": metrics for name, worlds in splits for world, metrics in worlds.items()}


def interval_of(metrics: Mapping[str, Any], name: str) -> list[float] | None:
    """The 95% interval of `auc` or `hm`. Earlier releases stored one however few the images were."""
    has_enough = min(metrics.get("seen_images", 0), metrics.get("unseen_images", 0)) >= FEWEST_FOR_INTERVAL
    return metrics.get(f"{name}_interval") if has_enough else None


class Curve(NamedTuple):
    """Seen and unseen accuracy at each bias."""

    biases: np.ndarray
    seen: np.ndarray  # accuracies, 0 to 1
    unseen: np.ndarray

    @property
    def auc(self) -> float:
        return float(np.diff(self.unseen) @ (self.seen[1:] + self.seen[:-1]) / 2)

    @property
    def harmonic_means(self) -> np.ndarray:
        return 2 * self.seen * self.unseen / np.maximum(self.seen + self.unseen, 1e-300)


@dataclass(frozen=True, eq=False)
class TurningPoints:
    """The bias at which each image turns from right to wrong. With these, no bias needs another look at scores."""

    seen: np.ndarray  # a seen image is right at every bias below its value
    unseen: np.ndarray  # an unseen image is right at every bias above its value
    gaps: np.ndarray  # per unseen image: k-th best seen score - true score
    unit: float = 1.0  # in which LARGE_BIAS and BIAS_OFFSET are taken

    @classmethod
    def of(cls, summary: Summary) -> "TurningPoints":
        """The turning points of a split's images."""
        return cls.of_images(**per_image(summary))

    @classmethod
    def of_images(cls, turning_point: np.ndarray, gap: np.ndarray, is_seen: np.ndarray) -> "TurningPoints":
        """Takes the entries of `per_image`."""
        points = cls(turning_point[is_seen], turning_point[~is_seen], gap[~is_seen])
        sizes = np.abs(turning_point[np.isfinite(turning_point) & (turning_point != 0)])
        if not len(sizes) or ORDINARY_GAPS[0] <= (size := float(np.median(sizes))) <= ORDINARY_GAPS[1]:
            return points
        rescaled = replace(points, unit=10.0 ** round(math.log10(size)))
        # Cosines can be this small. The field's offset stays where it does no harm, for the same figures as theirs.
        if size < 1 and points.has_curve:
            is_harmless = math.isclose(points.curve().auc, rescaled.curve().auc, rel_tol=MOST_DISTORTION)
            return points if is_harmless else rescaled
        return rescaled

    @property
    def large_bias(self) -> float:
        return LARGE_BIAS * self.unit

    @property
    def has_curve(self) -> bool:
        return len(self.seen) > 0 and len(self.unseen) > 0

    @property
    def has_interval(self) -> bool:
        return min(len(self.seen), len(self.unseen)) >= FEWEST_FOR_INTERVAL

    def accuracy(self) -> float:
        """Over all images, at bias 0."""
        return float(np.concatenate([self.seen > 0, self.unseen < 0]).mean())

    def curve(self) -> Curve:
        """At the biases that the field's evaluator samples."""
        gaps = np.sort(self.gaps[self.unseen < self.large_bias]) - BIAS_OFFSET * self.unit
        # A gap is -inf where there are fewer than k seen pairs.
        gaps[np.isneginf(gaps)] = -self.large_bias
        biases = np.append(gaps[:: max(len(gaps) // CURVE_POINTS, 1)], self.large_bias)
        return self._curve_at(biases, unseen_side="left")

    def exact_curve(self) -> Curve:
        """Just above every bias at which an image turns."""
        turns = np.concatenate([self.seen, self.unseen])
        return self._curve_at(np.append(-np.inf, np.unique(turns[np.isfinite(turns)])), unseen_side="right")

    def _curve_at(self, biases: np.ndarray, unseen_side: Any) -> Curve:
        seen_right = len(self.seen) - np.searchsorted(np.sort(self.seen), biases, side="right")
        unseen_right = np.searchsorted(np.sort(self.unseen), biases, side=unseen_side)
        return Curve(biases, seen_right / len(self.seen), unseen_right / len(self.unseen))

    def bootstrap(self, resamples: int, labels_per_image: float = 1) -> np.ndarray:
        """[2, R]: the AUC and the best HM of `curve`, in percent, on each of R resamples of the images.

        With several kinds of attribute it is labels that are drawn. Those of one image err together, so the spread is
        then widened to what it would be if they always did.
        """
        gaps = np.where(self.unseen < self.large_bias, self.gaps - BIAS_OFFSET * self.unit, np.inf)
        sorted_gaps = SortedValues(np.where(np.isneginf(gaps), -self.large_bias, gaps))
        sorted_seen = SortedValues(-self.seen)
        sorted_unseen = SortedValues(self.unseen)
        found = []
        for of_seen, of_unseen in resamples_of(len(self.seen), len(self.unseen), resamples):
            biases = sorted_gaps.evenly_spaced(of_unseen, CURVE_POINTS, self.large_bias)  # a repeat adds no area
            seen = sorted_seen.count_below(of_seen, -biases) / len(self.seen)
            unseen = sorted_unseen.count_below(of_unseen, biases) / len(self.unseen)
            areas = (np.diff(unseen) * (seen[:, 1:] + seen[:, :-1])).sum(axis=1) / 2
            found.append([areas, Curve(biases, seen, unseen).harmonic_means.max(axis=1)])
        values = 100 * np.concatenate(found, axis=1)
        return values + (values - values.mean(axis=1, keepdims=True)) * (labels_per_image**0.5 - 1)


def per_image(summary: Summary) -> dict[str, np.ndarray]:
    """[N] each, in the order of the images: all that AUC and HM need, so that a stored run can be resampled."""
    if any(np.isnan(scores).any() for scores in (summary.seen.scores, summary.unseen.scores, summary.true_scores)):
        raise CzslError("Some scores are NaN. If a model gave them, it has diverged: lower trainer.lr.")
    seen_margins = _margins(summary, summary.seen, summary.unseen)
    unseen_margins = _margins(summary, summary.unseen, summary.seen)
    with np.errstate(invalid="ignore"):
        gaps = summary.seen.scores[:, summary.topk - 1].astype(np.float64) - summary.true_scores
    return {
        "turning_point": np.where(summary.is_seen, seen_margins, -unseen_margins),
        "gap": np.where(summary.true_scores > -np.inf, gaps, np.inf),
        "is_seen": summary.is_seen,
    }


def _margins(summary: Summary, own_side: Ranking, other_side: Ranking) -> np.ndarray:
    """How far the other side's scores may rise before the true pair leaves the top k; -inf if it is never in it."""
    true = summary.true_scores
    # A rival with an equal score counts as ahead.
    ahead = ((own_side.scores >= true[:, None]) & (own_side.pairs != summary.true_pairs[:, None])).sum(axis=1)
    places_left = summary.topk - ahead
    decider = other_side.scores[np.arange(len(true)), np.maximum(places_left - 1, 0)]
    with np.errstate(invalid="ignore"):
        return np.where((places_left > 0) & (true > -np.inf), true.astype(np.float64) - decider, -np.inf)


def compute_metrics(
    summary: Summary, *, intervals: bool = True, subject: str = "These scores", labels_per_image: float = 1
) -> dict[str, Any]:
    """Metrics in percent; None for those that do not exist. `subject` opens any warning; an empty one silences it."""
    points = TurningPoints.of(summary)
    metrics: dict[str, Any] = dict.fromkeys(("auc", "hm", "seen", "unseen"))
    metrics["attr_acc"], metrics["obj_acc"] = _primitive_accuracies(summary, 0.0)
    metrics["attr_acc_unseen_bias"], metrics["obj_acc_unseen_bias"] = _primitive_accuracies(summary, points.large_bias)
    metrics |= {"accuracy": 100 * points.accuracy(), "exact_auc": None, "exact_hm": None, "best_bias": 0.0}
    metrics |= {"topk": summary.topk, "seen_images": len(points.seen), "unseen_images": len(points.unseen)}

    if points.has_curve:
        metrics |= _curve_metrics(points, intervals, labels_per_image)
        if metrics["unseen"] == 0:
            metrics["note"] = "no unseen image is right at any bias, so the curve is one point and yields zeros"
    elif len(points.seen):
        metrics["seen"] = 100 * float((points.seen > -points.large_bias).mean())
        metrics["note"] = "there are no unseen images, so there is no curve, AUC or HM"
    else:
        metrics["unseen"] = 100 * float((points.unseen < points.large_bias).mean())
        metrics["note"] = "there are no seen images, so there is no curve, AUC or HM"
    if points.unit != 1:
        metrics["score_unit"] = points.unit
        if subject:
            log.info("%s: the protocol's constants are taken in units of %g, to suit the scores.", subject, points.unit)
    if subject and "note" in metrics:
        log.warning("%s: %s.", subject, metrics["note"])
    return metrics


def _curve_metrics(points: TurningPoints, intervals: bool, labels_per_image: float) -> dict[str, Any]:
    curve = points.curve()
    exact = points.exact_curve()
    means = curve.harmonic_means
    metrics: dict[str, Any] = {
        "auc": 100 * curve.auc,
        "hm": 100 * float(means.max()),
        "seen": 100 * float(curve.seen.max()),
        "unseen": 100 * float(curve.unseen.max()),
        # The exact curve is a staircase. Where a seen and an unseen image turn together, take the lower corner.
        "exact_auc": 100 * float(np.diff(exact.unseen) @ exact.seen[1:]),
        "exact_hm": 100 * float(exact.harmonic_means.max()),
        "best_bias": float(curve.biases[means.argmax()]) if means.max() > 0 else 0.0,
    }
    if intervals and points.has_interval:
        for name, values in zip(("auc", "hm"), points.bootstrap(BOOTSTRAP_RESAMPLES, labels_per_image), strict=True):
            metrics[f"{name}_interval"] = np.percentile(values, [2.5, 97.5]).clip(0, 100).tolist()
    metrics["curve"] = {
        "bias": curve.biases.tolist(),
        "seen": (100 * curve.seen).tolist(),
        "unseen": (100 * curve.unseen).tolist(),
    }
    return metrics


def _primitive_accuracies(summary: Summary, bias: float) -> tuple[float, float]:
    # Shifting the seen side keeps the unseen scores, which win at a large bias, at full precision.
    scores, pairs = merge(summary.unseen, summary.seen, -bias)
    in_top = scores > scores[:, -1:]  # a tie with the first candidate outside the top k is not in it
    predicted = np.divmod(pairs, summary.objects)
    true = np.divmod(summary.true_pairs[:, None], summary.objects)
    attribute, obj = (100 * float((in_top & (p == t)).any(axis=1).mean()) for p, t in zip(predicted, true, strict=True))
    return attribute, obj
