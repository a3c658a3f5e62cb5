"""czsl predict checkpoint=RUN_DIR images=FILE_OR_FOLDER"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from czsl.cli.launch import command_output, run_command
from czsl.cli.overrides import typed_keys
from czsl.config.validation import Count, RunPath, UserPath, parse
from czsl.data.vocabulary import World
from czsl.inference.arguments import ImageFiles, InferenceSettings, NewNames, check_ranking, refuse_unused
from czsl.inference.predictions import write_predictions
from czsl.runs.folder import checkpoint_file
from czsl.utils.output import printable, show

TABLE = "predictions.csv"


class PredictSettings(InferenceSettings):
    """The keys of `configs/predict.yaml`."""

    checkpoint: RunPath
    images: UserPath
    topk: Count
    world: World | Literal["auto"]
    split: Literal["val", "test"] | None
    pairs: UserPath | None
    new_names: NewNames
    bias: float | None


def predict_from_config(config: Mapping[str, Any]) -> None:
    """Checks the arguments, loads the model and writes predictions.csv."""
    settings = parse(PredictSettings, config)
    refuse_unused(typed_keys(), settings.token_cache_keys, "predict caches no tokens")
    if settings.pairs is None:
        refuse_unused(typed_keys(), ["new_names"], "no pairs= are given")
    output = command_output("predict", settings.output_dir, [TABLE])
    files = ImageFiles.at(settings.images)
    check_ranking(settings.world, settings.split, settings.pairs, settings.new_names, settings.bias)
    checkpoint = checkpoint_file(settings.checkpoint)

    from czsl.inference.predictor import Predictor  # here, so that no mistake above waits for torch

    ranking = settings.model_dump(include={"world", "split", "pairs", "new_names", "bias"})
    machine = settings.model_dump(include={"device", "precision", "workers", "cache_dir", "trust_code"})
    predictor = Predictor(checkpoint, **ranking, **settings.backbone.for_predictor(), **machine)
    with output.writing() as staging:
        summary = write_predictions(predictor, files, settings.topk, staging / TABLE)
    show(f"{summary} Saved in {printable(str(output.path / TABLE))}")


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs `czsl predict` with `arguments`, by default those of the command line."""
    run_command("predict", predict_from_config, arguments)


if __name__ == "__main__":
    main()
