"""comparison.tex"""

import re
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


@pytest.mark.parametrize(
    ("group", "key", "backbones"),
    [
        ("resnet18_tv", "name", ("microsoft/resnet-18", "resnet18.tv_in1k")),
        ("resnet18_tv", "name", ("/first/weights", "/second/weights")),
        ("clip", "pretrained", ("/first/w.safetensors", "/second/w.safetensors")),
    ],
)
@pytest.mark.parametrize("aucs", [[(60, 20), (10, 70)], [(60, None), (None, 70)]])
def test_a_row_holds_one_backbone_on_every_dataset_and_says_which(add_run, tmp_path, group, key, backbones, aucs):
    overrides = "model=compcos", f"backbone={group}"
    runs = [
        add_run({f"backbone.{key}": backbone, "dataset.name": dataset}, test=auc, val=auc, overrides=overrides)
        for backbone, of_backbone in zip(backbones, aucs, strict=True)
        for dataset, auc in zip("ab", of_backbone, strict=True)
        if auc
    ]
    body = closed_rows(latex_of(runs, tmp_path))[2:]
    for backbone, expected in zip(backbones, aucs, strict=True):
        own = [row for row in body if backbone in row[1].replace("\\", "")]
        for column, auc in zip((2, 6), expected, strict=True):
            assert [re.sub(r"[^\d.]", "", row[column]) for row in own if row[column] != "--"] == [f"{auc}.0"] * bool(
                auc
            )


def test_other_weights_under_one_name_get_another_row_on_another_dataset_too(add_run, tmp_path):
    runs = [add_run({"dataset.name": dataset}, test=10.0 + place) for place, dataset in enumerate("abc")]
    for run, weights in zip(runs, ("old", "new", "old"), strict=True):
        run.write_config(run.config(), run.provenance() | {"input_digests": {"backbone": weights}})
    old, new = closed_rows(latex_of(runs, tmp_path))[2:]
    assert [old[2::4], new[2::4]] == [["10.0", "--", "12.0"], ["--", "11.0", "--"]]
    assert old[0] != new[0]


def test_other_weights_do_not_get_the_name_of_the_papers_backbone(add_run, tmp_path):
    run = add_run({"backbone.pretrained": "dfn2b"}, overrides=["model=csp"])
    assert closed_rows(latex_of([run], tmp_path))[2][:2] == ["CSP", "ViT-L-14-quickgelu (dfn2b)"]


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
