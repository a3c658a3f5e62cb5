"""The config of `czsl prepare`. `configs/prepare.yaml` describes each key."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Annotated, Any, Literal, cast

from omegaconf import OmegaConf
from pydantic import Field, model_validator

from czsl.config.composition import CONFIG_DIR, flatten
from czsl.config.schema import DatasetSettings
from czsl.config.validation import CountOrZero, OneOrMore, Positive, Settings, UserPath
from czsl.utils.errors import CzslError

Share = Annotated[float, Field(gt=0, lt=1, strict=True)]
VectorKind = Literal["glove", "word2vec", "fasttext"]


class Columns(Settings):
    """A table's headings, where they are not the usual ones."""

    image: str | None = None
    attribute: str | Annotated[list[str], Field(min_length=1)] | None = None
    object: str | None = None
    split: str | None = None

    @property
    def kinds(self) -> list[str]:
        """The headings of the attributes, if there are several."""
        return self.attribute if isinstance(self.attribute, list) and len(self.attribute) > 1 else []

    @property
    def headings(self) -> dict[str, str | None]:
        """By role. Each of several kinds has a role of its own, such as `attribute colour`."""
        lone = self.attribute[0] if isinstance(self.attribute, list) else self.attribute
        several = {f"attribute {kind}": kind for kind in self.kinds}
        attributes: Mapping[str, str | None] = several if several else {"attribute": lone}
        return {"image": self.image, **attributes, "object": self.object, "split": self.split}


class TableSettings(Settings):
    """How to read a table, where that cannot be told from the file."""

    columns: Columns = Columns()
    image_dir: UserPath | None = None
    sheet: str | None = None
    encoding: str | None = None


class SplitSettings(Settings):
    """How a split is made: the shares of pairs and of seen pairs' images that val and test get between them."""

    remake: bool = False
    unseen_pairs: Annotated[float, Field(ge=0, lt=1, strict=True)] = 0.3
    seen_images: Share = 0.2


class DownloadSettings(Settings):
    """Where downloads are kept, and how long a failing server is waited for."""

    dir: UserPath
    retries: CountOrZero = 5
    timeout: Positive = 60


class PrepareSettings(Settings):
    """Every key of the command. Each job uses some, and refuses the others."""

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
    archives: Annotated[list[UserPath], OneOrMore]
    download: DownloadSettings
    vectors: VectorKind | None
    vector_sources: dict[VectorKind, str]

    @model_validator(mode="before")
    @classmethod
    def _other_jobs_need_no_root(cls, values: dict[str, Any]) -> dict[str, Any]:
        if (values["vectors"] or values.get("cache")) and values["dataset"]["root"] is None:
            return {**values, "dataset": {**values["dataset"], "root": values["data_dir"]}}
        return values


def refuse_keys(settings: PrepareSettings, keys: Iterable[str], reason: str) -> None:
    """Raises if any of `keys`, or a key below one, is not at its default. `reason` says why it would do nothing."""
    defaults = _defaults() | {
        "download.dir": str(settings.cache_dir / "downloads"),
        "dataset.root": str(settings.data_dir),  # stands in where a job needs none
    }
    prefixes = tuple(f"{key}." for key in keys)
    values = flatten(settings.model_dump(mode="json"))
    unused = [key for key, value in values.items() if f"{key}.".startswith(prefixes) and value != defaults.get(key)]
    if unused:
        raise CzslError(f"Remove {' and '.join(unused)}, which would do nothing: {reason}")


@cache
def _defaults() -> dict[str, Any]:
    files = OmegaConf.load(CONFIG_DIR / "prepare.yaml"), {"dataset": OmegaConf.load(CONFIG_DIR / "dataset/custom.yaml")}
    dataset = DatasetSettings.model_construct().model_dump()
    return flatten(cast(dict[str, Any], OmegaConf.to_container(OmegaConf.merge({"dataset": dataset}, *files))))
