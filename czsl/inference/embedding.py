"""From image files to a model's inputs and embeddings, a batch at a time."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from io import TextIOBase
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from czsl.data.images import BadImage, load_image
from czsl.labels.base import Paths
from czsl.runs.load import LoadedModel
from czsl.utils.device import CPU_BATCH, MOST_AUTO_WORKERS
from czsl.utils.errors import CzslError

Picture = str | Path | bytes | BinaryIO | Image.Image

BATCH_IMAGES = CPU_BATCH  # as in the evaluator, whose rounding a different batch size could change


class PixelBatch(NamedTuple):
    images: list[Picture]
    errors: list[BadImage | None]  # one per image
    pixels: Tensor | None  # uint8 [B, 3, H, W] of the images without an error, if there are any


def is_picture(value: object) -> bool:
    return isinstance(value, str | os.PathLike | bytes | Image.Image) or hasattr(value, "read")


def read_pixels(trained: LoadedModel, image: Picture) -> Tensor:
    source: Any = image.read() if hasattr(image, "read") and not isinstance(image, TextIOBase) else image
    if not is_picture(source) or isinstance(source, TextIOBase):
        raise CzslError(
            f"Cannot label a {type(source).__name__}. Give a path or a PIL image, bytes, or a file opened with 'rb'."
        )
    preprocessing = trained.model.backbone.preprocessing
    return preprocessing.pixels(load_image(source, preprocessing.resize))


def read_batches(trained: LoadedModel, images: Iterable[Picture]) -> Iterator[PixelBatch]:
    def read(image: Picture) -> Tensor | BadImage:
        try:
            return read_pixels(trained, image)
        except BadImage as error:
            return error

    # An open file or a PIL image is decoded as it arrives: its owner may close it, and threads may not share it.
    sources = ((image, None if isinstance(image, str | os.PathLike | bytes) else read(image)) for image in images)
    size = trained.runtime.evaluation_batch(BATCH_IMAGES, trained.model.token_sets)
    # The model waits while a batch is decoded, so on a CPU its threads' cores are free for that.
    with ThreadPoolExecutor(trained.runtime.workers or min(torch.get_num_threads(), MOST_AUTO_WORKERS)) as pool:
        while batch := list(islice(sources, size)):
            outcomes = list(pool.map(lambda source: read(source[0]) if source[1] is None else source[1], batch))
            pixels = [outcome for outcome in outcomes if isinstance(outcome, Tensor)]
            errors = [outcome if isinstance(outcome, BadImage) else None for outcome in outcomes]
            yield PixelBatch([image for image, _ in batch], errors, torch.stack(pixels) if pixels else None)


@torch.no_grad()
def tokens_of(trained: LoadedModel, inputs: Tensor) -> Tensor:
    """Pixels or cached tokens of B images -> [B, T, D] on the model's device."""
    with trained.runtime.autocast():
        return trained.model.tokens(inputs.to(trained.runtime.device))


@torch.no_grad()
def embed(trained: LoadedModel, tokens: Tensor) -> Paths:
    """Unit vectors [B, E] on the model's device."""
    with trained.runtime.autocast():
        return trained.model.embed(tokens).normalised()
