"""The keys of `configs/report.yaml`."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from czsl.config.schema import Seed
from czsl.config.validation import CountOrZero, UserPath
from czsl.data.vocabulary import World
from czsl.inference.settings import MovedDataset, UsingSettings
from czsl.reporting.tables.comparison import WhichPublished


def _as_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


class ReportSettings(UsingSettings):
    runs: Annotated[list[UserPath], BeforeValidator(_as_list), Field(min_length=1)]
    baseline: UserPath | None = None
    published: WhichPublished = "all"
    html: bool
    curves: Annotated[list[str], BeforeValidator(_as_list), Field(min_length=1)] | None = None
    detailed: CountOrZero
    world: World
    sample_images: CountOrZero
    seed: Seed
    dataset: MovedDataset
