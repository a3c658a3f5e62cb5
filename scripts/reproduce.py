"""Runs a table of the papers and prints it beside the published one. docs/results.md describes each table.

python scripts/reproduce.py rapr-4
python scripts/reproduce.py ade-4 dataset.root=DIR trainer.epochs=5 --datasets fashion --seeds 0,1,2
python scripts/reproduce.py zappos budget=cpu dataset.root=DIR --models compcos,ade

The same command again skips the finished runs and resumes the others.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reproduction.leaderboard import leaderboards
from reproduction.tables import TABLES, Table

from czsl.cli.console import plain_errors, restart_in_utf8, start_logging
from czsl.reporting.tables import Comparison, compare
from czsl.reporting.tables.comparison import TABLE_FILES
from czsl.runs.outputs import OutputFolder
from czsl.utils import torchrun
from czsl.utils.errors import CzslError
from czsl.utils.files import write_text
from czsl.utils.output import printable, show


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_intermixed_args(arguments)
    start_logging()
    with plain_errors():
        _reproduce(TABLES[options.table], options)


def _parser() -> argparse.ArgumentParser:
    listing = (f"  {name:8}{table.subject} ({', '.join(table.datasets)})" for name, table in TABLES.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="\n".join(["tables:", *listing]), formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("table", choices=TABLES, metavar="TABLE")
    parser.add_argument(
        "overrides",
        nargs="*",
        default=[],
        metavar="KEY=VALUE",
        help="for czsl train; MODEL:KEY=VALUE or BACKBONE:KEY=VALUE reaches only those rows",
    )
    parser.add_argument("--datasets", type=lambda text: text.split(","), metavar="A,B", help="default: the paper's")
    parser.add_argument("--models", type=lambda text: text.split(","), metavar="A,B", help="default: all rows")
    parser.add_argument("--rows", type=_numbers, metavar="1,4", help="by their place in the table; default: all")
    parser.add_argument("--seeds", type=_numbers, default=[0, 1, 2], metavar="0,1,2", help="default: 0,1,2")
    parser.add_argument(
        "--output-dir", type=Path, default=Path("outputs/reproduce"), metavar="DIR", help="default: outputs/reproduce"
    )
    parser.add_argument("--dry-run", action="store_true", help="only list the runs, with their state and commands")
    return parser


def _numbers(text: str) -> list[int]:
    try:
        return [int(number) for number in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not a list of whole numbers, such as 0,1,2") from None


def _reproduce(table: Table, options: argparse.Namespace) -> None:
    from reproduction.planning import Override, plan, require_word_vectors  # here: --help needs no torch
    from reproduction.running import describe, run_all

    if torchrun.world_size() > 1:
        raise CzslError("This script does not run under torchrun. Start it once per GPU, each with other --seeds.")
    if options.rows:
        table = table.with_rows(options.rows)
    output_dir = options.output_dir.expanduser().absolute()
    overrides = [Override.parse(text) for text in options.overrides]
    jobs = plan(
        table, options.datasets or table.datasets, options.seeds, overrides, output_dir / "runs", options.models
    )
    if options.dry_run:
        print("\n".join(map(describe, jobs)))
        return

    require_word_vectors(jobs)
    name = "_".join([table.name, *(options.datasets or ()), *(options.models or ()), *map(str, options.rows or ())])
    try:
        failures = run_all(jobs, name)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Every finished epoch is saved. Run the same command again to continue.") from None
    # A failed job's folder may hold another dataset's results.
    usable = [job for job in jobs if not (job in failures and job.result.is_finished)]
    names = {job.result.path: job.row.name for job in usable}
    comparison = compare(
        [job.result for job in usable], names, table.source, published="all" if table.source else "same_backbone"
    )
    if comparison.sections:
        remarks = [f"Overrides: {' '.join(options.overrides)}"] if options.overrides else []
        _present(replace(comparison, remarks=remarks), table, output_dir / "tables" / name)
    if failures:
        reasons = "\n".join(dict.fromkeys(failures.values()))
        raise CzslError(f"{len(failures)} of {len(jobs)} runs failed. Mend this and run the command again:\n{reasons}")


def _present(comparison: Comparison, table: Table, folder: Path) -> None:
    output = OutputFolder(folder, "reproduce", [*TABLE_FILES, "leaderboard.md"]).or_next_free(folder)
    with output.writing() as staging:
        comparison.write(staging)
        if table.source:
            text = f"{table.source}\n\n{comparison.as_text()}"
        else:
            boards = leaderboards(comparison)
            write_text(staging / "leaderboard.md", "\n\n".join(board.as_markdown() for board in boards) + "\n")
            text = "\n\n".join(grid.as_text() for grid in (*boards, *comparison.left_out_grids()))
    show(f"\n{text}\nSaved in {printable(str(output.path))}")


if __name__ == "__main__":
    restart_in_utf8()
    main()
