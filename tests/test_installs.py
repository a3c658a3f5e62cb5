"""The installed package works away from the checkout. These need the package index and ResNet-18's weights."""

import json
import os
import site
import subprocess
import sys

import pytest

from tests.helpers import REPOSITORY

pytestmark = pytest.mark.slow


def run(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "build", "--outdir", folder, REPOSITORY)  # from the source archive, as an index would
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+{REPOSITORY.as_uri()}"


@pytest.mark.parametrize(("source", "experiment"), [(wheel, "rapr_demo"), (git_url, "ade_demo")])
def test_the_demo_trains_and_reports_from_an_install(tmp_path, source, experiment):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    # Borrows this environment's libraries, to spare gigabytes, but not its editable czsl.
    next(tmp_path.glob("venv/lib/*/site-packages")).joinpath("lent.pth").write_text(site.getsitepackages()[0])
    run(python, "-m", "pip", "install", "--no-deps", "--ignore-installed", source(tmp_path / "dist"))
    assert run(python, "-c", "import czsl; print(czsl.__file__)").startswith(str(tmp_path))
    assert next(tmp_path.glob("venv/lib/*/site-packages/czsl/py.typed")).is_file()

    online = os.environ | {"HF_HUB_OFFLINE": "0"}
    run(python, "-m", "czsl.train", f"+experiment={experiment}", "output_dir=run", cwd=tmp_path, env=online)
    assert json.loads((tmp_path / "run/results.json").read_text())["test"]["closed"]["auc"] > 40
    run(python.with_name("czsl"), "report", "runs=run", cwd=tmp_path, env=online)
    assert (tmp_path / "run/report.html").stat().st_size > 10_000
