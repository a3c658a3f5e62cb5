"""czsl audit checkpoint=RUN_DIR: ranks the labels of its dataset that are probably wrong."""

from collections.abc import Mapping, Sequence
from typing import Any

from czsl.cli.launch import command_output, run_command
from czsl.config.validation import Count, RunPath, parse
from czsl.inference.arguments import InferenceSettings, MovedDataset
from czsl.runs.folder import checkpoint_file
from czsl.utils.files import write_text
from czsl.utils.output import as_table, printable, show

FILES = ("suspects.csv", "suspects.png", "suspects.pdf")
MOST_PRINTED = 10


class AuditSettings(InferenceSettings):
    """The keys of `configs/audit.yaml`."""

    checkpoint: RunPath
    shown: Count
    dataset: MovedDataset


def audit_from_config(config: Mapping[str, Any]) -> None:
    """Writes suspects.csv and a contact sheet of its first rows."""
    settings = parse(AuditSettings, config)
    output = command_output("audit", settings.output_dir, FILES)
    checkpoint = checkpoint_file(settings.checkpoint)

    from czsl.inference.audit import audit, suspects_csv  # here, so that no mistake above waits for torch
    from czsl.reporting.figures.contact_sheets import suspects_sheet
    from czsl.reporting.figures.style import figure_style, save_figure
    from czsl.runs.stored_run import open_run

    suspects, display = audit(open_run(checkpoint, settings.changes()))
    with output.writing() as staging, figure_style():
        write_text(staging / FILES[0], suspects_csv(suspects))
        save_figure(suspects_sheet(suspects[: settings.shown], display), staging / "suspects")
    rows = [
        [*map(printable, (s.image, *(" ".join(display.spelt(p)) for p in (s.pair, s.suggested)))), f"{s.suspicion:.3f}"]
        for s in suspects[:MOST_PRINTED]
    ]
    show(as_table(["Image", "Label", "Suggested", "Suspicion"], rows, text_columns=3))
    table = printable(str(output.path / FILES[0]))
    show(f"\nAll {len(suspects):,} labels are ranked in {table}, beside a contact sheet.")


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs `czsl audit` with `arguments`, by default those of the command line."""
    run_command("audit", audit_from_config, arguments)


if __name__ == "__main__":
    main()
