"""czsl export checkpoint=RUN_DIR format=hub output_dir=OUT, or format=onnx"""

import glob
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from czsl.cli.launch import command_output, run_command
from czsl.cli.overrides import typed_keys
from czsl.config.validation import RunPath, parse
from czsl.inference.arguments import InferenceSettings, refuse_unused
from czsl.runs.folder import checkpoint_file
from czsl.utils.output import printable, show


class ExportSettings(InferenceSettings):
    """The keys of `configs/export.yaml`."""

    checkpoint: RunPath
    format: Literal["hub"]


def export_from_config(config: Mapping[str, Any]) -> None:
    """Writes a run's model in the wanted format."""
    settings = parse(ExportSettings, config)
    refuse_unused(
        typed_keys(), [*settings.token_cache_keys, "precision", "workers"], "export trains and scores nothing"
    )
    checkpoint = checkpoint_file(settings.checkpoint)

    from czsl.deployment.hub import HubFolder  # here, so that no mistake above waits for torch
    from czsl.runs.load import open_run

    changes = settings.changes()
    del changes["precision"]  # the run's own is published
    exported = HubFolder(open_run(checkpoint, changes))
    output = command_output("export", settings.output_dir, list(map(glob.escape, exported.names)))
    with output.writing() as staging:
        exported.write(staging)
    place = printable(str(output.path))
    show(f"Saved in {place}. To publish it: hf upload OWNER/NAME {place}")


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs `czsl export` with `arguments`, by default those of the command line."""
    run_command("export", export_from_config, arguments)


if __name__ == "__main__":
    main()
