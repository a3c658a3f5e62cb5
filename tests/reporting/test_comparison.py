"""Tables from run folders whose figures are made up, so that the right answer is known."""

import json
import re

import numpy as np
import pytest

from czsl.reporting.tables import PaperTable, compare, names
from czsl.runs.folder import find_runs
from czsl.utils.output import as_table
from tests.reporting.support import csv_rows, rows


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
    for overrides in (
        *(["model=rapr", f"recipe={r}"] for r in ("paper", "released")),
        ["model=ade", "backbone=resnet18"],
    ):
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
    ade = ["published, ADE Table 2", "35.1", "51.1", "63.0", "64.3", "46.3", "74.0"]
    assert by_name["ADE (DINO ViT-B/16, frozen)"] == ade
    assert by_name["RAPR (CLIP ViT-L/14, frozen)"][:2] == ["published, RAPR Table 1", "44.5"]
    assert by_name["CGE (ResNet-18, tuned)"][:3] == ["published, RAPR Table 1, second hand", "33.5", "60.5*"]
    assert "* Misprinted: CGE, in RAPR Table 1. An HM of 60.5" in comparison.as_text()
    assert "* Misprinted: CompCos, in RAPR Table 3. This row holds SymNet's" in comparison.as_text()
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
        ["(1) baseline (CLIP ViT-L/14, frozen)", "published, RAPR Table 4"],
        ["(2) RM", "ours"],
        ["(2) RM (CLIP ViT-L/14, frozen)", "published, RAPR Table 4"],
    ]


def test_the_csv_file_is_unrounded_and_has_both_intervals(add_run, tmp_path):
    compare([add_run(test=30.125), add_run({"seed": 1}, test=31.125)]).write(tmp_path)
    closed, opened = csv_rows(tmp_path)
    expected = {"seeds": 2, "auc": 30.625, "auc_std": 0.5**0.5, "auc_low": 28.625, "hm_low": 45, "hm_high": 56}
    assert {name: float(closed[name]) for name in expected} == pytest.approx(expected)
    assert (opened["world"], opened["auc"]) == ("open", "4.0")


def test_each_format_escapes_its_own_special_characters(add_run, tmp_path):
    run = add_run()
    comparison = compare([run], {run.path: "a_b & 5% | <i>"})
    markdown, _, latex = (path.read_text() for path in comparison.write(tmp_path))
    assert re.search(re.escape(r"| a_b & 5% \| \<i> ") + r" *\| +1 \|", markdown)
    assert r"a\_b \& 5\% \textbar{} \textless{}i\textgreater{} & " in latex
    assert "a_b &amp; 5% | &lt;i&gt;" in comparison.as_html()


@pytest.mark.parametrize("name", ["=1+1|x", "+x", "-x", "@x", "\uff1dA1", "1.10"])
def test_every_text_cell_of_the_csv_file_stays_text_and_figures_stay_numbers(add_run, tmp_path, name):
    run = add_run({"dataset.name": name}, split="12e4567890123456")
    compare([run], {run.path: name}).write(tmp_path)
    row = csv_rows(tmp_path)[0]
    assert [row[key] for key in ("label", "dataset", "split_fingerprint")] == [f"'{name}"] * 2 + ["'12e4567890123456"]
    assert (row["auc"], row["seeds"], row["topk"]) == ("30.0", "1", "1")


@pytest.mark.parametrize(("name", "start"), [("靴 حذاء", b"\xef\xbb\xbfsource,"), ("shoes", b"source,")])
def test_the_csv_file_tells_excel_its_encoding_where_that_matters(add_run, tmp_path, name, start):
    compare([add_run({"dataset.name": name})]).write(tmp_path)
    assert (tmp_path / "comparison.csv").read_bytes().startswith(start)
    assert csv_rows(tmp_path)[0]["dataset"] == name


def test_published_figures_stay_numbers_with_their_digits(add_run, tmp_path):
    compare([add_run({"dataset.name": "cgqa"})]).write(tmp_path)
    (csp,) = (row for row in csv_rows(tmp_path) if (row["label"], row["world"]) == ("CSP", "open"))
    assert (csp["auc"], csp["tuning"], csp["origin"]) == ("1.20", "frozen", "quoted")


def test_a_name_cannot_break_or_steer_a_table(add_run, tmp_path):
    run = add_run()
    comparison = compare([run], {run.path: "a\nb\x1b[2J &lt; $x$"})
    assert rows(comparison)[1][:2] == [r"a\nb\x1b[2J &lt; $x$", "1"]
    assert r"| a\\nb\\x1b\[2J \&lt; \$x\$ |" in comparison.write(tmp_path)[0].read_text()
    assert as_table(["Size", "Code"], [["1.10", "007"]]).split() == ["Size", "Code", "1.10", "007"]


def test_the_budget_is_shown_and_tells_rows_apart(add_run, tmp_path):
    short = add_run({"budget": "cpu"}, val=40.0)
    assert "(budget=cpu), not the published one: all our rows." in compare([short]).as_text()
    comparison = compare([short, add_run()])
    assert labels(comparison) == ["ade budget=cpu", "ade budget=published"]
    comparison.write(tmp_path)
    assert [row["budget"] for row in csv_rows(tmp_path)[:2]] == ["cpu", "published"]


@pytest.mark.parametrize(
    ("negatives", "recorded", "noted"),
    [
        ("seen", {}, False),
        ("open", {}, True),
        *((n, {"held_out_names": n == "seen"}, n == "seen") for n in ("seen", "open")),
    ],
)
def test_the_note_on_held_out_names_follows_the_record_and_else_the_negatives(add_run, negatives, recorded, noted):
    assert ("held-out pair names" in compare([add_run({"model.negatives": negatives}, **recorded)]).as_text()) == noted


@pytest.mark.parametrize(
    ("model", "changes", "marks"),
    [
        ("plid", {}, ["templates"] * 2),
        ("plid", {"model.descriptions": "sentences.jsonl"}, [None, None]),
        ("troika", {"model.shortlist": 20}, ["shortlist"] * 2),
        ("troika", {}, [None, None]),
        ("cape", {"model.exact_open_pairs": 11}, [None, "approximate"]),
        ("cape", {"model.exact_open_pairs": 12}, [None, None]),
    ],
)
def test_a_row_that_is_not_the_published_method_says_so_in_every_format(add_run, tmp_path, model, changes, marks):
    comparison = compare([add_run(changes, overrides=[f"model={model}"], stored={"train_images": np.ones((3, 4))})])
    latex = comparison.write(tmp_path)[2].read_text().split(r"\end{table*}")
    for world, mark in enumerate(marks):
        assert rows(comparison, world)[1][0] == (f"{model} [{mark}]" if mark else model)
        assert (f"[{mark}] & " in latex[world]) == bool(mark)
        texts = comparison.as_text().split("\n\n")[world], latex[world], csv_rows(tmp_path)[world]["note"]
        assert ["as published, but" in text for text in texts] == [bool(mark)] * 3


def test_published_rows_can_be_limited_to_our_backbone_or_left_out(add_run):
    run = add_run(overrides=["+experiment=ade_ut_zappos", "backbone=resnet18_tv"])
    theirs = labels(compare([run], published="same_backbone"))[1:]
    assert "ADE, ResNet-18 (frozen)" in theirs
    assert all("ResNet-18" in name for name in theirs)
    assert sum(name.startswith("OADis") for name in theirs) == 1, "two tables print this one measurement"
    assert labels(compare([run], published="none")) == ["ade"]


def test_a_row_that_the_papers_table_lacks_stands_beside_another_papers(add_run):
    run = add_run({"dataset.name": "cgqa"})
    comparison = compare([run], {run.path: "CAMS"}, PaperTable("rapr", 1))
    assert rows(comparison)[2][1:3] == ["published, CAMS", "17.4"]
    assert labels(comparison, table=1) == ["CAMS"]


def test_naming_takes_work_in_step_with_the_number_of_settings(monkeypatch):
    def work(settings):
        calls = []
        monkeypatch.setattr(names, "as_override", lambda value: calls.append(value) or str(value))
        names.names_of([{"model._target_": "a.b.C", **dict.fromkeys("vwxyz", number)} for number in range(settings)])
        return len(calls)

    assert work(200) == 10 * work(20)
