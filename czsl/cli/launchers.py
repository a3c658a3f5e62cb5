"""What a sweep needs of the machine, checked before Hydra meets the lack with a traceback. No torch is imported."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from czsl.data.layout import refuse_inside_datasets
from czsl.errors import CzslError, brief

_SUBMITIT = ("slurm", "hydra_plugins.hydra_submitit_launcher")
# launcher -> the extra that installs it, and its module
_EXTRAS = {
    "joblib": ("joblib", "hydra_plugins.hydra_joblib_launcher"),
    **dict.fromkeys(("slurm", "submitit_slurm", "submitit_local"), _SUBMITIT),
}


@contextmanager
def checked_launch(arguments: Sequence[str], sweeping: bool) -> Iterator[None]:
    given = {key: value for key, _, value in (argument.partition("=") for argument in arguments)}
    if sweeping and int(os.environ.get("WORLD_SIZE", "1")) > 1 and not given.keys() & {"output_dir", "hydra.sweep.dir"}:
        raise CzslError("The processes of a sweep under torchrun must agree on its folder. Add output_dir=DIR.")
    if sweeping and given.get("output_dir", "null") != "null":  # Hydra writes there before any job can object
        refuse_inside_datasets(output_dir=Path(given["output_dir"]).expanduser())
    if given.get("hydra/launcher") in _EXTRAS and not given.keys() & {"--cfg", "--info", "--help"}:
        _check_launcher(given["hydra/launcher"], sweeping)
    try:
        yield
    except RuntimeError as error:
        if type(error).__name__ == "FailedJobError":  # by name, as submitit is optional
            raise CzslError(
                f"The launcher failed: {brief(error)}. Check the hydra.launcher keys, and the logs in the sweep's "
                ".submitit folder."
            ) from error
        raise


def _check_launcher(launcher: str, sweeping: bool) -> None:
    extra, module = _EXTRAS[launcher]
    if not sweeping:
        raise CzslError(f"hydra/launcher={launcher} acts only in a sweep. Add -m, even for one job.")
    if find_spec("hydra_plugins") is None or find_spec(module) is None:
        raise CzslError(f"hydra/launcher={launcher} is not installed. Install czsl with its extra: czsl[{extra}].")
    if launcher.endswith("slurm") and shutil.which("srun") is None:
        raise CzslError(
            f"hydra/launcher={launcher} needs SLURM, and this machine has no srun. "
            "Run it on the cluster's login node, or use hydra/launcher=submitit_local."
        )
