"""A layout file, the costs of rows, and methods side by side."""

from pathlib import Path

import numpy as np
import pytest

from czsl.report import main
from czsl.reporting.figures.mistakes import Outcomes
from czsl.reporting.figures.side_by_side import disagreements, named_images
from czsl.runs.folder import RunFolder
from czsl.utils.errors import CzslError
from tests.helpers import finished_run
from tests.reporting.support import csv_rows


@pytest.fixture
def table(add_run, tmp_path):
    for dataset in "ut_zappos", "mit_states":
        for number, (retrieval, debias) in enumerate([(True, 1.0), (False, 1.0), (True, 0.0), (False, 0.0)]):
            changes = {"dataset.name": dataset, "model.retrieval": retrieval, "model.debias_weight": debias}
            add_run(changes, overrides=("model=rapr",), test=40.0 - number, val=20.0 + number, split=dataset)
        for lr in 1e-3, 1e-2:
            add_run({"dataset.name": dataset, "trainer.lr": lr}, test=1000 * lr, open_val=99.0, split=dataset)

    def of(layout, *overrides, encoding="utf-8"):
        Path("layout.yaml").write_text(layout, encoding=encoding)
        main([f"runs={tmp_path / 'runs'}", "layout=layout.yaml", "html=false", "output_dir=out", *overrides])
        tables = Path("out/comparison.tex").read_text().split(r"\end{table*}")[:-1]
        return [[line.removesuffix(r" \\").split(" & ") for line in t.splitlines() if " & " in line] for t in tables]

    return of


LAYOUT = """
datasets: {mit_states: MIT & co, ut_zappos: Shoes}
published: []
rows:
  - {name: Ours, model: RAPR, latex: '\\textsc{Ours}'}
  - {name: ADE 100%, where: {trainer.lr: 1e-2}}
ticks:
  model.retrieval: RM
  model.debias_weight: {name: Lde, latex: '$L_{de}$'}
columns: [AUC, seeds]
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_layout_names_and_orders_both_worlds_alike(table, encoding):
    closed, opened = table(LAYOUT, encoding=encoding)
    tick = r"\checkmark{}"
    assert closed[0][3:] == [r"\multicolumn{2}{c}{MIT \& co}", r"\multicolumn{2}{c}{Shoes}"]
    assert closed[1] == ["Method", "RM", "$L_{de}$", "AUC", "Seeds", "AUC", "Seeds"]
    assert [row[:4] for row in closed[2:]] == [
        [r"{}\textsc{Ours}", "", "", "37.0"],
        [r"{}\textsc{Ours}", tick, "", "38.0"],
        [r"{}\textsc{Ours}", "", tick, r"\underline{39.0}"],
        [r"{}\textsc{Ours}", tick, tick, r"\textbf{40.0}"],
        [r"{}ADE 100\%", "", "", "10.0"],
    ]
    assert [row[:3] for row in opened] == [row[:3] for row in closed]
    labels = [row["label"] for row in csv_rows(Path("out"))]
    assert labels[:5] == ["Ours (no part)", "Ours (RM)", "Ours (Lde)", "Ours (RM, Lde)", "ADE 100%"]
    assert labels[-2:] == ["not in the layout"] * 2


def test_a_layout_chooses_published_rows_and_datasets(table):
    rows = "rows: [{name: A, where: {trainer.lr: 0.01}}]"
    closed, _ = table(f"datasets: [ut_zappos]\npublished: [CSP]\ncolumns: [auc]\n{rows}")
    assert closed[0][1] == r"\multicolumn{1}{c}{UT-Zappos}"
    assert {row[0].partition("$")[0] for row in closed[2:]} == {"{}CSP", "{}A"}
    assert closed[2][1] == r"\textbf{33.0}"


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("rows: [ADE]", "'ADE' fits runs that differ in trainer.lr"),
        ("rows: [Troika]", "No run fits the layout's row 'Troika'"),
        ("ticks: [model.retreival]", "Did you mean model.retrieval"),
        ("datasets: [zappos]", "dataset 'zappos'"),
        ("published: [CPS]", "published row 'CPS'"),
        ("columns: [area]", "layout.yaml: .*no column 'area'"),
        ("columns: [auc_diff]", "Add baseline="),
        ("colums: [auc]", "Did you mean columns"),
        ("rows:\n\t- ADE", "layout.yaml, line 2 is not YAML"),
        ("- ADE", "is no layout"),
        ("ticks:\nrows: [Troika]", "No run fits"),  # a key left blank is no mistake
    ],
)
def test_a_mistake_in_a_layout(table, layout, message):
    with pytest.raises(SystemExit, match=message):
        table(layout)


def test_a_report_gives_each_rows_cost(capsys):
    run = RunFolder(finished_run("csp"))
    main([f"runs={run.path}", "html=false", "output_dir=out"])
    row = csv_rows(Path("out"))[0]
    assert row["parameters"] == str(12 * 16)  # a token for each name
    assert float(row["train_minutes"]) == pytest.approx(sum(epoch["seconds"] for epoch in run.history()) / 60)
    assert float(row["images_per_second"]) > 0
    assert "Images/s" in capsys.readouterr().out


def outcomes(images, predicted):
    pairs = np.array([[attribute, 0] for attribute in predicted])
    return Outcomes(images, (list("abc"), ["x"]), np.ones((3, 1)), np.zeros_like(pairs), pairs)


def test_disagreements_favour_neither_method():
    images = [str(number) for number in range(40)]
    first, second = [0] * 30 + [1] * 10, [0] * 5 + [1] * 25 + [0] * 3 + [2] * 2 + [1] * 5
    chosen = disagreements(outcomes(images, first), outcomes(images[::-1], second[::-1]), seed=0)
    turns = [(0, 1), (1, 0), (1, 2)] * 2 + [(0, 1), (1, 0)]
    assert [(first[int(image)], second[int(image)]) for image in chosen] == turns


def test_images_are_named_by_any_unambiguous_ending():
    tested = ["red/1.jpg", "blue/1.jpg", "blue/21.jpg"]
    assert named_images(["21.jpg", "C:\\data\\images\\red\\1.jpg"], tested) == ["blue/21.jpg", "red/1.jpg"]
    for name, message in ("1.jpg", "fits red/1.jpg, blue/1.jpg"), ("3.jpg", "no test image"):
        with pytest.raises(CzslError, match=message):
            named_images([name], tested)
