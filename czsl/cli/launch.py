"""Starting a command through Hydra, alone or as a sweep."""

import logging
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import hydra
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from czsl.cli.console import explain, plain_errors, restart_in_utf8, start_logging
from czsl.cli.help import command_help
from czsl.cli.overrides import parsed, quote_if_needed, typed_keys, unresolved
from czsl.cli.setting_types import PARTS, SettingTypes
from czsl.config.composition import CONFIG_DIR, resolve, unique_output_dir, with_overlays
from czsl.data.layout import refuse_inside_datasets
from czsl.runs.outputs import OutputFolder
from czsl.utils import torchrun
from czsl.utils.errors import CzslError, brief

_SUBMITIT = ("slurm", "hydra_plugins.hydra_submitit_launcher")
# launcher -> the extra that installs it, and its module
_EXTRAS = {
    "joblib": ("joblib", "hydra_plugins.hydra_joblib_launcher"),
    **dict.fromkeys(("slurm", "submitit_slurm", "submitit_local"), _SUBMITIT),
}

log = logging.getLogger(__name__)


def run_command(name: str, task: Callable[[dict[str, Any]], Any], arguments: Sequence[str] | None = None) -> None:
    """Runs a command: composes its config with Hydra, and ends on a user's mistake with a message and no traceback.

    Args:
        name: the command's file in configs/, without `.yaml`.
        task: is called with the resolved config, once per job.
        arguments: the command line after the command's name. None takes `sys.argv`.
    """

    @wraps(task)
    def job(config: DictConfig) -> Any:
        start_logging()  # again here, as a launcher runs the job in a new process
        # Errors are caught in here, or Hydra would print a line of its own first.
        with plain_errors() if sweep_job_dir() is None else _sweep_job():
            return task(resolve(config, typed_keys()))

    if _is_the_program():
        restart_in_utf8()
    start_logging()
    arguments = sys.argv[1:] if arguments is None else arguments
    sys.argv = [f"czsl.{name}", *arguments]
    options = get_args_parser().parse_intermixed_args()
    config_dir = Path(options.config_dir).absolute() if options.config_dir else None
    if options.help:
        print(command_help(name, config_dir))
        sys.exit(0)
    given = {key.lstrip("+"): value for key, _, value in (text.partition("=") for text in options.overrides)}
    sweeping = options.multirun or given.get("hydra.mode") == "MULTIRUN"
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise errors instead of printing them
    with plain_errors():
        _refuse_empty_groups(given)
        types = _setting_types(name, config_dir, given)
        overrides = [quote_if_needed(text, sweeping, types) for text in options.overrides]
        overrides = _left_to_the_jobs(overrides) if sweeping else overrides
        sys.argv[1:] = [*overrides, *(argument for argument in arguments if argument not in options.overrides)]
        with _checked_launch(arguments, sweeping), with_overlays():
            hydra.main(config_path=str(CONFIG_DIR), config_name=name, version_base="1.3")(job)()


def sweep_job_dir() -> Path | None:
    """The folder that Hydra gave this job, if it is one of a sweep."""
    if HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN:
        return Path(unresolved(HydraConfig.get().runtime)["output_dir"])
    return None


def command_output(command: str, named: Path | None, files: Sequence[str]) -> OutputFolder:
    """Where a command writes: its job's folder in a sweep, else `named`, else a new folder under outputs/.

    A folder in which a file of the user's is in the way is refused now, before the work.
    """
    output = OutputFolder(sweep_job_dir() or named or unique_output_dir(command), command, files)
    refuse_inside_datasets(output_dir=output.path)
    output.check()
    return output


def typed_experiment() -> str | None:
    """The job's `+experiment=`, unless the command gave it another model."""
    if not HydraConfig.initialized() or {"model", "model._target_"} & set(typed_keys()):
        return None
    return HydraConfig.get().runtime.choices.get("experiment")


def sweep_name() -> str:
    """The name of the running sweep's folder."""
    return _sweep_dir().name


def sweep_has_runs() -> bool:
    """Whether any job has begun in the running sweep's folder, now or in an earlier start of the sweep."""
    return any(_sweep_dir().rglob("config.yaml"))


def swept_keys(arguments: Sequence[str]) -> list[str]:
    """The keys and groups to which a command gives several values."""
    split = [text.partition("=") for text in arguments]
    return [key.lstrip("+") for key, _, value in split if (reading := parsed(value)) and reading.is_sweep_override()]


def swept_by_config() -> list[str]:
    """The keys that a sweeper's own config varies."""
    return [key.lstrip("+") for key in HydraConfig.get().sweeper.get("params") or ()]


def _is_the_program() -> bool:
    """False where another program calls a command's `main`, as that one must not be started twice."""
    spec = getattr(sys.modules["__main__"], "__spec__", None)
    return spec is not None and spec.parent == "czsl"


def _setting_types(command: str, config_dir: Path | None, given: Mapping[str, str]) -> SettingTypes:
    targets = [(part, given[f"{part}._target_"]) for part in PARTS if f"{part}._target_" in given]
    return SettingTypes([command], config_dir, targets)


def _refuse_empty_groups(given: Mapping[str, str]) -> None:
    for part in PARTS:
        if given.get(part) == "null":
            choices = sorted(path.stem for path in (CONFIG_DIR / part).glob("*.yaml"))
            raise CzslError(f"{part} cannot be null. Choose from: {', '.join(choices)}.")


@contextmanager
def _checked_launch(arguments: Sequence[str], sweeping: bool) -> Iterator[None]:
    """Refuses a sweep or a launcher that cannot work, and explains a launcher's failure."""
    given = {key: value for key, _, value in (argument.partition("=") for argument in arguments)}
    if sweeping and torchrun.world_size() > 1 and not given.keys() & {"output_dir", "hydra.sweep.dir"}:
        raise CzslError("The processes of a sweep under torchrun must agree on its folder. Add output_dir=DIR.")
    if sweeping and given.get("output_dir", "null") != "null":  # Hydra writes there before any job can object
        refuse_inside_datasets(output_dir=Path(given["output_dir"]).expanduser())
    if given.get("hydra/launcher") in _EXTRAS and not given.keys() & {"--cfg", "--info"}:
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


def _left_to_the_jobs(overrides: Sequence[str]) -> list[str]:
    """Hydra first tries a sweep's fixed values on the default model, which may lack keys that all the swept ones have.
    So where a group is swept, such a value becomes a sweep of one."""
    split = [text.partition("=") for text in overrides]
    swept = {key for key, _, value in split if (reading := parsed(value)) and reading.is_sweep_override()}
    if not {key.lstrip("+") for key in swept} & {*PARTS, "experiment"}:
        return list(overrides)
    options = ("emd", *(f"{part}." for part in PARTS))
    return [
        f"{key}=choice({value})" if value and key not in swept and key.lstrip("+").startswith(options) else text
        for text, (key, _, value) in zip(overrides, split, strict=True)
    ]


def _sweep_dir() -> Path:
    return Path(HydraConfig.get().sweep.dir).absolute()


@contextmanager
def _sweep_job() -> Iterator[None]:
    """Logs a job's failure at once, and says how to continue an interrupted sweep."""
    try:
        yield
    except Exception as error:  # Hydra runs the other jobs, and only then raises the first failure
        log.warning("Job %s failed: %s", HydraConfig.get().job.num, explain(error) or repr(error))
        raise
    except KeyboardInterrupt:
        folder = shlex.quote(f"output_dir={_sweep_dir()}")
        raise KeyboardInterrupt(f"To continue the sweep, run the same command with {folder}") from None
