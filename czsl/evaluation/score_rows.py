"""Another program's test scores as a result folder, which a report takes for a run. Shapes: N images, P pairs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from czsl.config.composition import CONFIG_DIR
from czsl.data.dataset import Dataset, count
from czsl.data.vocabulary import WORLDS, World
from czsl.evaluation.bootstrap import labels_per_image
from czsl.evaluation.metrics import compute_metrics, per_image
from czsl.evaluation.score_files import reading_score_file, summarise
from czsl.utils.errors import CzslError
from czsl.utils.output import printable

_INDICES = "Indices count the dataset's sorted attribute names, and its sorted object names."


def score_row(path: Path, dataset: Dataset, topk: int) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The content of results.json and test_predictions.npz, for a score file of the dataset's test split.

    The file is of the world whose pairs it has. Raises CzslError unless its labels and seen pairs are the dataset's.
    """
    with reading_score_file(path) as arrays:
        summary = summarise(**arrays, topk=topk)
        pairs = arrays["pairs"].astype(np.int64)
        _check_pairs(pairs, arrays["seen"].astype(bool), dataset)
        _check_labels(pairs[arrays["labels"].astype(np.int64)], dataset)
        worlds = _worlds_of(pairs, arrays.get("candidates", np.ones(len(pairs))).astype(bool), dataset)
        results: dict[str, Any] = {}
        labels = 1.0
        if dataset.vocabulary.kinds:  # a pair competes only within its kind
            of_pairs = dataset.test_labels()["attribute_kinds"][pairs[:, 0]]
            of_rows = of_pairs[arrays["labels"].astype(np.int64)]
            arrays = arrays | {"scores": np.where(of_rows[:, None] == of_pairs, arrays["scores"], -np.inf)}
            summary = summarise(**arrays, topk=topk)
            labels = labels_per_image(dataset.splits["test"].names)
            for kind in dataset.vocabulary.kinds:
                own = arrays | {key: arrays[key][of_rows == kind] for key in ("scores", "labels")}
                metrics = compute_metrics(summarise(**own, topk=topk), subject="")
                results.setdefault("kinds", {})[kind] = {"test": dict.fromkeys(worlds, metrics)}
        results["test"] = dict.fromkeys(worlds, compute_metrics(summary, subject=str(path), labels_per_image=labels))
    predictions = dataset.test_labels()
    for world in worlds:
        predictions[world] = summary.predictions(0.0)  # there is no validation split to choose a bias on
        predictions |= {f"{world}_{name}": values for name, values in per_image(summary).items()}
    return results, predictions


def dataset_name(dataset: Dataset) -> str:
    """That of the benchmark whose published counts it has, or else of its folder."""
    found = count(dataset)
    for file in sorted((CONFIG_DIR / "dataset").glob("*.yaml")):
        config: Mapping[str, Any] = yaml.safe_load(file.read_bytes())
        if config.get("published") and config["published"].items() <= found.items():
            return config["name"]
    return dataset.root.name


def _check_pairs(pairs: np.ndarray, seen: np.ndarray, dataset: Dataset) -> None:
    vocabulary = dataset.vocabulary
    for column in np.flatnonzero((pairs >= vocabulary.shape).any(axis=1)):
        attributes, objects = vocabulary.shape
        raise CzslError(
            f"pairs[{column}] is {pairs[column].tolist()}, but {dataset.root} has {attributes} attributes and "
            f"{objects} objects. {_INDICES}"
        )
    for column in np.flatnonzero(seen != vocabulary.seen[tuple(pairs.T)]):
        name = printable(vocabulary.pair_name(*pairs[column]))
        truth = "is not" if seen[column] else "is"
        raise CzslError(f"seen[{column}] is wrong: '{name}' {truth} a training pair of {dataset.root}. {_INDICES}")


def _check_labels(labelled: np.ndarray, dataset: Dataset) -> None:
    test = dataset.splits["test"]
    fix = "Give a row for each test image, in the order of the dataset's metadata."
    if len(labelled) != len(test):
        raise CzslError(f"it has {len(labelled):,} rows, and {dataset.root} has {len(test):,} test images. {fix}")
    for row in np.flatnonzero((labelled != test.pairs).any(axis=1)):
        given, true = (dataset.vocabulary.pair_name(*pairs[row]) for pairs in (labelled, test.pairs))
        problem = f"row {row} (from 0) is labelled '{given}', but that test image, {test.names[row]}, is '{true}'"
        raise CzslError(f"{printable(problem)}. {fix}")


def _worlds_of(pairs: np.ndarray, candidates: np.ndarray, dataset: Dataset) -> list[World]:
    """Neither world's figures are derived from the other's scores, as many methods score the two differently."""
    vocabulary = dataset.vocabulary
    closed = vocabulary.grid("train", "test")
    allowed = np.zeros(vocabulary.shape, dtype=bool)
    allowed[tuple(pairs[candidates].T)] = True
    if np.array_equal(allowed, closed):
        return list(WORLDS) if closed.all() else ["closed"]
    if len(pairs) == closed.size and allowed[vocabulary.seen].all():  # a filter may remove unseen pairs
        return ["open"]
    first = np.argwhere(allowed != closed)[0]
    raise CzslError(
        f"its candidates are of neither world: '{printable(vocabulary.pair_name(*first))}' is "
        f"{'among them' if allowed[tuple(first)] else 'missing'}. The closed world is the {closed.sum():,} training "
        f"and test pairs, so mark those in `candidates`. The open world needs a column for all {closed.size:,} pairs."
    )
