"""Making a run of weights that were trained elsewhere."""

from collections.abc import Callable, Mapping
from typing import Any

from czsl.config.composition import with_changes
from czsl.config.schema import RunSettings
from czsl.models.base import Model
from czsl.runs.folder import RunFolder
from czsl.training.fitting import Start, fit


def adopt(
    settings: RunSettings, label_width: int, load: Callable[[Model], None], epoch: int | None, origin: Mapping[str, Any]
) -> RunFolder:
    """`load` puts the weights into a blank model. The run has no epoch of its own: it calibrates, then tests."""
    untrained = RunSettings.of(with_changes(settings.to_dict(), {"trainer.epochs": 0}))
    return fit(untrained, start=Start(label_width, load, {**origin, "source_epoch": epoch}))
