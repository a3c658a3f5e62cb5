"""Tables from run folders whose figures are made up, so that the right answer is known."""

import csv
import json
import re
from copy import deepcopy
from functools import cache

import pytest

from czsl.config.composition import compose, with_changes
from czsl.reporting.tables import PaperTable, compare
from czsl.reporting.tables.reading import METRICS_IN_FILES
from czsl.runs.folder import RunFolder, find_runs


@cache
def config_of(*overrides):
    return compose("train", ["dataset.root=data", "cache_dir=cache", *overrides])


def metrics(auc):
    if auc is None:
        return dict.fromkeys(METRICS_IN_FILES) | {"accuracy": 40.0}
    others = {"attr_acc": 61.0, "attr_acc_unseen_bias": 52.0}
    intervals = {"auc_interval": [auc - 2, auc + 3], "hm_interval": [45.0, 56.0]}
    return dict.fromkeys(METRICS_IN_FILES, 50.0) | {"auc": auc} | others | intervals


@pytest.fixture
def add_run(tmp_path):
    def add(changes=(), *, test=30.0, val=30.0, open_val=5.0, overrides=("model=ade",), split="a" * 16, **recorded):
        folder = RunFolder(tmp_path / "runs" / str(len(find_runs(tmp_path))))
        config = with_changes(deepcopy(config_of(*overrides)), {"output_dir": str(folder.path), **dict(changes)})
        folder.write_config(config, {"split_fingerprint": split, "comparability": recorded})
        folder.write_history([{"epoch": 1}])
        results = {"val": {"closed": val, "open": open_val}, "test": {"closed": test, "open": 4.0}}
        results = {name: {world: metrics(auc) for world, auc in worlds.items()} for name, worlds in results.items()}
        folder.write_results(results, {})
        return folder

    return add


def rows(comparison, table=0):
    lines = comparison.as_text().split("\n\n")[table].splitlines()[1:]
    return [re.split(r" {2,}", line) for line in lines]


def labels(comparison, table=0):
    return [row[0] for row in rows(comparison, table)[1:] if len(row) > 1]


def test_seeds_are_grouped_and_ranked_by_validation_not_by_test(add_run, tmp_path):
    for seed, test in enumerate([41.0, 43.0, 48.0]):
        add_run({"seed": seed, "trainer.lr": 0.1}, test=test, val=20.0, open_val=9.0)
        add_run({"seed": seed, "trainer.lr": 0.2}, test=30.0, val=25.0)
    comparison = compare(find_runs(tmp_path))
    header, first, second = rows(comparison)
    assert header[:4] == ["Model", "Seeds", "Val AUC", "AUC"]
    assert first[:4] == ["ade lr=0.2", "3", "25.0 ± 0.0", "30.0 ± 0.0"]
    assert second[:4] == ["ade lr=0.1", "3", "20.0 ± 0.0", "44.0 ± 3.6"]  # the root of (9 + 1 + 16) / 2
    assert second[-1] == "42.0 to 47.0"
    assert labels(comparison, table=1) == ["ade lr=0.1", "ade lr=0.2"]


def test_the_machine_and_the_spelling_of_a_number_make_no_new_group(add_run, tmp_path):
    add_run({"model.regulariser_weight": 1.0})
    elsewhere = {"device": "cuda", "workers": 3, "cache_dir": "x", "dataset.root": "y", "wandb.group": "z"}
    add_run({"seed": 1, "model.regulariser_weight": 1, **elsewhere})
    assert rows(compare(find_runs(tmp_path)))[1][:2] == ["ade", "2"]


def test_labels_name_the_model_the_backbone_and_the_recipe(add_run, tmp_path):
    for overrides in ["model=rapr"], ["model=rapr", "recipe=released"], ["model=ade", "backbone=resnet18"]:
        add_run(overrides=overrides)
    paper, released, ade = labels(compare(find_runs(tmp_path)))
    assert paper.startswith("rapr ViT-L-14-quickgelu recipe=paper (+")
    assert released.startswith("rapr ViT-L-14-quickgelu recipe=released (+")
    assert ade == "ade resnet18.a1_in1k"


def test_other_splits_and_other_topk_get_tables_of_their_own(add_run, tmp_path):
    add_run()
    add_run({"seed": 1}, split="b" * 16)
    add_run({"seed": 2, "topk": 3})
    assert [len(groups) for groups in compare(find_runs(tmp_path)).sections.values()] == [1, 1, 1]


def test_unfinished_damaged_and_repeated_runs_are_listed_in_every_format(add_run, tmp_path):
    kept, repeated, unfinished, damaged, partial = (add_run({"seed": seed}) for seed in (0, 0, 1, 2, 3))
    unfinished.mark_unfinished()
    (damaged.path / "results.json").write_text("{")
    (partial.path / "results.json").write_text(json.dumps({"val": {}}))
    comparison = compare(find_runs(tmp_path))

    assert [group.runs for group in comparison.groups] == [[kept]]
    reasons = dict(comparison.left_out)
    assert reasons[unfinished] == "unfinished, 1 of 300 epochs done"
    assert "results.json is damaged" in reasons[damaged]
    assert "incomplete" in reasons[partial]
    assert reasons[repeated] == f"same settings and seed as {kept.path}"
    texts = [comparison.as_text(), comparison.as_html(), *(path.read_text() for path in comparison.write(tmp_path))]
    assert ["unfinished, 1 of 300" in text for text in texts] == [True] * 5


def test_a_split_without_a_curve_is_ranked_by_accuracy(add_run):
    header, row = rows(compare([add_run(test=None, val=None)]))
    cells = dict(zip(header, row, strict=True))
    assert (cells["Val accuracy"], cells["AUC"], cells["Accuracy"]) == ("40.0", "-", "40.0")


def test_a_benchmark_gets_the_published_rows_marked_as_such(add_run):
    run = add_run(overrides=["+experiment=ade_ut_zappos"], unlike_published={"train_images": 22000})
    comparison = compare([run])
    by_name = {row[0]: row[1:] for row in rows(comparison)}
    assert by_name["ade"][0] == "ours"
    assert by_name["ade"][-3] == "52.0", "beside ADE's Attr, ours is that at the unseen bias"
    assert by_name["ADE (DINO ViT-B/16)"] == ["published, ADE Table 2", "35.1", "51.1", "63.0", "64.3", "46.3", "74.0"]
    assert by_name["RAPR (CLIP)"][:2] == ["published, RAPR Table 1", "44.5"]
    assert "held-out pair names as negatives" in comparison.as_text()
    assert "Not the published split" in comparison.as_text()
    assert comparison.as_html().count('<tr class="ours">') == 2


@pytest.mark.parametrize("changes", [{"dataset.name": "fashion"}, {"dataset.name": "cgqa", "topk": 3}])
def test_nothing_published_stands_beside_another_dataset_or_topk(add_run, changes):
    assert "published" not in compare([add_run(changes)]).as_text()


def test_a_papers_table_keeps_its_order_with_each_published_row_under_ours(add_run):
    runs = [add_run({"model.retrieval": on}, val=20.0 + on, overrides=["+experiment=rapr_ut_zappos"]) for on in (0, 1)]
    names = {runs[0].path: "(1) baseline", runs[1].path: "(2) RM"}
    assert [row[:2] for row in rows(compare(runs, names, PaperTable("rapr", 4)))[1:5]] == [
        ["(1) baseline", "ours"],
        ["(1) baseline", "published, RAPR Table 4"],
        ["(2) RM", "ours"],
        ["(2) RM", "published, RAPR Table 4"],
    ]


def test_the_csv_file_is_unrounded_and_has_both_intervals(add_run, tmp_path):
    compare([add_run(test=30.125), add_run({"seed": 1}, test=31.125)]).write(tmp_path)
    with (tmp_path / "comparison.csv").open(newline="") as file:
        closed, opened = csv.DictReader(file)
    expected = {"seeds": 2, "auc": 30.625, "auc_std": 0.5**0.5, "auc_low": 28.625, "hm_low": 45, "hm_high": 56}
    assert {name: float(closed[name]) for name in expected} == pytest.approx(expected)
    assert (opened["world"], opened["auc"]) == ("open", "4.0")


def test_each_format_escapes_its_own_special_characters(add_run, tmp_path):
    run = add_run()
    comparison = compare([run], {run.path: "a_b & 5% | <i>"})
    markdown, _, latex = (path.read_text() for path in comparison.write(tmp_path))
    assert r"| a_b & 5% \| \<i> | 1 |" in markdown
    assert r"a\_b \& 5\% \textbar{} \textless{}i\textgreater{} & 1 &" in latex
    assert "a_b &amp; 5% | &lt;i&gt;" in comparison.as_html()
    table_lines = [line for line in latex.splitlines() if line.endswith(r"\\")]
    assert {len(re.split(r"(?<!\\)&", line)) for line in table_lines} == {len(rows(comparison)[0])}
