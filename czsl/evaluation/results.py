"""The content of results.json. docs/protocol.md defines each metric."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

from czsl.data.vocabulary import World

FEWEST_FOR_INTERVAL = 20  # seen images, and unseen ones: with fewer, a bootstrap interval often misses the true figure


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
    new_names: NotRequired[dict[str, list[str]]]  # on another dataset: by kind, those that the model was not trained on


Results = dict[str, dict[World, Metrics]]  # by split, val or test


def interval_of(metrics: Mapping[str, Any], name: str) -> list[float] | None:
    """The 95% interval of `auc` or `hm`. Earlier releases stored one however few the images were."""
    has_enough = min(metrics.get("seen_images", 0), metrics.get("unseen_images", 0)) >= FEWEST_FOR_INTERVAL
    return metrics.get(f"{name}_interval") if has_enough else None
