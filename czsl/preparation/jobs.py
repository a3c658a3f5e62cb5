"""Choosing, from its config, what `czsl prepare` is to do."""

import logging

from czsl.cache.eviction import listing, trim
from czsl.data.checks import open_dataset
from czsl.data.dataset import Dataset, statistics_table
from czsl.data.layout import find_root, has_layout, read_layout, read_manifest
from czsl.preparation.benchmarks import holds_only_splits, prepare_benchmark
from czsl.preparation.config import PrepareSettings, refuse_keys
from czsl.preparation.custom_dataset import prepare_custom_dataset
from czsl.preparation.word_vectors import prepare_vectors
from czsl.utils.errors import CzslError
from czsl.utils.files import locked

log = logging.getLogger(__name__)


def run_job(settings: PrepareSettings) -> str:
    """Fetches, makes or checks what `settings` ask for. Returns the report to print."""
    _refuse_contradictions(settings)
    _refuse_unused_keys(settings)
    report = None
    if settings.vectors:
        report = f"The {settings.vectors} vectors are ready in {prepare_vectors(settings.vectors, settings)}."
    elif not settings.cache:
        report = _report(_prepare_dataset(settings), settings)
    if settings.cache_limit_gb is not None:
        trim(settings.cache_dir, settings.cache_limit_gb)
    return report or listing(settings.cache_dir)


def _report(dataset: Dataset, settings: PrepareSettings) -> str:
    lines = [statistics_table(dataset, settings.dataset), f"The dataset in {dataset.root} is ready."]
    if skipped := sum(dataset.skipped_images.values()) - sum(read_manifest(dataset.root).skipped_images.values()):
        lines.append(f"Training on it needs dataset.skip_bad_images=true too, for its bad images ({skipped:,}).")
    if settings.dataset.tolerate and not settings.dataset.is_benchmark:  # a benchmark's config has its own list
        lines.append(f"Give 'dataset.tolerate=[{','.join(settings.dataset.tolerate)}]' to training too.")
    return "\n".join(lines)


def _refuse_contradictions(settings: PrepareSettings) -> None:
    dataset = settings.dataset
    others = settings.source, settings.vectors, settings.archives, settings.check, settings.overwrite
    if settings.cache and (any(others) or dataset.name != "custom"):
        raise CzslError("cache=true is a job of its own. Run it with no key but cache_dir= and cache_limit_gb=.")
    if settings.keep_split and not settings.source:
        raise CzslError("keep_split= is for a dataset of your own images. Give them as source=TABLE_OR_FOLDER.")
    if settings.vectors and (settings.source or dataset.name != "custom"):
        raise CzslError("vectors= is a job of its own. Run it without source= and dataset=; a file goes in archives=.")
    if settings.check and (settings.source or settings.archives or settings.overwrite):
        raise CzslError("check=true only reads what is there. Remove it, or remove source=, archives= and overwrite=.")
    if settings.source and dataset.is_benchmark:
        raise CzslError(f"source= is for your own images. Give the files of {dataset.name} as archives=FILE_OR_FOLDER.")
    if settings.archives and not (settings.vectors or dataset.is_benchmark):
        raise CzslError("archives= needs dataset=BENCHMARK or vectors=. For your own images, use source=.")


def _refuse_unused_keys(settings: PrepareSettings) -> None:
    dataset = settings.dataset
    refuse_keys(settings, ["dataset.train_fraction"], "every image is prepared. Give it to czsl train.")
    if not settings.source:
        refuse_keys(settings, ["link", "table", "seed", "split"], "there is no source= of your own images.")
    if settings.cache or settings.vectors:
        refuse_keys(settings, ["dataset"], "this job reads no dataset. It works in data_dir= or cache_dir=.")
    elif settings.source:
        keys = ["dataset.aliases", "dataset.folder_names", "dataset.published"]
        refuse_keys(settings, keys, "it is not stored with the dataset. Give it to czsl train.")
    elif not dataset.is_benchmark:
        refuse_keys(settings, ["overwrite"], "without source=, the dataset is only checked.")
    if settings.check or not (settings.vectors or dataset.is_benchmark) or (settings.vectors and settings.archives):
        refuse_keys(settings, ["download"], "this command downloads nothing.")
    fetched = None if settings.archives else settings.vectors
    others = [f"vector_sources.{kind}" for kind in settings.vector_sources if kind != fetched]
    refuse_keys(settings, others, "this command does not fetch those vectors.")


def _prepare_dataset(settings: PrepareSettings) -> Dataset:
    if settings.source:
        return prepare_custom_dataset(settings.source, settings)
    if settings.check and settings.dataset.name == "demo":
        read_layout(settings.dataset)  # stops if it is absent, where opening would generate it
    if settings.dataset.is_benchmark and not settings.check:
        if holds_only_splits(root := find_root(settings.dataset)):  # the images go to them, wherever they were found
            settings = settings.model_copy(update={"dataset": settings.dataset.model_copy(update={"root": root})})
        if _is_to_be_made(settings):
            with locked(settings.dataset.root):
                if _is_to_be_made(settings):  # unless the process that we waited for has made it
                    return prepare_benchmark(settings)
        refuse_keys(settings, ["archives"], f"{settings.dataset.name} is there already. overwrite=true makes it again.")
        log.info(f"{settings.dataset.name} is there already, so it is only checked. overwrite=true makes it again.")
    return open_dataset(settings.dataset, settings.cache_dir)


def _is_to_be_made(settings: PrepareSettings) -> bool:
    root = find_root(settings.dataset)
    return settings.overwrite or not has_layout(root) or holds_only_splits(root)
