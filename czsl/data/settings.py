"""The `dataset` section of a config."""

from typing import Annotated, Literal

from pydantic import Field

from czsl.config.validation import Count, Settings, UserPath

# Findings that leave a dataset trainable, so that a config may turn them into warnings.
Flaw = Literal[
    "pairs_without_images", "untrained_primitives", "identical_images", "repeated_images", "two_labels", "repeated_rows"
]


class Counts(Settings):
    """The size of a dataset. None where a figure was not published."""

    attributes: Count | None = None
    objects: Count | None = None
    seen_pairs: Count | None = None
    train_images: Count | None = None
    val_images: Count | None = None
    test_images: Count | None = None


class DatasetSettings(Settings):
    name: str
    root: UserPath
    aliases: dict[str, str] = Field(default_factory=dict)  # label -> the words to look up in a word-vector file
    train_fraction: Annotated[float, Field(gt=0, le=1, strict=True)] = 1.0  # see `sampling.training_share`
    skip_bad_images: bool = False
    tolerate: list[Flaw] = Field(default_factory=list)
    folder_names: list[str] = Field(default_factory=list)  # what other codebases call the root
    published: Counts | None = None
    sources: dict[str, str] = Field(default_factory=dict)  # part -> address or path of its archive
    fetch_by_hand: str | None = None  # the page to fetch the dataset from, where a program cannot

    @property
    def is_benchmark(self) -> bool:
        return bool(self.sources or self.fetch_by_hand)

    @property
    def tolerated(self) -> list[Flaw]:
        """A benchmark's rows are not the user's to mend, and crops of one scene may well carry several labels."""
        if self.is_benchmark:
            return [*self.tolerate, "repeated_images", "two_labels", "repeated_rows"]
        return self.tolerate
