"""The keys that predict, retrieve and report share. Nothing here imports torch."""

from collections.abc import Iterable
from typing import Any, Literal

from czsl.config.compose import given_values
from czsl.config.schema import MachineSettings, is_among
from czsl.config.validation import Settings, UserPath
from czsl.utils.errors import CzslError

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

    @property
    def token_cache_keys(self) -> list[str]:
        """Those that need the token cache. `cache_tokens=false` holds without one."""
        return ["cache_limit_gb", "cache_memory_gb", *["cache_tokens"] * self.cache_tokens]

    def changes(self) -> dict[str, Any]:
        """The dotted keys that replace those stored with a run."""
        return given_values(self.model_dump(include={*MachineSettings.model_fields, "backbone", "dataset"}))


def refuse_unused(given: Iterable[str], unused: Iterable[str], reason: str) -> None:
    """`given` are the dotted keys that the user set. `unused` may name whole sections."""
    if keys := [key for key in given if is_among(key, tuple(unused))]:
        raise CzslError(f"{', '.join(keys)} would have no effect, as {reason}. Remove {'them' if keys[1:] else 'it'}.")
