"""Run folders whose figures are made up, so that the right answer is known."""

import csv
import re
from copy import deepcopy
from functools import cache

from czsl.config.composition import compose, with_changes
from czsl.reporting.tables.groups import METRICS_IN_FILES
from czsl.runs.folder import RunFolder


@cache
def config_of(*overrides):
    return compose("train", ["dataset.root=data", "cache_dir=cache", *overrides])


def metrics(auc):
    if auc is None:
        return dict.fromkeys(METRICS_IN_FILES) | {"accuracy": 40.0}
    others = {"attr_acc": 61.0, "attr_acc_unseen_bias": 52.0}
    intervals = {"auc_interval": [auc - 2, auc + 3], "hm_interval": [45.0, 56.0]}
    intervals |= {"seen_images": 300, "unseen_images": 300}
    curve = {"unseen": [0, auc, auc, 2 * auc], "seen": [80, 70, 50, 0]}
    return dict.fromkeys(METRICS_IN_FILES, 50.0) | {"auc": auc, "curve": curve} | others | intervals


def write_run(
    path, changes=(), *, test=30.0, val=30.0, open_val=5.0, overrides=("model=ade",), split="a" * 16, stored=(), **known
):
    """`stored` goes into test_predictions.npz, and `known` into the provenance's comparability."""
    folder = RunFolder(path)
    config = with_changes(deepcopy(config_of(*overrides)), {"output_dir": str(folder.path), **dict(changes)})
    folder.write_config(config, {"split_fingerprint": split, "comparability": known})
    folder.write_history([{"epoch": 1, "train/loss": 1.0}])
    results = {"val": {"closed": val, "open": open_val}, "test": {"closed": test, "open": 4.0}}
    results = {name: {world: metrics(auc) for world, auc in worlds.items()} for name, worlds in results.items()}
    folder.write_results(results, dict(stored))
    return folder


def rows(comparison, table=0):
    lines = comparison.as_text().split("\n\n")[table].splitlines()[1:]
    return [re.split(r" {2,}", line) for line in lines]


def csv_rows(folder):
    with (folder / "comparison.csv").open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))
