"""czsl report runs=RUN_OR_SWEEP_DIR"""

import gc
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from czsl.cli.launch import command_output, run_command, sweep_job_dir
from czsl.cli.overrides import typed_keys
from czsl.config.validation import parse
from czsl.reporting.arguments import ReportSettings
from czsl.reporting.tables import compare
from czsl.reporting.tables.comparison import TABLE_FILES
from czsl.reporting.tables.layout import Layout
from czsl.runs.folder import RunFolder, find_runs, local_folder
from czsl.runs.outputs import OutputFolder
from czsl.utils.errors import CzslError
from czsl.utils.output import printable, show

_FIGURES = (
    *("unseen-seen", "training", "sweep[0-9]*", "accuracy-map", "confusions", "rarity", "acceptance"),
    *("right-examples", "wrong-examples", "attention", "embeddings", "side-by-side", "side-by-side[0-9]*"),
)
REPORT_FILES = (
    *TABLE_FILES,
    "report.html",
    *(
        f"figures/{section}-{figure}.{suffix}"
        for section in ("curves", "curves[0-9]*", "methods", "methods[0-9]*", "unfinished", "run[0-9]*")
        for figure in _FIGURES
        for suffix in ("png", "pdf")
    ),
)


def report_from_config(config: Mapping[str, Any]) -> None:
    """Compares the runs, and writes the tables and report.html."""
    settings = parse(ReportSettings, config)
    settings.refuse_unused_keys(typed_keys())
    layout = Layout.read(settings.layout) if settings.layout else None
    runs = [run for folder in settings.runs for run in _runs_in(folder, "runs")]
    baseline = _runs_in(settings.baseline, "baseline") if settings.baseline else []
    output = _output_folder(settings)

    comparison = compare(runs, baseline=baseline, published=settings.published, layout=layout)
    show(comparison.as_text())
    with output.writing() as staging:
        first, *others = comparison.write(staging)
        if settings.html:
            from czsl.reporting.page import write_report  # here, so that the tables need no plotting library

            write_report(comparison, settings, staging)
    show(f"\nTables: {printable(str(output.path / first.name))}, and as {' and '.join(path.suffix for path in others)}")
    if settings.html:
        show(f"Report: {printable(str(output.path / 'report.html'))}")


def _output_folder(settings: ReportSettings) -> OutputFolder:
    named = sweep_job_dir() or settings.output_dir
    if named is None and len(settings.runs) == 1 and settings.runs[0].is_dir():  # not hf-hub:
        named = OutputFolder(settings.runs[0], "report", REPORT_FILES).or_next_free(settings.runs[0] / "report").path
    return command_output("report", named, REPORT_FILES)


def _runs_in(folder: Path, key: str) -> list[RunFolder]:
    folder = local_folder(folder)
    if not folder.is_dir():
        raise CzslError(f"There is no folder at {folder}. Set {key}= to the folder of a run or a sweep.")
    if runs := find_runs(folder):
        return runs
    raise CzslError(f"{folder} holds no run. Set {key}= to a folder that czsl train wrote, or to one above it.")


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs `czsl report` with `arguments`, by default those of the command line."""
    run_command("report", report_from_config, arguments)


if __name__ == "__main__":
    # Figures make many small objects, and at the default rate the collector keeps scanning all that torch imported.
    gc.set_threshold(100_000)
    main()
