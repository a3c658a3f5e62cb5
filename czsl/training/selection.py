"""Which epoch is the best so far, and when to stop looking."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from czsl.config.schema import TrainerSettings

History = Sequence[Mapping[str, Any]]  # a record per epoch


def selection_value(metrics: Mapping[str, Any], name: str) -> float:
    """Higher is better. Plain accuracy stands in where the split has no curve; the evaluator has warned of that."""
    if name == "loss":
        return -metrics["loss"]
    return metrics["accuracy"] if metrics[name] is None else metrics[name]


def best_epoch(history: History, settings: TrainerSettings) -> int:
    """The first of equals. Before `select_from`, the latest."""
    eligible = history[settings.select_from - 1 :] or history[-1:]
    return max(eligible, key=lambda record: record["val/selection"])["epoch"] if history else 0


def has_run_out_of_patience(history: History, settings: TrainerSettings) -> bool:
    return settings.patience is not None and len(history) - best_epoch(history, settings) >= settings.patience


def objective(results: Mapping[str, Any], history: History, settings: TrainerSettings) -> float:
    """What picked the epoch, under the final calibration where that changes it."""
    if settings.select_metric == "loss":
        return history[best_epoch(history, settings) - 1]["val/selection"] if history else -math.inf
    return selection_value(results["val"][settings.select_world], settings.select_metric)
