"""Training and opening runs from Python. docs/reference.md describes it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from czsl.config.composition import CONFIG_DIR, compose, flatten, target_of
from czsl.config.migrations import evaluation_changes
from czsl.config.schema import RunSettings
from czsl.data.vocabulary import WORLDS, World
from czsl.evaluation.metrics import Results
from czsl.runs.folder import RunFolder
from czsl.utils.errors import CzslError, brief, did_you_mean

if TYPE_CHECKING:  # imported where they are used, so that list_models needs no torch
    from czsl.inference.evaluation import Evaluation
    from czsl.models.base import Model
    from czsl.runs.stored_run import StoredRun

GROUPS = ("dataset", "model", "backbone", "labels")
ALIASES = "dataset.aliases."


class Run:
    """A trained run, as `czsl.fit` and `czsl.load` return it.

    The weights are loaded on the first use of `model`, `scores` or `embeddings`. The last two read the run's dataset.

    Attributes:
        folder: the run's folder, which `czsl.load` and `czsl.Predictor` take.

    Example:
        run = czsl.load("outputs/my_run")
        run.results["test"]["closed"]["auc"]
        czsl.evaluate_scores(**run.scores("test", "open"), topk=3)
    """

    def __init__(self, stored: "StoredRun") -> None:
        self.folder = stored.folder
        self._stored = stored
        self._evaluation: Evaluation | None = None
        self._new_results: Results | None = None

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @property
    def results(self) -> Results:
        """The metrics in percent, by split (`val`, `test`) and world (`closed`, `open`).

        They are those of results.json, unless the run was loaded with overrides that can change a score, or from
        another checkpoint than its best. Then the model is evaluated once, and nothing is written.
        """
        if not self._is_as_stored():
            self._new_results = self._new_results or self._load_evaluation().evaluate().results
            return self._new_results
        if not RunFolder(self.folder).is_finished:
            raise CzslError(f"{self.folder} has no results yet. Finish the run with: czsl train resume={self.folder}")
        return cast(Results, RunFolder(self.folder).results())

    @property
    def model(self) -> "Model":
        """The checkpoint's `nn.Module`, in eval mode, on its device. It is loaded on first use."""
        return self._stored.load_model().model

    def scores(self, split: str = "test", world: World = "closed") -> dict[str, np.ndarray]:
        """Scores N images against P pairs, with the fusion and the feasibility filter that validation chose.

        Args:
            split: `val` or `test`.
            world: `closed` scores the seen pairs and this split's, and `open` every attribute with every object.

        Returns:
            The arguments of `czsl.evaluate_scores`: `scores` [N, P], without a bias; `pairs` [P, 2]; `seen` [P];
            `labels` [N]; and `candidates` [P], which is false for the pairs that the filter removes.
        """
        from czsl.evaluation.export import split_scores

        _require("split", split, ("val", "test"))
        _require("world", world, WORLDS)
        evaluation = self._load_evaluation()
        evaluator = evaluation.evaluator
        calibration = self._stored.checkpoint.calibration.get(world)
        if calibration is None or not self._is_as_stored() or evaluation.provenance["changed_since_training"]:
            calibration = evaluator.validate([world])[world].calibration
        return split_scores(evaluator, split, world, calibration)

    def embeddings(self, split: str = "test") -> dict[str, np.ndarray]:
        """Embeds the N images of `split`, which is `train`, `val` or `test`.

        Returns:
            `images` [N], their names; `true` [N, 2], which indexes the arrays `attributes` and `objects`; and [N, E],
            not normalised, for each path that the model has: `pair`, `attribute` or `object`.
        """
        from czsl.evaluation.export import split_embeddings

        _require("split", split, ("train", "val", "test"))
        return split_embeddings(self._load_evaluation().evaluator, split)

    def _is_as_stored(self) -> bool:
        is_best = self._stored.file == RunFolder(self.folder).best_checkpoint
        return is_best and not self._stored.may_score_differently()

    def _load_evaluation(self) -> "Evaluation":
        from czsl.inference.evaluation import Evaluation

        if self._evaluation is None:
            self._evaluation = Evaluation.load(self._stored)
        return self._evaluation


def list_models() -> list[str]:
    """The names of the built-in models, which `fit` and the command line's `model=` take."""
    return _choices("model")


def fit(experiment: str, overrides: Mapping[str, Any] | None = None, *, model: "type[Model] | None" = None) -> Run:
    """Trains a model, tests its best epoch in both worlds and saves the run, as `czsl train` does.

    Only warnings and progress bars are shown. For a line per epoch, call `logging.basicConfig(level=logging.INFO)`.

    Args:
        experiment: the name of an experiment, such as `compcos_custom`, or of a model from `list_models`.
        overrides: dotted keys and their values, as on the command line. `"backbone": "resnet18"` chooses a group.
        model: a subclass of `czsl.Model` to train in place of the experiment's model. Its options are the `model.`
            keys of `overrides`.

    Returns:
        The finished run, with its best epoch's model.

    Raises:
        CzslError: for a mistake in the keys or the data. The message names the fix.

    Example:
        run = czsl.fit("compcos_custom", {"dataset.root": "data/mine", "trainer.epochs": 5})
    """
    from czsl.training import run as training

    values = {key.lstrip("+"): _plain(value) for key, value in flatten(overrides or {}).items()}
    if labels := [key for key in values if key.startswith(ALIASES)]:  # a label's own dots divide no sections
        values["dataset.aliases"] = {key.removeprefix(ALIASES): values.pop(key) for key in labels}
    given = list(values)
    _require("experiment", experiment, [*_choices("experiment"), *list_models()])
    choices = [f"model={experiment}" if experiment in list_models() else f"+experiment={experiment}"]
    for group in filter(values.__contains__, GROUPS):
        _require(group, values[group], _choices(group))
        choices.append(f"{group}={values.pop(group)}")
    if model is not None:
        if not isinstance(model, type):
            raise CzslError("model= takes a subclass of czsl.Model, not an instance or a name.")
        values = {"model": {"_target_": target_of(model)}, **values}
    try:
        config = compose("train", choices, values)
    except MissingMandatoryValue as error:
        raise CzslError(f"{error.full_key} has no value. Add it to the overrides.") from None
    except OmegaConfBaseException as error:
        raise CzslError(f"Cannot set {error.full_key}: {brief(error)}") from error
    if model is not None and "emd" not in given:
        config.pop("emd", None)  # the short name of a key of the model that was replaced
    is_as_named = model is None and experiment not in list_models() and {"model", "model._target_"}.isdisjoint(given)
    settings = RunSettings.of(config | {"experiment_name": experiment if is_as_named else None})
    folder = training.fit(settings, given=given)
    machine = settings.model_dump(include={"device", "workers", "cache_dir", "cache_limit_gb", "cache_memory_gb"})
    return load(folder.path, {**machine, "trust_code": True})


def load(run: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> Run:
    """Opens a stored run. Its backbone and dataset are read only once they are needed.

    Args:
        run: a run's folder, which stands for its best checkpoint, or a checkpoint file.
        overrides: the keys of `czsl evaluate`, such as `device`, `trust_code`, or `dataset.root` and `backbone.name`
            if those have moved. A key that would have no effect is refused.

    Raises:
        CzslError: if the checkpoint is missing or damaged, or names code in its own folder without `trust_code`.

    Example:
        run = czsl.load("outputs/my_run", {"dataset.root": "data/moved", "device": "cpu"})
    """
    from czsl.runs.stored_run import open_run

    changes = {"device": "auto", "workers": "auto"} | evaluation_changes(flatten(overrides or {}))
    if "output_dir" in changes:
        raise CzslError("czsl.load writes nothing, so output_dir would have no effect. Remove it.")
    return Run(open_run(Path(run), changes))


def _choices(group: str) -> list[str]:
    return sorted(path.stem for path in (CONFIG_DIR / group).glob("*.yaml"))


def _require(kind: str, value: object, choices: "list[str] | tuple[str, ...]") -> None:
    if value not in choices:
        hint = did_you_mean(str(value), choices) or f" Choose from: {', '.join(choices)}."
        raise CzslError(f"There is no {kind} called '{value}'.{hint}")


def _plain(value: Any) -> Any:
    """As a config holds it. In a path, `${` is no reference to another key."""
    if isinstance(value, os.PathLike) or (isinstance(value, str) and "${" in value and os.path.exists(value)):
        return os.fspath(value).replace("${", "\\${")
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value
