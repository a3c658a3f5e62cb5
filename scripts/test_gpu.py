"""Runs the tests that need a GPU, and prints a summary to send with a bug report.

python scripts/test_gpu.py [PYTEST_OPTION ...]

It needs czsl's dependencies and pytest, but czsl itself need not be installed. `make test-gpu` sets all of that up.
"""

import os
import platform
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[1]
LIBRARIES = ("torch", "torchvision", "numpy", "open_clip_torch", "timm", "transformers", "peft", "POT", "hydra-core")


class Outcomes:
    """A pytest plugin that keeps one line for each test."""

    def __init__(self) -> None:
        self.of: dict[str, tuple[str, str]] = {}  # test -> its outcome and the reason

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self._keep(report)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._keep(report)

    def _keep(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        if isinstance(report.longrepr, tuple):  # a skip: the file, the line and the reason
            reason = report.longrepr[2].removeprefix("Skipped: ")
        else:
            errors = [line[1:].strip() for line in report.longreprtext.splitlines() if line.startswith("E ")]
            reason = errors[0][:200] if errors else ""
        if self.of.get(report.nodeid, ("", ""))[0] != "failed":  # the first failure is the cause of a later one
            self.of[report.nodeid] = report.outcome, reason

    def lines(self) -> list[str]:
        counts = Counter(outcome for outcome, _ in self.of.values())
        tests = [f"{outcome:8}{test}{f'  ({why})' if why else ''}" for test, (outcome, why) in self.of.items()]
        return [*tests, ", ".join(f"{counts[outcome]} {outcome}" for outcome in ("passed", "failed", "skipped"))]


def main(options: Sequence[str], tests: Path = REPOSITORY / "tests") -> int:
    # In the environment too, for the tests that start processes.
    sys.path.insert(0, str(REPOSITORY))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(REPOSITORY), os.environ.get("PYTHONPATH")]))
    if not (cards := _cards()):
        print(*_machine(cards), sep="\n")
        print("\nError: PyTorch can use no GPU here, so no test ran. Check the driver, CUDA_VISIBLE_DEVICES, and that")
        print("torch is a CUDA build.")
        return 1
    outcomes = Outcomes()
    status = pytest.main([str(tests), "-m", "gpu", "--continue-on-collection-errors", *options], plugins=[outcomes])
    print("\nSummary, to send with a bug report:\n", *_machine(cards), "", *outcomes.lines(), sep="\n")
    return int(status) or int(not any(outcome == "passed" for outcome, _ in outcomes.of.values()))


def _cards() -> list[str]:
    import torch

    if not torch.cuda.is_available():  # which warns with its reason, if there is a card that it cannot use
        return []
    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return [f"{card.name}, {card.total_memory / 2**30:.0f} GiB, capability {card.major}.{card.minor}" for card in cards]


def _machine(cards: Sequence[str]) -> list[str]:
    import torch

    from czsl import __version__

    driver = _first_line("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")
    facts = {
        "czsl": f"{__version__}, commit {_first_line('git', '-C', str(REPOSITORY), 'describe', '--always', '--dirty')}",
        "GPU": "; ".join(cards) or "none",
        "driver": driver,
        "CUDA": f"{torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}" if torch.version.cuda else "none",
        "Python": f"{platform.python_version()} on {platform.platform()}",
        **{library: _version(library) for library in LIBRARIES},
    }
    return [f"{name:16}{fact}" for name, fact in facts.items()]


def _first_line(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.partition("\n")[0]
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def _version(library: str) -> str:
    try:
        return version(library)
    except PackageNotFoundError:
        return "not installed"


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
