"""czsl convert checkpoint=AUTHORS_FILE +experiment=NAME output_dir=RUN"""

from collections.abc import Mapping, Sequence
from typing import Any

from czsl.cli.console import format_results
from czsl.cli.launch import run_command, sweep_job_dir
from czsl.cli.overrides import typed_keys
from czsl.config.schema import RunSettings
from czsl.config.validation import Settings, UserPath, parse
from czsl.data.layout import require_dataset
from czsl.utils import torchrun
from czsl.utils.errors import CzslError


class ConvertSettings(Settings):
    """What the command takes beside the keys of a run."""

    checkpoint: UserPath


def convert_from_config(config: Mapping[str, Any]) -> None:
    """Makes a run folder of the authors' file that a resolved `configs/convert.yaml` names, and prints its results."""
    run = dict(config)
    source = parse(ConvertSettings, {"checkpoint": run.pop("checkpoint")}).checkpoint
    settings = RunSettings.of(run | {"output_dir": sweep_job_dir() or run["output_dir"]})
    if not source.is_file():
        raise CzslError(f"There is no file at {source}. Set checkpoint= to a file that ADE's or CSP's code saved.")
    if settings.init_from:
        raise CzslError("init_from would replace the weights that this run is to be made of. Remove it.")
    require_dataset(settings.dataset)

    from czsl.conversion.convert import convert  # here, so that a mistake is refused before PyTorch loads

    folder = convert(source, settings, typed_keys())
    if torchrun.rank() == 0:
        print(f"\n{source.name}, in percent\n{format_results(folder.results())}\nSaved in {folder.path}\n")


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command. `arguments` stand in for the command line's."""
    run_command("convert", convert_from_config, arguments)


if __name__ == "__main__":
    main()
