"""The training images, for the loop and for a model that wants to look at some of them."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from czsl import distributed
from czsl.data.augmentation import Step
from czsl.data.dataset import Samples
from czsl.data.feeding import Feeder, Source
from czsl.models.base import Model


class TrainingSet:
    def __init__(self, samples: Samples, model: Model, feeder: Feeder, augment: Sequence[Step], seed: int) -> None:
        self.samples, self.model, self.feeder, self.augment, self.seed = samples, model, feeder, augment, seed
        self._unaugmented: dict[bytes, Source] = {}

    @cached_property
    def source(self) -> Source:
        return self.feeder.source(self.samples.files, "train", self.augment, self.seed, every_step=True)

    def encode(self, rows: np.ndarray, encoder: Callable[[Tensor], Tensor]) -> Tensor:
        source, places = self._without_augmentation(rows)
        parts = []
        for _, inputs in self.feeder.in_order(source, places, "Encoding training images"):
            with self.feeder.runtime.autocast():
                encoded = encoder(self.model.tokens(inputs))
            parts.append(encoded.cpu() if distributed.count() > 1 else encoded)
        return torch.cat(distributed.gather_shares(parts)).to(self.model.device)

    def _without_augmentation(self, rows: np.ndarray) -> tuple[Source, np.ndarray]:
        if not self.augment:
            return self.source, rows
        if rows.tobytes() not in self._unaugmented:
            self._unaugmented[rows.tobytes()] = self.feeder.source(self.samples.select(rows).files, "database")
        return self._unaugmented[rows.tobytes()], np.arange(len(rows))
