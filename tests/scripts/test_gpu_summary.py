"""scripts/test_gpu.py, with a made-up card and made-up tests."""

import sys

import pytest
import torch

from scripts import test_gpu as script

MARKED = "import pytest\npytestmark = pytest.mark.gpu\n"


@pytest.fixture(autouse=True)
def _own_paths(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PYTHONPATH", "")


def run_on_a_card(monkeypatch, folder, **files):
    monkeypatch.setattr(script, "_cards", lambda: ["Some Card, 80 GiB"])
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (folder / "pytest.ini").write_text("[pytest]\nmarkers = gpu\n")
    for name, code in files.items():
        (folder / f"{name}.py").write_text(code)
    return script.main(["--import-mode=importlib"], folder)


def test_without_a_gpu_it_says_so_and_fails(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert script.main([]) == 1
    assert "can use no GPU here" in capsys.readouterr().out


def test_the_summary_has_the_machine_and_each_outcome(monkeypatch, capsys, tmp_path):
    tests = "def test_good(): pass\ndef test_bad(): raise ValueError('why')\ndef test_two(): pytest.skip('one card')\n"
    files = {"test_mixed": MARKED + tests, "test_cpu": "def test_other(): pass", "test_broken": "import not_there"}
    assert run_on_a_card(monkeypatch, tmp_path, **files) == 1
    summary = capsys.readouterr().out.partition("Summary")[2]
    assert "Some Card, 80 GiB" in summary
    assert torch.__version__.partition("+")[0] in summary
    assert summary.splitlines()[-5:] == [
        "failed  test_broken.py  (ModuleNotFoundError: No module named 'not_there')",
        "passed  test_mixed.py::test_good",
        "failed  test_mixed.py::test_bad  (ValueError: why)",
        "skipped test_mixed.py::test_two  (one card)",
        "1 passed, 2 failed, 1 skipped",
    ]


@pytest.mark.parametrize(("name", "body", "status"), [("test_passes", "pass", 0), ("test_skips", "pytest.skip()", 1)])
def test_it_succeeds_only_if_a_test_ran(monkeypatch, tmp_path, name, body, status):
    assert run_on_a_card(monkeypatch, tmp_path, **{name: f"{MARKED}def test_it(): {body}"}) == status
