"""The content of results.json. docs/protocol.md defines each metric."""

from typing import Any, NotRequired, TypedDict

from czsl.data.vocabulary import World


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
    # A model's results have these too.
    calibration: NotRequired[dict[str, Any]]
    epoch: NotRequired[int]
    skipped_images: NotRequired[int]
    skipped_before_splitting: NotRequired[int]
    new_names: NotRequired[dict[str, list[str]]]  # on another dataset: by kind, those that the model was not trained on


Results = dict[str, dict[World, Metrics]]  # by split, val or test
