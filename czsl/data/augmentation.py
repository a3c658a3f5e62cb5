"""From the entries of `trainer.augment` to transforms, a user's own among them."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from hydra.utils import instantiate
from PIL import Image
from torch import Tensor
from torchvision.transforms import functional

from czsl.data.warps import WARPS, Warp
from czsl.errors import CzslError, brief

Step = str | Mapping[str, Any]  # a built-in's name, or a `_target_` with its arguments


class OwnTransform:
    """Takes a PIL image. It draws from the global generators, so it must run in the thread that trains."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        if not isinstance(config.get("_target_"), str):
            raise CzslError(
                f"trainer.augment has an entry without a _target_: {dict(config)}. "
                "Write it as {_target_: torchvision.transforms.ColorJitter, brightness: 0.2}."
            )
        self.name = f"The transform {config['_target_']} in trainer.augment"
        try:
            self.transform = instantiate(dict(config), _convert_="all")
        except Exception as error:  # Hydra's, or OmegaConf's
            cause = error.__cause__ or error
            fix = "the name, and that its module can be imported" if isinstance(cause, ImportError) else "its arguments"
            raise CzslError(f"{self.name} cannot be built: {brief(cause).rstrip('.:')}. Check {fix}.") from error
        if not callable(self.transform):
            raise CzslError(f"{self.name} cannot be called. Name a class whose instances take an image and return one.")

    def draw(self, rng: np.random.Generator, side: int) -> int:
        return int(rng.integers(2**32))

    def on_image(self, image: Image.Image, seed: int) -> Image.Image:
        """Call it under `generators_restored`."""
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        try:
            result = self.transform(image)
        except Exception as error:  # the user's code may raise anything
            raise CzslError(
                f"{self.name} failed: {brief(error).rstrip('.')}. It is given one RGB PIL image. Check its "
                "arguments; of a transform that takes only tensors, try the form in torchvision.transforms.v2."
            ) from error
        if isinstance(result, Tensor) and result.dtype == torch.uint8 and result.shape == (3, *image.size):
            result = functional.to_pil_image(result)
        if not isinstance(result, Image.Image) or result.size != image.size:
            raise CzslError(
                f"{self.name} returned {_described(result)}. It must return a PIL image or a uint8 tensor of "
                f"{image.width} x {image.height} pixels. Leave out ToTensor and Normalize, which czsl does itself."
            )
        return result if result.mode == "RGB" else result.convert("RGB")


def build_transforms(steps: Sequence[Step]) -> list[Warp | OwnTransform]:
    """All but `crop`, which takes the place of the backbone's own framing."""
    return [WARPS[step] if isinstance(step, str) else OwnTransform(step) for step in steps if step != "crop"]


@contextmanager
def generators_restored() -> Iterator[None]:
    """So that augmenting changes nothing that dropout draws."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _described(result: object) -> str:
    if isinstance(result, Image.Image):
        return f"an image of {result.width} x {result.height} pixels"
    if isinstance(result, Tensor):
        return f"a {str(result.dtype).removeprefix('torch.')} tensor of shape {list(result.shape)}"
    return f"a {type(result).__name__}"
