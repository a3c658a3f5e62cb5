"""The arguments of `czsl report`, which `configs/report.yaml` describes, and their checks."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from czsl.config.schema import Seed
from czsl.config.validation import CountOrZero, OneOrMore, RunPath, UserPath
from czsl.data.vocabulary import World
from czsl.inference.arguments import InferenceSettings, MovedDataset, refuse_unused
from czsl.reporting.tables.comparison import WhichPublished

Names = Annotated[list[str], OneOrMore, Field(min_length=1)]


class ReportSettings(InferenceSettings):
    """The keys of `configs/report.yaml`."""

    runs: Annotated[list[RunPath], OneOrMore, Field(min_length=1)]
    baseline: RunPath | None = None
    layout: UserPath | None = None
    published: WhichPublished = "all"
    html: bool
    curves: Names | None = None
    compare: Names | None = None
    images: Names | None = None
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
            refuse_unused(
                given, [*of_details, "curves", "compare", "images", "detailed"], "html=false draws no figures"
            )
        elif self.compare or self.images:
            return
        elif not self.detailed:
            refuse_unused(given, of_details, "detailed=0 draws no figures of single runs")
        elif not self.sample_images:
            refuse_unused(given, of_pictures, "sample_images=0 runs no model")
