"""czsl prepare: fetch a benchmark or word vectors, make or check a dataset, or list the cache."""

from collections.abc import Sequence
from typing import Any

from czsl.cli.launch import run_command
from czsl.config.validation import parse
from czsl.preparation.config import PrepareSettings
from czsl.preparation.jobs import run_job


def prepare(config: dict[str, Any]) -> None:
    """Runs the job that a resolved `configs/prepare.yaml` asks for, and prints its report."""
    print(run_job(parse(PrepareSettings, config)))


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command. `arguments` stand in for the command line's."""
    run_command("prepare", prepare, arguments)


if __name__ == "__main__":
    main()
