"""scripts/reproduce.py"""

import csv
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from czsl.reporting.tables import compare
from czsl.reporting.tables.published import PaperTable, published_rows, rows_of_table
from czsl.runs.folder import RunFolder, find_runs
from czsl.training.trainer import Trainer
from tests.helpers import REPOSITORY, miniature_clip, miniature_dataset, scratch
from tests.reporting.support import write_run
from tests.training.support import assert_same_run, results

sys.path.append(str(REPOSITORY / "scripts"))  # as Python does for a script

from reproduce import main
from reproduction import planning
from reproduction.leaderboard import leaderboards
from reproduction.planning import Override, plan
from reproduction.tables import TABLES


def jobs_of(table, dataset, *overrides, models=None):
    return plan(TABLES[table], [dataset], [0], [Override.parse(text) for text in overrides], Path("runs"), models)


TWO = ["compcos", "ade"]


def miniature(*overrides):
    return [
        *("--datasets", "custom", f"dataset.root={miniature_dataset()}", f"cache_dir={scratch()}/cache", "device=cpu"),
        *("backbone=clip", f"backbone.name={miniature_clip()}", "labels.vectors=random", "trainer.epochs=2"),
        *("model.hidden_width=16", "trainer.lr=1e-2", *overrides),
    ]


def test_every_published_table_has_a_command_whose_rows_and_datasets_are_the_papers():
    tables = [table for table in TABLES.values() if table.source]
    printed = {row.table for row in published_rows() if row.table.paper in ("rapr", "ade")}
    assert {table.source for table in tables} == printed - {PaperTable("ade", 11)}
    for table in tables:
        assert {row.dataset for row in published_rows() if row.table == table.source} == set(table.datasets)
        names = {row.name for row in table.rows}
        unpublished = names - {row.name for row in rows_of_table(table.source, names)}
        assert unpublished <= ({"DRPT"} if table.name == "rapr-3" else set())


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


def test_rows_are_chosen_by_their_number(capsys):
    main(["rapr-4", "--rows", "4,1", "--seeds", "0", "--dry-run"])
    titles = [line for line in capsys.readouterr().out.splitlines() if line.startswith("#")]
    assert [title.partition(" on ")[0] for title in titles] == ["# (1) baseline", "# (4) RM + Lde"]


def test_open_world_rows_see_held_out_names_only_on_a_benchmark():
    (benchmark,) = jobs_of("ade-3", "cgqa", models=["ade"])
    compcos, own = jobs_of("ade-3", "fashion", "dataset.root=data", models=TWO)
    assert [job.settings.model["negatives"] for job in (benchmark, own, compcos)] == ["open", "seen", "open"]
    assert {job.settings.trainer.select_world for job in (benchmark, own, compcos)} == {"open"}


def test_tables_share_runs_and_other_settings_get_other_runs():
    (ade,), (*_, validated) = jobs_of("ade-2", "cgqa", "device=cpu", models=["ade"]), jobs_of("ade-5", "cgqa")
    assert ade.result == validated.result
    assert jobs_of("ade-2", "cgqa", "trainer.epochs=7", models=["ade"])[0].result != ade.result


def test_a_row_keeps_its_backbone_unless_the_override_names_it():
    def backbones(*overrides):
        jobs = jobs_of("rapr-1", "cgqa", *overrides, models=["compcos", "csp", "rapr"])
        return [job.settings.backbone["name"] for job in jobs]

    assert backbones("backbone.name=B") == ["microsoft/resnet-18", "B", "B"]
    assert backbones("resnet18:backbone.name=R", "csp:backbone.name=C", "backbone.name=B") == ["R", "C", "B"]


def test_a_dataset_without_an_experiment_takes_the_custom_one_and_says_so(caplog):
    (ade,) = jobs_of("ade-2", "mit_states", models=["ade"])
    assert ade.settings.dataset.name == "mit_states"
    assert "no experiment ade_mit_states" in caplog.text


def test_a_model_without_any_experiment_takes_its_own_defaults(tmp_path, monkeypatch):
    shutil.copytree(planning.CONFIG_DIR / "dataset", tmp_path / "dataset")
    monkeypatch.setattr(planning, "CONFIG_DIR", tmp_path)
    (ade,) = jobs_of("ade-2", "cgqa", models=["ade"])
    assert ade.overrides[:2] == ["model=ade", "dataset=cgqa"]


def test_the_leaderboard_has_open_forms_and_one_backbone():
    closed, opened, ade = (job.settings for job in jobs_of("zappos", "ut_zappos", "budget=cpu", models=TWO))
    forms = [(settings.model["negatives"], settings.trainer.select_world) for settings in (closed, opened)]
    assert (forms, ade.recipe) == ([("seen", "closed"), ("open", "open")], "released")
    assert {(s.backbone["name"], s.budget) for s in (closed, opened, ade)} == {("microsoft/resnet-18", "cpu")}


def test_the_leaderboard_has_costs_and_only_figures_published_on_the_frozen_backbone(tmp_path):
    names, overrides = {}, ["+experiment=compcos_ut_zappos", "backbone=resnet18_tv"]
    for name, val in ("CompCos", 20.0), ("CGE", 30.0), ("ADE", 10.0), ("CompCos (open)", 5.0):
        for seed in 0, 1:
            options = {"val": val, "test": 25.0 + seed, "held_out_names": name == "CGE", "overrides": overrides}
            run = write_run(tmp_path / f"{name}{seed}", {"seed": seed}, **options)
            run.write_config(run.config(), run.provenance() | {"trained_parameters": 1234})
            run.write_history([{"seconds": 30.0 + 60 * seed}] * 3)
            names[run.path] = name
    (board,) = leaderboards(compare([RunFolder(path) for path in names], names))
    assert board.lines[0].cells[:6] == ["CGE", "yes", "2", "1,234", "3.0", "25.5 ± 0.7"]
    assert [(cells[0], cells[7][:4], cells[10][:4]) for cells, _ in board.lines] == [
        ("CGE", "-", "21.5"),  # its 33.5 is tuned
        ("CompCos", "28.7", "-"),  # its 18.5 is a misprint
        ("ADE", "29.5", "-"),
        ("CompCos (open)", "-", "21.3"),
    ]


def test_the_leaderboard_is_printed_and_written(capsys):
    backbone = ["resnet18:backbone=clip", f"resnet18:backbone.name={miniature_clip()}"]
    others = [text for text in miniature("trainer.epochs=1") if not text.startswith(("backbone", "model."))]
    main(["zappos", "--seeds", "0", "--models", "primitives", *backbone, *others])
    assert "\nPrimitives  no " in capsys.readouterr().out
    assert "| Primitives | no " in Path("outputs/reproduce/tables/zappos_custom_primitives/leaderboard.md").read_text()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("ade-12 seed=1", "Use --seeds"),
        ("rapr-4 --rows 0,4", "no row 0. Its rows are 1 to 6"),
        ("ade-12 epochs", "Write KEY=VALUE"),
        ("ade-12 --models ade trainer.epoch=1", "Did you mean epochs"),
        ("ade-12 csp:trainer.epochs=1", "no row of 'csp'"),
        ("ade-12 --models compcoss", "Did you mean compcos"),
        ("zappos --models compcos,ade word_vectors.word2vec=absent.txt", r"absent\.txt, for compcos, ade\. Set word_v"),
        ("ade-12 --datasets zappos", "Did you mean ut_zappos"),
        ("ade-12 --models ade --datasets fashion", r"dataset\.root has no value"),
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
    overrides = miniature("compcos:backbone.name=local-dir:nowhere", "trainer.epochs=1")
    with pytest.raises(SystemExit, match=r"(?s)1 of 2 runs failed.*nowhere"):
        main(["ade-2", "--seeds", "0", "--models", "compcos,ade", *overrides])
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

    command = ["ade-12", "--seeds", "1", "--models", "compcos,ade", *miniature()]
    main([*command, "--dry-run", "--output-dir", "by-hand"])
    assert not Path("by-hand").exists()
    for line in capsys.readouterr().out.splitlines():
        if not line.startswith("#"):
            train.main(shlex.split(line)[2:])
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
    for job in jobs_of(table, "custom", *overrides):
        if job.settings.labels.get("vectors"):
            overrides.append(f"{job.row.model}:labels.vectors=random")
        if job.row.model == "cams":
            overrides.append("cams:backbone.adapter_blocks=2")  # all that the miniature has
    main([table, "--datasets", "custom", "--seeds", "0", *overrides])
    with Path(f"outputs/reproduce/tables/{table}_custom/comparison.csv").open(newline="") as file:
        assert {row["label"] for row in csv.DictReader(file) if row["seeds"] == "1"} == {row.name for row in rows}
