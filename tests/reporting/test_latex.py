"""comparison.tex"""

import shutil
import subprocess

import pytest

from czsl.reporting.tables import compare


def latex_of(runs, folder, **options):
    return compare(runs, **options).write(folder)[2].read_text(encoding="utf-8")


def closed_rows(latex):
    lines = [line for line in latex.split(r"\end{table*}")[0].splitlines() if line.endswith(r" \\")]
    return [line.removeprefix("{}").removesuffix(r" \\").split(" & ") for line in lines]


def test_datasets_stand_side_by_side_with_the_best_bold_and_the_second_underlined(add_run, tmp_path):
    figures = {"ade": (31.0, 12.0), "compcos": (30.0, 14.0), "primitives": (29.0, None)}
    runs = [
        add_run({"dataset.name": dataset}, test=auc, overrides=[f"model={model}"])
        for model, aucs in figures.items()
        for dataset, auc in zip(("ut_zappos", "cgqa"), aucs, strict=True)
        if auc
    ]
    titles, header, *body = closed_rows(latex_of(runs, tmp_path, published="none"))
    assert titles[2:] == [r"\multicolumn{4}{c}{UT-Zappos}", r"\multicolumn{4}{c}{C-GQA}"]
    assert header == ["Method", "Backbone", *["AUC", "HM", "Seen", "Unseen"] * 2]
    assert [[row[0], row[2], row[6]] for row in body] == [
        ["ADE", r"\textbf{31.0}", r"\underline{12.0}"],
        ["CompCos", r"\underline{30.0}", r"\textbf{14.0}"],
        ["Primitives", "29.0", "--"],
    ]


def test_published_rows_are_marked_and_a_misprint_cannot_be_the_best(add_run, tmp_path):
    run = add_run(overrides=["+experiment=ade_ut_zappos", "backbone=resnet18_tv"])
    latex = latex_of([run], tmp_path, published="same_backbone")
    by_name = {row[0]: row[1:] for row in closed_rows(latex)}
    assert by_name[r"CGE$^{\dagger a}$"][:3] == ["ResNet-18, tuned", "33.5", "60.5*"]
    assert by_name["ADE"][:3] == ["ResNet-18", "30.0", r"\textbf{50.0}"]
    assert r"$^{\dagger a}$~RAPR Table 1, second hand." in latex


def test_one_model_on_two_backbones_has_two_rows(add_run, tmp_path):
    runs = [add_run(), add_run({"dataset.name": "other", "backbone.name": "small"})]
    assert [row[:2] for row in closed_rows(latex_of(runs, tmp_path))[2:]] == [
        ["ADE", "DINO ViT-B/16"],
        ["ADE", "small"],
    ]


@pytest.mark.skipif(shutil.which("pdflatex") is None, reason="needs TeX")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_it_compiles(add_run, tmp_path, packages):
    datasets = "mit_states", "ut_zappos", "cgqa", "[café] 50% #1 {x}_^~\\\n"
    runs = [
        add_run({"dataset.name": dataset, "seed": seed}, test=30.0 + seed) for dataset in datasets for seed in (0, 1)
    ]
    latex_of(runs, tmp_path, names={runs[-1].path: "[a] * & $"})
    source = (
        rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}\input{{comparison}}\end{{document}}"
    )
    (tmp_path / "paper.tex").write_text(source)
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    tex = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace", timeout=120)
    assert tex.returncode == 0, tex.stdout[-1500:]
    assert (r"Overfull \hbox" in tex.stdout) == ("graphicx" not in packages)
