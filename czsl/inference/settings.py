"""The keys that predict, retrieve and report share. Nothing here imports torch."""

from typing import Any, Literal

from czsl.config.composition import given_values
from czsl.config.schema import MachineSettings
from czsl.config.validation import Settings, UserPath

NewNames = bool | Literal["auto"]  # whether unknown names are taken as new; auto: unless they look like slips


class MovedBackbone(Settings):
    name: str | None = None
    second: str | None = None
    pretrained: str | None = None


class MovedDataset(Settings):
    root: UserPath | None = None
    skip_bad_images: bool | None = None


class UsingSettings(MachineSettings):
    backbone: MovedBackbone

    def changes(self) -> dict[str, Any]:
        """The dotted keys that replace those stored with a run."""
        return given_values(self.model_dump(include={*MachineSettings.model_fields, "backbone", "dataset"}))
