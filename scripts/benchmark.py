"""Times czsl's fast paths beside their plain forms. docs/results.md describes each case.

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
from benchmark_cases import ade, epochs, evaluation, rapr
from benchmark_cases.measuring import Setup, measure
from benchmark_cases.products import product_seconds

from czsl.utils.bf16 import HAS_AMX
from czsl.utils.device import Runtime
from czsl.utils.errors import CzslError
from czsl.utils.files import write_json

# name -> (set-up, target for baseline time / czsl time)
CASES = {
    "compcos_epoch": (epochs.compcos_epoch, 2.0),
    "ade_epoch": (epochs.ade_epoch, 18.0),
    "ade_heads": (ade.heads, 9.0),
    "ade_step": (ade.step, 22.0),
    "frozen_pass": (rapr.frozen_pass, 4.0 if HAS_AMX else 1.0),
    "rapr_step": (rapr.step, 18.0),
    "text_tower": (rapr.text_tower, 3.5),
    "database": (rapr.database, 6.0),
    "evaluator": (evaluation.evaluator, 30.0),
    "open_world": (evaluation.open_world, 0.9),
    "thresholds": (evaluation.thresholds, 0.5),
}
ROW = "{:<14}{:>9}{:>9}{:>8}{:>8}{:>12}{:>9}{:>10}"
COLUMNS = {"seconds": 3, "baseline_seconds": 3, "ratio": 2, "target": 1, "product_seconds": 3}  # with their decimals
COLUMNS |= {"peak_mb": 0, "baseline_peak_mb": 0}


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

    print(ROW.format("case", "czsl s", "plain s", "ratio", "target", "products s", "czsl MB", "plain MB"))
    results = {}
    for name in arguments.cases or CASES:
        set_up, target = CASES[name]
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as folder:
            case = set_up(Setup(runtime, Path(folder)))
            result = measure(case, runtime.device) | {"target": target}
            result["product_seconds"] = product_seconds(case.fast, runtime.device) if case.has_products else None
            del case
        results[name] = result | machine
        cells = ("-" if result[key] is None else f"{result[key]:.{decimals}f}" for key, decimals in COLUMNS.items())
        print(ROW.format(name, *cells) + ("" if result["ratio"] >= target else "  below target"), flush=True)
        if arguments.json:
            write_json(arguments.json, results)


if __name__ == "__main__":
    try:
        main()
    except CzslError as error:
        sys.exit(f"Error: {error}")
