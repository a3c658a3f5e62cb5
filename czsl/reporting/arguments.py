"""The arguments of `czsl report`, which `configs/report.yaml` describes, and their checks."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import BeforeValidator, Field

from czsl.config.schema import Seed
from czsl.config.validation import CountOrZero, UserPath
from czsl.data.vocabulary import World
from czsl.inference.arguments import InferenceSettings, MovedDataset, refuse_unused
from czsl.reporting.tables.comparison import WhichPublished


def _as_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


class ReportSettings(InferenceSettings):
    """The keys of `configs/report.yaml`."""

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

    def refuse_unused_keys(self, given: Sequence[str]) -> None:
        """Raises CzslError if one of the `given` keys, which the user typed, would have no effect."""
        unused = [*self.token_cache_keys, "dataset.skip_bad_images"]
        refuse_unused(given, unused, "a report reads only samples of the images")
        of_pictures = ["seed", "precision", "dataset", "backbone"]
        of_details = [*of_pictures, "world", "sample_images"]
        if not self.html:
            refuse_unused(given, [*of_details, "curves", "detailed"], "html=false draws no figures")
        elif not self.detailed:
            refuse_unused(given, of_details, "detailed=0 draws no figures of single runs")
        elif not self.sample_images:
            refuse_unused(given, of_pictures, "sample_images=0 runs no model")
