"""A backbone for tests of feeding, whose tokens are exact and cost nothing."""

import zlib

import pytest
import torch
from PIL import Image

from czsl.data.transforms import Preprocessing
from czsl.utils.device import Runtime
from tests.data.builders import picture, write_files

CPU = Runtime(torch.device("cpu"))
CUDA = Runtime(torch.device("cuda", 0), torch.bfloat16, workers=2)


def on_gpu(test):
    return pytest.mark.gpu(pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")(test))


class Cutter:
    """Cuts an image into 6 tokens of width 32, and counts the images that are not blank."""

    preprocessing = Preprocessing(8, 8, "bilinear", (0.5,) * 3, (0.5,) * 3)

    def __init__(self, name="a"):
        self.name, self.images = name, 0

    def frozen_tokens(self, pixels, patches):
        self.images += int(pixels.flatten(1).any(dim=1).sum())
        return pixels.view(-1, 6, 32)[:, : 6 if patches else 1].half() + zlib.crc32(self.name.encode()) % 999

    def frozen_digest(self):
        return self.name

    def uses_bf16_products(self):
        return False

    def tokens_of(self, files, patches=True):
        return self.frozen_tokens(torch.stack([self.preprocessing.pixels(Image.open(f)) for f in files]), patches)


def image_files(folder, count):
    write_files(folder, {f"{number}.jpg": picture(number) for number in range(count)})
    return [str(folder / f"{number}.jpg") for number in range(count)]
