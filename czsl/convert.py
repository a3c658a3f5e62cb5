"""python -m czsl.convert checkpoint=AUTHORS_FILE +experiment=NAME output_dir=RUN"""

from collections.abc import Mapping, Sequence
from typing import Any

from czsl.cli.console import format_results
from czsl.cli.launch import run_command, sweep_job_dir
from czsl.cli.overrides import typed_keys
from czsl.config.schema import RunSettings
from czsl.config.validation import Settings, UserPath, parse
from czsl.utils import torchrun


class ConvertSettings(Settings):
    checkpoint: UserPath


def convert_from_config(config: Mapping[str, Any]) -> None:
    run = dict(config)
    source = parse(ConvertSettings, {"checkpoint": run.pop("checkpoint")}).checkpoint
    settings = RunSettings.of(run | {"output_dir": sweep_job_dir() or run["output_dir"]})

    from czsl.conversion.convert import convert  # here, so that --help starts without torch

    folder = convert(source, settings, typed_keys())
    if torchrun.rank() == 0:
        print(f"\n{source.name}, in percent\n{format_results(folder.results())}\nSaved in {folder.path}\n")


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command. `arguments` stand in for the command line's."""
    run_command("convert", convert_from_config, arguments)


if __name__ == "__main__":
    main()
