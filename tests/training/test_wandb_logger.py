"""wandb, offline or replaced by a mock."""

import os
import signal
import socket
import subprocess
import sys
from functools import partial
from unittest.mock import MagicMock

import pytest

from czsl.config.composition import compose
from czsl.config.schema import RunSettings
from czsl.runs.folder import RunFolder
from czsl.train import main
from czsl.training.wandb_logger import WandbLogger
from tests.helpers import REPOSITORY, train
from tests.training.processes import Command, signal_at_step
from tests.training.support import assert_same_run, small, small_run
from tests.training.wandb_files import private_environment, recordings


@pytest.fixture
def wandb(monkeypatch):
    mock = MagicMock()
    monkeypatch.setitem(sys.modules, "wandb", mock)
    return mock


def start(folder, *overrides):
    WandbLogger()._start(RunSettings.of(compose("train", small(*overrides))), folder, "abc")


def test_it_is_off_by_default(wandb, tmp_path):
    start(tmp_path)
    assert not wandb.mock_calls


def test_without_a_login_it_records_offline_and_says_so(wandb, tmp_path, caplog):
    wandb.login.return_value = False
    start(tmp_path, "wandb.mode=online")
    assert wandb.login.call_args.kwargs["prompt"] is False
    assert wandb.init.call_args.kwargs["mode"] == "offline"
    assert "Not logged in" in caplog.text


def test_with_a_login_it_continues_the_run_of_the_same_id(wandb, tmp_path):
    wandb.login.return_value = True
    start(tmp_path, "wandb.mode=online")
    assert wandb.init.call_args.kwargs.items() >= {"mode": "online", "id": "abc", "resume": "allow"}.items()


ASK_WANDB = """
import pathlib, sys, unittest.mock, wandb
from czsl.config.composition import compose
from czsl.config.schema import RunSettings
from czsl.training.wandb_logger import WandbLogger

wandb.init = unittest.mock.MagicMock()
settings = RunSettings.of(compose("train", ["dataset.root=x", "wandb.mode=online"]))
for host in "another.invalid", sys.argv[1]:
    pathlib.Path("netrc").write_text(f"machine {host}\\n  login user\\n  password {'0' * 40}\\n")
    WandbLogger()._start(settings, pathlib.Path(), "abc")
    print(wandb.init.call_args.kwargs["mode"])
"""


def test_a_login_is_found_under_the_host_of_wandbs_own_settings(tmp_path):
    """The files that `wandb login --host` leaves. wandb reads them once per process, hence a new one."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("WANDB_")}
    environment |= private_environment(tmp_path) | {"PYTHONPATH": str(REPOSITORY), "HOME": str(tmp_path)}
    environment |= {"WANDB_SILENT": "true", "WANDB_ERROR_REPORTING": "false"}  # silent: it asks no server for a name
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{server.getsockname()[1]}"
        (tmp_path / "wandb-home").mkdir()
        (tmp_path / "wandb-home/settings").write_text(f"[default]\nbase_url = http://{host}\n")
        command = [sys.executable, "-c", ASK_WANDB, host]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout.split() == ["offline", "online"], done.stderr


def test_an_epoch_of_rapr_logs_each_loss_term_and_the_retrieval_precision(wandb, tmp_path):
    train(tmp_path / "run", "model=rapr", "trainer.augment=[]", "wandb.mode=offline")
    (record,) = wandb.init.return_value.log.call_args_list[0].args
    assert [record] == RunFolder(tmp_path / "run").history()
    terms = [record[f"train/loss/{term}"] for term in ("pair", "attribute", "object", "debias", "retrieval")]
    assert sum(terms) == pytest.approx(record["train/loss"], rel=1e-5)
    assert record["train/lr"] == 1e-4
    assert record["train/images_per_second"] > 0
    assert 0 < record["train/attribute_retrieval_precision"] <= 100
    assert "val/closed/auc" in record


@pytest.mark.parametrize("failing", ["init", "log", "finish"])
def test_training_goes_on_when_it_fails(wandb, tmp_path, capsys, failing):
    getattr(wandb if failing == "init" else wandb.init.return_value, failing).side_effect = ConnectionError("gone")
    main(small("wandb.mode=offline", f"output_dir={tmp_path}/run"))
    assert capsys.readouterr().err.count("wandb failed (gone)") == 1
    assert_same_run(tmp_path / "run", small_run())


@pytest.mark.slow
def test_a_resumed_run_continues_its_wandb_run(tmp_path):
    folder, environment = tmp_path / "run", private_environment(tmp_path)
    given = small("wandb.mode=offline", f"output_dir={folder}")
    stopped = Command("czsl.train", given, partial(signal_at_step, signal.SIGINT, 4), environment).wait()
    assert stopped.code == 130, stopped.output
    assert "Traceback" not in stopped.output
    assert Command("czsl.train", [f"resume={folder}"], environment=environment).wait().code == 0

    before, after = recordings(folder)
    assert before.id == after.id
    assert [row["epoch"] for row in (*before.rows, *after.rows) if "train/loss" in row] == [1, 2, 3]
