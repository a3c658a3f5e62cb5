"""The frozen tokens that a run will read, computed before it starts."""

import logging
from collections.abc import Sequence

from czsl.config.schema import RunSettings
from czsl.data.checks import open_dataset
from czsl.data.dataset import Dataset, Samples
from czsl.data.sampler import training_share
from czsl.evaluation.familiarity import sample_rows
from czsl.models.builder import ModelBuilder
from czsl.runs.stored_run import LoadedModel, runtime_for
from czsl.utils import distributed
from czsl.utils.errors import CzslError

log = logging.getLogger(__name__)

ANY_LABEL_WIDTH = 64  # tokens do not depend on the labels, so no word vectors are read


def training_images(settings: RunSettings, dataset: Dataset) -> Samples:
    """Those that the run trains on."""
    has_kinds = bool(dataset.vocabulary.kinds)
    return training_share(dataset.splits["train"], settings.dataset.train_fraction, settings.seed, has_kinds)


def cached_splits(settings: RunSettings, dataset: Dataset) -> dict[str, Sequence[str]]:
    """The image files of each split that a run reads from the cache. Augmented images differ in every epoch."""
    splits = dict(dataset.splits)
    splits["train"] = training_images(settings, dataset)
    if settings.trainer.augment or not settings.trainer.epochs:
        train = splits.pop("train")
        splits["sampled training"] = train.select(sample_rows(train, is_trained=settings.trainer.epochs > 0))
    return {split: samples.files for split, samples in splits.items()}


def precompute(settings: RunSettings) -> None:
    """Fills the token cache for a run. What is already there is kept, so a killed call carries on."""
    builder = ModelBuilder(settings)
    runtime = runtime_for(settings)
    with distributed.process_group(runtime.device):
        with distributed.main_first():
            dataset = open_dataset(settings.dataset, settings.cache_dir)
            model = builder.build_blank(dataset.vocabulary, ANY_LABEL_WIDTH).to(runtime.device).eval()
        loader = LoadedModel(settings, model, None, runtime).loader(dataset)
        if loader.cache_dir is None:
            raise CzslError("Nothing of this run can be cached: its model or its tuned backbone reads the pixels.")
        splits = cached_splits(settings, dataset)
        if settings.trainer.augment:
            log.info("Most training images are left out: they are augmented, unless you set 'trainer.augment=[]'.")
        loader.expect(splits.values())
        for split, files in splits.items():
            if not loader.fill_cache(files, split):
                raise CzslError(f"The tokens of the {split} images could not be stored in {settings.cache_dir}.")
        log.info(f"The tokens of all {', '.join(splits)} images are in {settings.cache_dir}.")
