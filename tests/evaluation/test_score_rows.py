"""Another program's scores as a row of a report."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

import czsl
from czsl import evaluate, report
from czsl.runs.folder import RunFolder
from tests.helpers import finished_run, miniature_dataset, scratch
from tests.reporting.support import csv_rows


@cache
def arrays_of(world):
    return czsl.load(finished_run("compcos"), {"cache_dir": scratch() / "cache"}).scores("test", world)


def add(folder, *files, name="Their method"):
    for number, arrays in enumerate(files):
        np.savez(f"{number}.npz", **arrays)
    listed = ",".join(f"{number}.npz" for number in range(len(files)))
    evaluate.main([f"scores=[{listed}]", f"dataset.root={miniature_dataset()}", f"name={name}", f"output_dir={folder}"])


def noisy(world, seed):
    arrays = arrays_of(world)
    noise = np.random.default_rng(seed).normal(size=arrays["scores"].shape)
    return arrays | {"scores": noise + 2 * np.eye(noise.shape[1])[arrays["labels"]]}


def test_a_runs_own_scores_give_its_figures_in_its_table_and_no_difference():
    run = finished_run("compcos")
    add("theirs/closed", arrays_of("closed"))
    add("theirs/open", arrays_of("open"))
    report.main([f"runs=[theirs,{run}]", f"baseline={run}", "detailed=0", "output_dir=out"])
    rows = csv_rows(Path("out"))
    assert [(row["label"], row["world"], row["seeds"]) for row in rows] == [
        (label, world, "1") for world in ("closed", "open") for label in ("compcos", "Their method")
    ]
    for ours, theirs in rows[:2], rows[2:]:
        assert [theirs[key] for key in ("dataset", "auc", "hm")] == [ours[key] for key in ("dataset", "auc", "hm")]
        assert (float(theirs["auc_diff"]), theirs["val_auc"], theirs["parameters"]) == (0, "", "")
    assert Path("out/figures/curves-unseen-seen.png").is_file()


def test_files_under_one_name_are_seeds_and_a_copy_counts_once():
    files = [noisy("closed", seed) for seed in range(3)]
    add("theirs/a", *files[:2])
    add("theirs/b", files[2])
    add("theirs/copy", files[2])
    add("theirs/other", noisy("closed", 9), name="=Other")
    report.main(["runs=theirs", "baseline=theirs/other", "html=false"])
    rows = {row["label"]: row for row in csv_rows(Path("theirs")) if row["source"] == "ours"}
    aucs = [czsl.evaluate_scores(**arrays)["auc"] for arrays in files]
    row = rows["Their method"]
    assert (list(rows), row["seeds"]) == (["Their method", "'=Other"], "3")
    assert [float(row["auc"]), float(row["auc_std"])] == pytest.approx([np.mean(aucs), np.std(aucs, ddof=1)])
    assert 0 < float(row["auc_diff_p"]) <= 1


def test_the_order_of_the_columns_is_free_and_candidates_can_make_a_closed_world():
    arrays = noisy("open", 0)
    closed = [pair in arrays_of("closed")["pairs"].tolist() for pair in arrays["pairs"].tolist()]
    arrays["candidates"] = np.array(closed)
    order = np.random.default_rng(0).permutation(len(closed))
    shuffled = {key: arrays[key][order] for key in ("pairs", "seen", "candidates")}
    add("out", shuffled | {"scores": arrays["scores"][:, order], "labels": np.argsort(order)[arrays["labels"]]})
    (world, metrics), *others = RunFolder(Path("out")).results()["test"].items()
    assert (world, metrics["auc"], others) == ("closed", czsl.evaluate_scores(**arrays)["auc"], [])


def changed(key, place, value):
    def change(arrays):
        values = arrays[key].copy()
        values[place] = value(values[place])
        return arrays | {key: values}

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (changed("labels", slice(5, None), lambda labels: labels[::-1]), r"row 5 \(from 0\) is labelled .*\.jpg, is"),
        (changed("seen", 3, np.logical_not), r"seen\[3\] is wrong"),
        (changed("pairs", 2, lambda pair: pair + 50), r"pairs\[2\] is .* 6 attributes"),
        (changed("candidates", 0, np.logical_not), "neither world"),
        (lambda arrays: arrays | {key: arrays[key][1:] for key in ("scores", "labels")}, "47 rows, and .* has 48"),
    ],
)
def test_a_file_that_is_not_of_the_dataset_is_refused(change, message):
    with pytest.raises(SystemExit, match=f"0.npz: .*{message}"):
        add("out", change(arrays_of("closed")))
    assert not Path("out/results.json").exists()


@pytest.mark.parametrize("given", ["name=Theirs", "dataset.root=data"])
def test_a_row_needs_both_its_name_and_its_dataset(given):
    with pytest.raises(SystemExit, match=r"both dataset\.root=DIR and name="):
        evaluate.main(["scores=scores.npz", given])
