"""A backbone that has already run elsewhere: its tokens come from a file."""

import math
from pathlib import Path
from typing import Literal, NoReturn

import torch
from torch import Tensor

from czsl.backbones.base import Backbone
from czsl.data.features import open_features
from czsl.data.transforms import Squashing
from czsl.utils.errors import CzslError

_PART = "row for "


class FeatureBackbone(Backbone):
    """Precomputed features, found by the names of the dataset's images. It reads no pixels.

    Args:
        file: an .npz file with the arrays `images` [N] and `features` [N, D] or [N, T, D], or a .t7 file of features.
        tuned_blocks: only 0, so that an experiment which freezes its backbone can take this one.
    """

    def __init__(self, *, file: str, tuned_blocks: Literal[0] = 0) -> None:
        self.file = open_features(Path(file))
        framing = Squashing(224, 224, "bilinear", (0.0,) * 3, (1.0,) * 3)  # only for figures
        super().__init__(self.file.token_shape[1], framing)

    def tokens(self, inputs: Tensor, patches: bool) -> Tensor:
        if inputs.dtype == torch.uint8:
            self.refuse_images()
        grid = self.file.token_shape[0] - 1
        if patches and (not grid or math.isqrt(grid) ** 2 != grid):
            raise CzslError(
                f"This model reads a square grid of patches, and {self.file.path} has {grid} beside the global token. "
                "Give features of shape [N, T, D], or use a model such as compcos."
            )
        return super().tokens(inputs, patches)

    def blank_inputs(self, images: int) -> Tensor:
        return torch.zeros(images, *self.file.token_shape, dtype=torch.float16)

    def signature(self) -> dict[str, Tensor]:
        """One image's features, which tell another network's file from a moved or a longer one."""
        name = min(self.file.rows)
        return {_PART + name: self._features_of(name)}

    def signature_part(self, part: str) -> Tensor | None:
        name = part.removeprefix(_PART)
        return self._features_of(name) if name in self.file else None

    def refuse_images(self) -> NoReturn:
        """Raises the CzslError for a command that was given pixels."""
        raise CzslError(
            f"This model was trained on the features in {self.file.path}, and cannot read images. To score more "
            "images, add their features to that file, and evaluate on a dataset that lists them."
        )

    def _features_of(self, name: str) -> Tensor:
        return torch.from_numpy(self.file.tokens([name], patches=False)[0, 0]).float().nan_to_num(0, 0, 0)
