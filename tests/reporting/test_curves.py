"""Figures with several settings on one plot."""

import numpy as np
import pytest

from czsl.report import main
from czsl.reporting import page
from czsl.reporting.figures import curves
from czsl.reporting.tables import compare
from czsl.runs.folder import RunFolder
from tests.helpers import finished_run


def area(x, y):
    return np.diff(x) @ (np.array(y[1:]) + y[:-1]) / 200


def test_the_area_under_each_drawn_curve_is_the_auc_in_the_key():
    groups = compare([RunFolder(finished_run(model)) for model in ("rapr", "ade")]).groups
    figure = curves.unseen_seen_curves(groups)
    (key,) = figure.legends
    for place, (group, text, sample) in enumerate(zip(groups, key.texts, key.get_lines(), strict=True)):
        label, _, aucs = text.get_text().rpartition(": ")
        assert label == group.label
        for axes, auc in zip(figure.axes, aucs.split(", "), strict=True):
            assert axes.lines[place].get_color() == sample.get_color()
            assert area(*axes.lines[place].get_xydata().T) == pytest.approx(float(auc), abs=0.051)


def test_seeds_give_one_line_with_their_mean_area_and_one_band(add_run):
    runs = [add_run({"seed": seed}, test=auc) for seed, auc in enumerate([20.0, 30.0, 45.0])]
    closed, _ = curves.unseen_seen_curves(compare(runs).groups).axes
    (line,), (band,) = closed.lines, closed.collections
    stored = [run.results()["test"]["closed"]["curve"] for run in runs]
    assert area(*line.get_xydata().T) == pytest.approx(np.mean([area(c["unseen"], c["seen"]) for c in stored]))
    assert band.get_paths()[0].vertices.max(axis=0) == pytest.approx([90, 80])


def test_twenty_settings_each_look_different(add_run):
    groups = compare([add_run({"trainer.epochs": number}) for number in range(20)]).groups
    lines = curves.unseen_seen_curves(groups).axes[0].lines
    assert len({(line.get_color(), line.get_linestyle()) for line in lines}) == 20


def test_training_curves_fall_back_on_accuracy_where_validation_has_no_auc():
    record = {"train/loss": 2.0, "val/open/auc": None, "val/open/exact_auc": None, "val/open/accuracy": 40.0}
    figure = curves.training_curves({"a": [[record | {"epoch": 1}]], "untrained": [[]]})
    drawn = {axes.get_title(): axes.lines[0].get_xydata().tolist() for axes in figure.axes}
    assert drawn == {"Training loss": [[1, 2]], "Validation accuracy, open world (%)": [[1, 40]]}
    assert curves.training_curves({"untrained": [[]]}) is None


def test_a_seed_that_stopped_early_leaves_the_mean():
    seeds = [[{"epoch": epoch, "train/loss": loss} for epoch, loss in enumerate(s, 1)] for s in ([4, 2], [2])]
    assert curves.training_curves({"a": seeds}).axes[0].lines[0].get_xydata().tolist() == [[1, 3], [2, 2]]


@pytest.mark.parametrize("key", ["trainer.lr", "dataset.train_fraction"])
def test_a_swept_number_gets_a_line_for_each_model(add_run, key):
    runs = [
        add_run({key: value, "seed": seed}, test=start + 10 * value + seed, overrides=[f"model={model}"])
        for model, start in (("ade", 20.0), ("compcos", 10.0))
        for value in (1.0, 0.01, 0.5)
        for seed in (0, 1)
    ]
    ((found, series),) = curves.swept_keys(compare(runs).groups)
    assert (found, list(series)) == (key, ["ade", "compcos"])
    (test,) = (axes for axes in curves.auc_against(key, series).axes if axes.get_title() == "Test, closed world")
    assert test.lines[1].get_xydata() == pytest.approx(np.array([[0.01, 10.6], [0.5, 15.5], [1, 20.5]]))
    assert test.get_xscale() == "log"


def test_numbers_that_differ_between_models_and_switches_are_no_sweep(add_run):
    runs = [add_run(overrides=["model=primitives"]), *(add_run({"backbone.mirror": on}) for on in (False, True))]
    assert list(curves.swept_keys(compare(runs).groups)) == []


def test_curves_chooses_models_or_rows(add_run, tmp_path, monkeypatch):
    for model in "ade", "compcos", "primitives":
        for epochs in 1, 2:
            add_run({"trainer.epochs": epochs}, overrides=[f"model={model}"])
    drawn = []
    monkeypatch.setattr(page, "_add_curves", lambda section, groups: drawn.extend(group.label for group in groups))
    main([f"runs={tmp_path / 'runs'}", "detailed=0", "curves=[CompCos,'ade epochs=2']"])
    assert drawn == ["ade epochs=2", "compcos epochs=1", "compcos epochs=2"]
    with pytest.raises(SystemExit, match="Did you mean compcos"):
        main([f"runs={tmp_path / 'runs'}", "curves=compcoss"])
