"""czsl predict checkpoint=RUN_DIR images=FILE_OR_FOLDER"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from czsl.cli.launch import run_command, sweep_job_dir
from czsl.cli.overrides import typed_keys
from czsl.config.compose import new_output_dir
from czsl.config.validation import Count, UserPath, parse
from czsl.data.layout import refuse_inside_datasets
from czsl.data.vocabulary import World
from czsl.inference.arguments import ImageFiles, InferenceSettings, NewNames, check_ranking, refuse_unused
from czsl.inference.predictions import write_predictions
from czsl.runs.folder import checkpoint_file
from czsl.runs.outputs import OutputFolder
from czsl.utils.output import printable, show

TABLE = "predictions.csv"


class PredictSettings(InferenceSettings):
    """The keys of `configs/predict.yaml`."""

    checkpoint: UserPath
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
    output_dir = sweep_job_dir() or settings.output_dir
    refuse_inside_datasets(output_dir=output_dir or new_output_dir("predict", create=False))
    if output_dir:
        OutputFolder(output_dir, "predict", [TABLE]).check()
    files = ImageFiles.at(settings.images)
    check_ranking(settings.world, settings.split, settings.pairs, settings.new_names, settings.bias)
    checkpoint = checkpoint_file(settings.checkpoint)

    from czsl.inference.predictor import Predictor  # here, so that no mistake above waits for torch

    predictor = Predictor(
        checkpoint,
        world=settings.world,
        split=settings.split,
        pairs=settings.pairs,
        new_names=settings.new_names,
        bias=settings.bias,
        backbone=settings.backbone.name,
        second_backbone=settings.backbone.second,
        pretrained=settings.backbone.pretrained,
        device=settings.device,
        precision=settings.precision,
        workers=settings.workers,
        cache_dir=settings.cache_dir,
        trust_code=settings.trust_code,
    )
    output = OutputFolder(output_dir or new_output_dir("predict"), "predict", [TABLE])
    with output.writing() as staging:
        summary = write_predictions(predictor, files, settings.topk, staging / TABLE)
    show(f"{summary} Saved in {printable(str(output.path / TABLE))}")


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs `czsl predict` with `arguments`, by default those of the command line."""
    run_command("predict", predict_from_config, arguments)


if __name__ == "__main__":
    main()
