"""The config of `czsl.prepare`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from czsl.config.validation import CountOrZero, Positive, Settings, UserPath
from czsl.data.settings import DatasetSettings

Share = Annotated[float, Field(gt=0, lt=1, strict=True)]
VectorKind = Literal["glove", "word2vec", "fasttext"]


class Columns(Settings):
    """A table's headings, where they are not the usual ones."""

    image: str | None = None
    attribute: str | None = None
    object: str | None = None
    split: str | None = None


class TableSettings(Settings):
    columns: Columns = Columns()
    image_dir: UserPath | None = None
    sheet: str | None = None
    encoding: str | None = None


class SplitSettings(Settings):
    remake: bool = False
    unseen_pairs: Annotated[float, Field(ge=0, lt=1, strict=True)] = 0.3
    seen_images: Share = 0.2


class DownloadSettings(Settings):
    dir: UserPath
    retries: CountOrZero = 5
    timeout: Positive = 60


class PrepareSettings(Settings):
    data_dir: UserPath
    cache_dir: UserPath
    cache_limit_gb: Positive | None = None
    cache: bool = False
    dataset: DatasetSettings
    check: bool
    overwrite: bool
    source: UserPath | None
    link: bool
    table: TableSettings
    seed: CountOrZero
    split: SplitSettings
    keep_split: UserPath | None = None
    archives: Annotated[list[UserPath], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
    download: DownloadSettings
    vectors: VectorKind | None
    vector_sources: dict[VectorKind, str]

    @model_validator(mode="before")
    @classmethod
    def _other_jobs_need_no_root(cls, values: dict[str, Any]) -> dict[str, Any]:
        if (values["vectors"] or values.get("cache")) and values["dataset"]["root"] is None:
            return {**values, "dataset": {**values["dataset"], "root": values["data_dir"]}}
        return values
