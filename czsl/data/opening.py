"""From a config to a dataset that is safe to use."""

import logging
from collections.abc import Sequence
from pathlib import Path

from czsl.data.checks import check_dataset
from czsl.data.dataset import Dataset
from czsl.data.demo import generate_demo
from czsl.data.inspection import memory_file
from czsl.data.layout import read_layout
from czsl.data.settings import DatasetSettings
from czsl.data.staging import is_vacant
from czsl.data.statistics import compare_with_published
from czsl.data.text import as_label
from czsl.data.vocabulary import SPLITS
from czsl.errors import did_you_mean
from czsl.files import refuse_inside

log = logging.getLogger(__name__)


def open_dataset(settings: DatasetSettings, cache_dir: Path, checked_splits: Sequence[str] = SPLITS) -> Dataset:
    """Reads and checks a dataset. Images outside `checked_splits` are not opened, and need not be on disk."""
    if settings.name == "demo" and is_vacant(settings.root):
        generate_demo(settings.root)
    dataset = read_layout(settings)
    refuse_inside(dataset.root, cache_dir=cache_dir)
    compare_with_published(dataset, settings)
    _warn_of_idle_aliases(dataset, settings)
    return check_dataset(dataset, settings, memory_file(cache_dir, dataset.root), checked_splits)


def _warn_of_idle_aliases(dataset: Dataset, settings: DatasetSettings) -> None:
    labels = {*dataset.vocabulary.attributes, *dataset.vocabulary.objects}
    for name in sorted(settings.aliases.keys() - labels):
        hint = did_you_mean(name, labels) or did_you_mean(as_label(name), labels)
        log.warning(f"dataset.aliases names '{name}', which is no label of the dataset, so it does nothing.{hint}")
