"""czsl encode +experiment=NAME: fills the token cache for that run, and trains nothing."""

from collections.abc import Mapping, Sequence
from typing import Any

from czsl.cli.console import logging_to
from czsl.cli.launch import run_command
from czsl.config.schema import RunSettings
from czsl.data.layout import refuse_inside_datasets, require_dataset
from czsl.utils.errors import CzslError


def encode_from_config(config: Mapping[str, Any]) -> None:
    """Encodes the images that a run with this resolved config would read from the cache."""
    settings = RunSettings.of(config)
    if not settings.cache_tokens:
        raise CzslError("cache_tokens=false leaves nothing to encode. Remove it.")
    if settings.feature_file:
        raise CzslError("backbone=features leaves nothing to encode. Train with it as it is.")
    require_dataset(settings.dataset)
    folder = settings.output_dir or settings.cache_dir
    refuse_inside_datasets(**{"output_dir" if settings.output_dir else "cache_dir": folder})

    from czsl.training.encoding import precompute  # here, so that a mistake is refused before PyTorch loads

    with logging_to(folder / "encode.log"):
        precompute(settings)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command. `arguments` stand in for the command line's."""
    run_command("encode", encode_from_config, arguments)


if __name__ == "__main__":
    main()
