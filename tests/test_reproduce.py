"""scripts/reproduce.py"""

import csv
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from czsl.reporting.tables.published import published_rows
from czsl.runs.folder import RunFolder, find_runs
from czsl.training.trainer import Trainer
from tests.helpers import REPOSITORY, miniature_clip, miniature_dataset, scratch
from tests.training.support import assert_same_run, results

sys.path.append(str(REPOSITORY / "scripts"))  # as Python does for a script

from reproduce import main
from reproduction.planning import Override, plan
from reproduction.tables import TABLES


def jobs_of(table, dataset, *overrides, seeds=(0,)):
    return plan(TABLES[table], [dataset], seeds, [Override.parse(text) for text in overrides], Path("runs"))


def miniature(*overrides):
    return [
        *("--datasets", "custom", f"dataset.root={miniature_dataset()}", f"cache_dir={scratch()}/cache", "device=cpu"),
        *("backbone=clip", f"backbone.name={miniature_clip()}", "labels.vectors=random", "trainer.epochs=2"),
        *("model.hidden_width=16", "trainer.lr=1e-2", *overrides),
    ]


def test_every_published_table_has_a_command_whose_rows_and_datasets_are_the_papers():
    assert {table.source for table in TABLES.values()} == {row.table for row in published_rows()}
    for table in TABLES.values():
        published = {(row.dataset, row.name) for row in published_rows() if row.table == table.source}
        assert {dataset for dataset, _ in published} == set(table.datasets)
        assert {(dataset, row.name) for dataset in table.datasets for row in table.rows} <= published


@pytest.mark.slow
@pytest.mark.parametrize("table", TABLES)
def test_every_table_plans_distinct_valid_runs_on_its_benchmarks(table):
    jobs = plan(TABLES[table], TABLES[table].datasets, [0], [], Path("runs"))
    assert len({job.result for job in jobs}) == len(TABLES[table].rows) * len(TABLES[table].datasets)


def test_rapr_table_4_switches_the_parts_that_the_paper_ticks():
    models = [job.settings.model for job in jobs_of("rapr-4", "ut_zappos", "model.debias_weight=2.0")]
    assert [model["retrieval"] for model in models] == [False, True, False, True, True, True]
    assert [model["debias_weight"] for model in models] == [0, 0, 2, 2, 0, 2]
    assert [model["retrieval_loss_weight"] > 0 for model in models] == [False, False, False, False, True, True]


def test_open_world_rows_see_held_out_names_only_on_a_benchmark():
    (_, benchmark), (compcos, own) = jobs_of("ade-3", "cgqa"), jobs_of("ade-3", "fashion", "dataset.root=data")
    assert [job.settings.model["negatives"] for job in (benchmark, own, compcos)] == ["open", "seen", "open"]
    assert {job.settings.trainer.select_world for job in (benchmark, own, compcos)} == {"open"}


def test_tables_share_runs_and_other_settings_get_other_runs():
    (_, ade), (*_, validated) = jobs_of("ade-2", "cgqa", "device=cpu"), jobs_of("ade-5", "cgqa")
    assert ade.result == validated.result
    assert jobs_of("ade-2", "cgqa", "trainer.epochs=7")[1].result != ade.result


def test_a_row_keeps_its_backbone_unless_the_override_names_it():
    def backbones(*overrides):
        return [job.settings.backbone["name"] for job in jobs_of("rapr-1", "cgqa", *overrides)]

    assert backbones("backbone.name=B") == ["resnet18.tv_in1k", "B", "B"]
    assert backbones("resnet18:backbone.name=R", "csp:backbone.name=C", "backbone.name=B") == ["R", "C", "B"]


def test_a_dataset_without_an_experiment_takes_the_custom_one_and_says_so(caplog):
    (_, ade) = jobs_of("ade-2", "mit_states")
    assert ade.settings.dataset.name == "mit_states"
    assert "no experiment ade_mit_states" in caplog.text


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("ade-12 seed=1", "Use --seeds"),
        ("ade-12 epochs", "Write KEY=VALUE"),
        ("ade-12 trainer.epoch=1", "Did you mean epochs"),
        ("ade-12 csp:trainer.epochs=1", "no row of 'csp'"),
        ("ade-12 --datasets zappos", "Did you mean ut_zappos"),
        ("ade-12 --datasets fashion", r"dataset\.root has no value"),
        ("ade-2 dataset.root=data", "Choose one with --datasets"),
        ("ade-7 model.regulariser=none", "themselves"),
        ("ade-6 backbone=clip", "as in resnet18:backbone=clip"),
    ],
)
def test_a_mistake_is_refused_before_any_run(command, message):
    with pytest.raises(SystemExit, match=message):
        main(command.split())
    assert not Path("outputs").exists()


def test_failed_runs_do_not_stop_the_others_or_the_table(capsys):
    with pytest.raises(SystemExit, match=r"(?s)1 of 2 runs failed.*nowhere"):
        main(["ade-2", "--seeds", "0", *miniature("compcos:backbone.name=local-dir:nowhere", "trainer.epochs=1")])
    table = capsys.readouterr().out.partition("ADE Table 2")[2]
    assert "\nADE " in table
    assert "Runs that are not in the tables" in table


def test_table_5_resumes_one_training_then_evaluates_it_again_and_skips_what_is_done(monkeypatch, capsys):
    command, train_epoch, trained = ["ade-5", "--seeds", "3", *miniature()], Trainer.train_epoch, []

    def interrupted_once(self):
        trained.append(self.epochs_done + 1)
        if trained == [1, 2]:
            raise KeyboardInterrupt
        return train_epoch(self)

    monkeypatch.setattr(Trainer, "train_epoch", interrupted_once)
    with pytest.raises(SystemExit, match="130"):
        main(command)
    assert "Run the same command again" in capsys.readouterr().err
    main(command)
    assert trained == [1, 2, 2]

    runs = {run.path.name: run for run in find_runs(Path("outputs"))}
    assert [name for name, run in runs.items() if run.is_training_run] == ["seed3"]
    with Path("outputs/reproduce/tables/ade-5_custom/comparison.csv").open(newline="") as file:
        table = [row for row in csv.DictReader(file) if row["world"] == "closed"]
    assert [row["label"] for row in table] == [row.name for row in TABLES["ade-5"].rows]
    fusions = [results(Path(row["runs"]))["test"]["closed"]["calibration"]["fusion"] for row in table[:3]]
    assert [(fusion["pair_weight"], fusion["primitive_weight"]) for fusion in fusions] == [(1, 0), (0, 1), (1, 1)]

    def written():
        return {name: (run.path / "results.json").stat().st_ino for name, run in runs.items()}

    before = written()
    main(command)
    assert (written(), trained) == (before, [1, 2, 2])


@pytest.mark.slow
def test_a_retrained_run_is_evaluated_again():
    command = ["ade-5", "--seeds", "0", *miniature()]
    main(command)
    (training,) = (run for run in find_runs(Path("outputs")) if run.is_training_run)
    evaluation = RunFolder(training.path.with_name("seed0-pair"))
    before = evaluation.provenance()["checkpoint_sha256"]
    shutil.rmtree(training.path)
    main([*command, "cache_tokens=false"])
    assert evaluation.provenance()["checkpoint_sha256"] != before


@pytest.mark.slow
def test_a_dry_run_prints_the_commands_that_give_the_same_runs(capsys):
    from czsl import train

    command = ["ade-12", "--seeds", "1", *miniature()]
    main([*command, "--dry-run", "--output-dir", "by-hand"])
    assert not Path("by-hand").exists()
    for line in capsys.readouterr().out.splitlines():
        if not line.startswith("#"):
            train.main(shlex.split(line)[3:])
    main(command)
    for ours, by_hand in zip(find_runs(Path("outputs")), find_runs(Path("by-hand")), strict=True):
        assert_same_run(ours.path, by_hand.path)


@pytest.mark.slow
@pytest.mark.parametrize("table", TABLES)
def test_every_table_runs_to_its_comparison(table):
    rows = TABLES[table].rows
    overrides = [f"dataset.root={miniature_dataset()}", f"cache_dir={scratch()}/cache", "trainer.epochs=1"]
    for scope in {row.backbone or row.model for row in rows}:
        overrides += [
            f"{scope}:backbone=clip",
            f"{scope}:backbone.name={miniature_clip(seed=1) if scope == 'resnet18' else miniature_clip()}",
        ]
    overrides += [f"{model}:labels.vectors=random" for model in {row.model for row in rows} & {"ade", "compcos"}]
    main([table, "--datasets", "custom", "--seeds", "0", *overrides])
    markdown = Path(f"outputs/reproduce/tables/{table}_custom/comparison.md").read_text()
    assert [row.name for row in rows if f"| {row.name} | 1 |" not in markdown] == []
