"""czsl export checkpoint=RUN_DIR format=hub output_dir=OUT, or format=onnx"""

import glob
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal

from czsl.cli.launch import command_output, run_command
from czsl.cli.overrides import typed_keys
from czsl.config.validation import RunPath, parse
from czsl.data.vocabulary import World
from czsl.inference.arguments import InferenceSettings, refuse_unused
from czsl.runs.folder import checkpoint_file
from czsl.utils.errors import CzslError
from czsl.utils.output import printable, show

if TYPE_CHECKING:
    from czsl.runs.stored_run import StoredRun


class ExportSettings(InferenceSettings):
    """The keys of `configs/export.yaml`."""

    checkpoint: RunPath
    format: Literal["hub", "onnx"]
    world: World | Literal["auto"]


def export_from_config(config: Mapping[str, Any]) -> None:
    """Writes a run's model in the wanted format."""
    settings = parse(ExportSettings, config)
    unused = [*settings.token_cache_keys, "precision", "workers"]
    refuse_unused(typed_keys(), unused, "export reads no dataset, and computes in fp32")
    if settings.format == "hub":
        refuse_unused(typed_keys(), ["world"], "a published model has both worlds")
    elif missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if find_spec(name) is None]:
        raise CzslError(f"format=onnx needs {', '.join(missing)}. Install czsl with its extra: czsl[onnx].")
    checkpoint = checkpoint_file(settings.checkpoint)

    from czsl.runs.stored_run import open_run  # here, so that no mistake above waits for torch

    changes = settings.changes()
    del changes["precision"]  # the run's own is published
    show((_to_hub if settings.format == "hub" else _to_onnx)(open_run(checkpoint, changes), settings))


def _to_hub(run: "StoredRun", settings: ExportSettings) -> str:
    from czsl.deployment.hub import HubFolder

    exported = HubFolder(run)
    output = command_output("export", settings.output_dir, list(map(glob.escape, exported.names)))
    with output.writing() as staging:
        exported.write(staging)
    place = printable(str(output.path))
    return f"Saved in {place}. To publish it: hf upload OWNER/NAME {place}"


def _to_onnx(run: "StoredRun", settings: ExportSettings) -> str:
    from czsl.deployment.onnx_model import ONNX_FILES, require_exportable, write_onnx
    from czsl.inference.predictor import Predictor

    refuse_unused(typed_keys(), ["device"], "the graph is traced on the CPU")
    require_exportable(run)
    output = command_output("export-onnx", settings.output_dir, ONNX_FILES)  # so a published folder can take it too
    given = settings.model_dump(include={"world", "cache_dir", "trust_code"}) | settings.backbone.for_predictor()
    predictor = Predictor(run.file, device="cpu", precision="fp32", **given)
    with output.writing() as staging:
        write_onnx(predictor, staging)
    return f"It answers as czsl predict does. To use it: python {printable(str(output.path / 'predict.py'))} PHOTO ..."


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs `czsl export` with `arguments`, by default those of the command line."""
    run_command("export", export_from_config, arguments)


if __name__ == "__main__":
    main()
