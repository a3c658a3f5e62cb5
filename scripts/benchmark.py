"""Times czsl's fast paths beside their plain forms. docs/performance.md describes each case.

python scripts/benchmark.py --json FILE [--device cuda] [CASE ...]
"""

import argparse
import logging
import platform
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # the plain forms are the tests' oracles

import torch
from benchmark_cases import ade, evaluation, rapr
from benchmark_cases.measuring import Setup, measure

from czsl.errors import CzslError
from czsl.files import write_json
from czsl.runtime import Runtime

# name -> (set-up, target for baseline time / czsl time)
CASES = {
    "ade_heads": (ade.heads, 7.0),
    "ade_step": (ade.step, 18.0),
    "text_tower": (rapr.text_tower, 3.5),
    "database": (rapr.database, 6.0),
    "evaluator": (evaluation.evaluator, 30.0),
    "open_world": (evaluation.open_world, 0.7),
    "thresholds": (evaluation.thresholds, 0.5),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--json", type=Path, help="where to write the figures")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - CASES.keys():
        parser.error(f"there is no case {', '.join(sorted(unknown))}; choose from {', '.join(CASES)}")
    logging.disable(logging.WARNING)  # open_clip warns of the random weights that the cases ask for
    runtime = Runtime.choose(arguments.device, precision="fp32")
    device = torch.cuda.get_device_name(runtime.device) if runtime.device.type == "cuda" else platform.machine()
    machine = {"device": device, "threads": torch.get_num_threads(), "torch": torch.__version__}

    print(f"{'case':<12}{'czsl s':>9}{'plain s':>9}{'ratio':>8}{'target':>8}{'czsl MB':>9}{'plain MB':>10}")
    results = {}
    for name in arguments.cases or CASES:
        set_up, target = CASES[name]
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as folder:
            result = measure(set_up(Setup(runtime, Path(folder))), runtime.device)
        results[name] = result | {"target": target} | machine
        memory = ("-" if result[key] is None else round(result[key]) for key in ("peak_mb", "baseline_peak_mb"))
        print(
            f"{name:<12}{result['seconds']:>9.3f}{result['baseline_seconds']:>9.3f}{result['ratio']:>8.2f}{target:>8}"
            + "{:>9}{:>10}".format(*memory)
            + ("" if result["ratio"] >= target else "  below target"),
            flush=True,
        )
        if arguments.json:
            write_json(arguments.json, results)


if __name__ == "__main__":
    try:
        main()
    except CzslError as error:
        sys.exit(f"Error: {error}")
