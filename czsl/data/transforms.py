"""From an image to the uint8 pixels that a backbone takes. Normalising is left to the device."""

from dataclasses import dataclass

import torch
from PIL import Image
from torchvision.transforms import InterpolationMode, functional

from czsl.utils.errors import CzslError


@dataclass(frozen=True)
class Preprocessing:
    """How a backbone wants its images.

    Args:
        resize: the pixels to which the shorter side is scaled.
        crop: the side of the central square that is then kept.
        interpolation: as torchvision names it, such as "bicubic".
        mean: of each RGB channel, for values from 0 to 1.
        std: likewise.
    """

    resize: int
    crop: int
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __post_init__(self) -> None:
        if self.crop > self.resize:
            raise CzslError(f"backbone.crop={self.crop} is larger than backbone.resize={self.resize}. Lower the crop.")

    def frame(self, image: Image.Image) -> Image.Image:
        """The part of the image that the backbone sees."""
        resized = functional.resize(image, [self.resize], InterpolationMode(self.interpolation))
        return functional.center_crop(resized, [self.crop])

    def pixels(self, image: Image.Image) -> torch.Tensor:
        """uint8 [3, crop, crop]."""
        return functional.pil_to_tensor(self.frame(image))


class Squashing(Preprocessing):
    """For a backbone that was trained on whole images, stretched to a square."""

    def frame(self, image: Image.Image) -> Image.Image:
        return functional.resize(image, [self.crop, self.crop], InterpolationMode(self.interpolation))
