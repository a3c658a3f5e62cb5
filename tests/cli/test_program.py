"""The `czsl` program, and commands in an ASCII locale."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from czsl import __version__
from czsl.__main__ import main
from czsl.cli import COMMANDS
from tests.helpers import REPOSITORY

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def czsl(*arguments):
    sys.argv = ["czsl", *arguments]
    main()


def python(*arguments, **environment):
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY)} | environment
    done = subprocess.run([sys.executable, *arguments], capture_output=True, encoding="utf-8", env=environment)
    assert done.returncode == 0, done.stderr[-3000:]
    return done


def test_help_lists_every_entry_point(capsys):
    czsl("--help")
    czsl("--version")
    shown = capsys.readouterr().out
    programs = [path for path in REPOSITORY.glob("czsl/[a-z]*.py") if '"__main__"' in path.read_text("utf-8")]
    assert {path.stem for path in programs} == set(COMMANDS)
    assert all(f"  {command} " in shown for command in COMMANDS)
    assert shown.endswith(f"czsl {__version__}\n")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [([], "Name a command"), (["seed=1"], "Name a command"), (["trian"], "Did you mean train"), (["x"], "Choose from")],
)
def test_a_wrong_command(arguments, expected):
    with pytest.raises(SystemExit, match=expected):
        czsl(*arguments)


def test_the_script_finds_modules_and_configs_in_the_working_folder_without_torch(tmp_path):
    (tmp_path / "script.py").write_text("from czsl.__main__ import main\nmain()\n")  # as pip writes it, elsewhere
    Path("named.py").write_text("class Named:\n    def __init__(self, *, tag: str): ...\n")
    Path("mine/model").mkdir(parents=True)
    Path("mine/model/named.yaml").write_text("_target_: named.Named\ntag: null\n")
    typed = "model=named", "model.tag=1.10", "backbone.lora_rank=2", "trainer.lr=1e-3", "--config-dir", "mine"
    done = python("-X", "importtime", tmp_path / "script.py", "train", *typed, "--cfg", "job")
    assert "tag: '1.10'" in done.stdout  # which only the class can have said
    assert "torch" not in {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_an_ascii_locale_reads_and_prints_any_script():
    shown = python("-m", "czsl", "retrieve", "text=carré 红", "--cfg", "job", **ASCII).stdout
    assert "text: carré 红" in shown


def test_another_program_is_never_started_twice():
    code = "print('once', flush=True); import czsl.cli.launch as c; c.run_command('resume', len, ['resume=x'])"
    assert python("-c", code, **ASCII).stdout == "once\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "launch",
    [
        ["-m", "czsl.train", "-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"],
        ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "-m", "czsl.train", "-m"],
    ],
)
def test_a_dataset_with_accents_is_prepared_and_trained_on_in_an_ascii_locale(launch):
    from czsl.runs.folder import RunFolder
    from tests.helpers import arguments, miniature_dataset
    from tests.training.processes import LOOPBACK, free_port

    rows = [(path, *path.parent.name.split("_")) for path in sorted(miniature_dataset().glob("images/*/*"))]
    lines = [f"{path},{attribute}é,{name}红" for path, attribute, name in rows]
    Path("étiquettes.csv").write_text("\n".join(["image,attribute,object", *lines]), "utf-8")
    python("-m", "czsl.prepare", "source=étiquettes.csv", "dataset.root=données", **ASCII)
    launch = [*launch[:2], f"--master-port={free_port()}", *launch[2:]] if "torch" in launch[1] else launch
    given = arguments("model=clip_zero_shot", "dataset.root=somewhere", "output_dir=out")
    python(*launch, *given, "dataset.root=données", "output_dir=été", "wandb.group=thé,café", **ASCII, **LOOPBACK)
    runs = [RunFolder(Path("été", job)) for job in "01"]
    assert [run.config()["wandb"]["group"] for run in runs if run.is_finished] == ["thé", "café"]
