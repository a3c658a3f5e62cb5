"""Measures what a catalogue tagger delivers with `best_custom`. docs/results.md gives the figures.

python scripts/catalogue.py familiarity LABELS.csv    three objects are left out of the dataset, three times
python scripts/catalogue.py audit LABELS.csv          40 wrong attributes are planted in 1,200 photos, five times
python scripts/catalogue.py start LABELS.csv          a cold start to one photo's tag, with and without ONNX
python scripts/catalogue.py kinds UT_ZAPPOS_DIR       one model for two kinds of attribute, against one for each

LABELS.csv has the columns image, attribute, object and split. Further KEY=VALUE arguments go to czsl train.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from statistics import fmean, median, stdev

import numpy as np
from PIL import Image, ImageColor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import czsl
from czsl import export, prepare, train
from czsl.config.schema import DatasetSettings
from czsl.data.layout import read_layout
from czsl.data.vocabulary import SPLITS
from czsl.evaluation.familiarity import global_token
from czsl.inference.audit import audit
from czsl.runs.folder import checkpoint_file
from czsl.runs.stored_run import StoredRun, open_run

Row = dict[str, str]
AUDITED, PLANTED, REVIEWED = 1200, 40, 100
SHOES = 3000
SHADES = {"black": "#222", "grey": "#888", "cream": "#ddd5c5", "brown": "#543", "tan": "#a74", "red": "#a33"}
SHADES |= {"blue": "#357"}


def familiarity(source: Path, work: Path, overrides: Sequence[str]) -> list[str]:
    rows = _read(source)
    objects = np.random.default_rng(0).permutation(sorted({row["object"] for row in rows})).tolist()
    lines = []
    for number in range(3):
        unknown = objects[3 * number : 3 * number + 3]
        known = [row for row in rows if row["object"] not in unknown]
        predictor = czsl.Predictor(_run(_dataset(known, work / str(number)), overrides))
        test = [row for row in rows if row["split"] == "test"]
        best = [found for (found,) in predictor.predict([row["image"] for row in test], topk=1)]
        trained = {(row["attribute"], row["object"]) for row in known if row["split"] == "train"}
        is_seen = np.array([(row["attribute"], row["object"]) in trained for row in test])
        is_known = np.array([row["object"] not in unknown for row in test])
        flagged = np.array([not found.familiar for found in best])
        shares = [f"{flagged[part].mean():.1%}" for part in (~is_known, is_known & is_seen, is_known & ~is_seen)]
        areas = [roc_auc_score(is_known, [getattr(b, name) for b in best]) for name in ("familiarity", "probability")]
        lines.append(f"{unknown}: AUROC {areas[0]:.3f}, of the probability {areas[1]:.3f}")
        lines.append(f"    flagged of unknown objects, seen pairs and unseen pairs: {', '.join(shares)}")
    return lines


def planted_labels(source: Path, work: Path, overrides: Sequence[str]) -> list[str]:
    everything = _read(source)
    attributes = sorted({row["attribute"] for row in everything})
    lines = []
    for seed in range(5):
        random = np.random.default_rng(seed)
        rows = [dict(everything[place]) for place in random.permutation(len(everything))[:AUDITED]]
        for row in rows[:PLANTED]:
            row["attribute"] = random.choice([name for name in attributes if name != row["attribute"]])
        wrong = {Path(row["image"]).resolve() for row in rows[:PLANTED]}
        run = _run(_dataset(rows, work / str(seed), "split.remake=true"), [*overrides, "trainer.epochs=1"])
        stored = open_run(checkpoint_file(run), {})
        rankings = [suspect.file for suspect in audit(stored)[0]], _ranked_by_probe(stored)
        found, by_probe = (sum(Path(file).resolve() in wrong for file in files[:REVIEWED]) for files in rankings)
        lines.append(f"Seed {seed}: {found} of {PLANTED} in the first {REVIEWED}; a linear probe has {by_probe}")
    return lines


def _ranked_by_probe(run: StoredRun) -> list[str]:
    """The files, by the probability that a cross-validated logistic regression gives their attribute, lowest first."""
    dataset = run.open_dataset(SPLITS)
    evaluator = run.load_model().evaluator(dataset)
    batches = (evaluator.each_batch(split, lambda _, tokens: global_token(tokens).cpu()) for split in SPLITS)
    tokens = np.vstack(list(chain(*batches)))
    files = [file for split in SPLITS for file in dataset.splits[split].files]
    labels = np.concatenate([dataset.splits[split].pairs[:, 0] for split in SPLITS])
    probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=500))
    folds = KFold(10, shuffle=True, random_state=0)
    probabilities = cross_val_predict(probe, tokens, labels, cv=folds, method="predict_proba")
    return [files[row] for row in np.argsort(probabilities[np.arange(len(files)), labels])]


def start(source: Path, work: Path, overrides: Sequence[str]) -> list[str]:
    rows = _read(source)
    run = _run(_dataset(rows, work / "all"), overrides)
    export.main([f"checkpoint={run}", "format=onnx", f"output_dir={work / 'onnx'}"])
    photo = rows[0]["image"]
    commands = {
        "czsl predict": ["-m", "czsl.predict", f"checkpoint={run}", f"images={photo}", f"output_dir={work / 'tags'}"],
        "predict.py": [str(work / "onnx/predict.py"), photo],
    }
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    for name in [*commands] * 5:
        started = time.perf_counter()
        subprocess.run([sys.executable, *commands[name]], check=True, capture_output=True)
        seconds[name].append(time.perf_counter() - started)
    return [f"{name}: {median(own):.2f} s" for name, own in seconds.items()]


def kinds(source: Path, work: Path, overrides: Sequence[str]) -> list[str]:
    zappos = read_layout(DatasetSettings(name="custom", root=source))
    shoes = zappos.splits["train"]
    rows = []
    for place in np.random.default_rng(0).permutation(len(shoes))[:SHOES]:
        file, (attribute, obj) = shoes.files[place], shoes.pairs[place]
        labels = {"material": zappos.vocabulary.attributes[attribute], "object": zappos.vocabulary.objects[obj]}
        rows.append({"image": file, "colour": _shade(file), **labels})
    joint = _dataset(rows, work / "joint", "table.columns.attribute=[colour,material]", "dataset.skip_bad_images=true")
    dataset = read_layout(DatasetSettings(name="custom", root=joint))
    names = dataset.vocabulary
    runs = [_run(joint, overrides, seed) for seed in range(3)]
    together = [czsl.load(run).results for run in runs]
    tagged = czsl.Predictor(runs[0]).predict(sorted(set(dataset.splits["test"].files)), topk=1)
    lines = [f"The kinds name different objects for {fmean(one.object != other.object for one, other in tagged):.1%}"]
    for kind in names.kinds:
        own = [
            {"image": file, "attribute": names.attributes[attribute], "object": names.objects[obj], "split": split}
            for split, samples in dataset.of_kind(kind).splits.items()
            for file, (attribute, obj) in zip(samples.files, samples.pairs, strict=True)
        ]
        root = _dataset(own, work / kind)
        alone = [czsl.load(_run(root, overrides, seed)).results for seed in range(3)]
        of_kind = [results["kinds"][kind] for results in together]  # type: ignore[index]
        lines += [f"{kind}, one model: {_figures(of_kind)}", f"{kind}, its own model: {_figures(alone)}"]
    return lines


def _shade(file: str) -> str:
    """The nearest of `SHADES` to the median of the pixels that are not the white background."""
    pixels = np.asarray(Image.open(file).convert("RGB")).reshape(-1, 3)
    middle = np.median(pixels[pixels.min(axis=1) < 240], axis=0)
    return min(SHADES, key=lambda name: np.square(middle - ImageColor.getrgb(SHADES[name])).sum())


def _figures(seeds: Sequence[Mapping]) -> str:
    columns = {(w, m): [run["test"][w][m] for run in seeds] for w in ("closed", "open") for m in ("auc", "attr_acc")}
    return ", ".join(f"{' '.join(name)} {fmean(own):.1f} ± {stdev(own):.1f}" for name, own in columns.items())


def _read(table: Path) -> list[Row]:
    with table.open(encoding="utf-8-sig", newline="") as file:
        return [row | {"image": str(table.absolute().parent / row["image"])} for row in csv.DictReader(file)]


def _dataset(rows: Sequence[Row], folder: Path, *overrides: str) -> Path:
    folder.mkdir()
    with (folder / "labels.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    prepare.main([f"source={folder / 'labels.csv'}", f"dataset.root={folder / 'data'}", "link=true", *overrides])
    return folder / "data"


def _run(root: Path, overrides: Sequence[str], seed: int = 0) -> Path:
    folder = root.parent / f"seed{seed}"
    train.main(["+experiment=best_custom", f"dataset.root={root}", f"seed={seed}", f"output_dir={folder}", *overrides])
    return folder


def main(arguments: Sequence[str] | None = None) -> None:
    measurements = {"familiarity": familiarity, "audit": planted_labels, "start": start, "kinds": kinds}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measurement", choices=measurements)
    parser.add_argument("source", type=Path)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as work:
        print("", *measurements[options.measurement](options.source, Path(work), options.overrides), sep="\n")


if __name__ == "__main__":
    main()
