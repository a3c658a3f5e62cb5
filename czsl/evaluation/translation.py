"""A dataset's names among those of a model that was trained on another. Shapes: A and O are the dataset's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from czsl.models.scoring import Scoring, Table


@dataclass(frozen=True, eq=False)
class Translation:
    attributes: np.ndarray  # [A]: each one's index in the model's vocabulary
    objects: np.ndarray  # [O]
    train_images: np.ndarray  # of each pair that the model was trained on, in the model's vocabulary
    new_names: Mapping[str, Sequence[str]]  # "attribute" and "object" -> those that it was not trained on

    def grid(self, values: np.ndarray) -> np.ndarray:
        """A value per pair of the model's -> [A, O]."""
        return values[np.ix_(self.attributes, self.objects)]

    def scoring(self, own: Scoring, device: torch.device) -> Scoring:
        attributes, objects = (torch.from_numpy(places).to(device) for places in (self.attributes, self.objects))

        def table(pairs: Tensor) -> Table:
            return own.table(torch.stack([attributes[pairs[:, 0]], objects[pairs[:, 1]]], dim=1))

        def primitives(images: Any) -> tuple[Tensor, Tensor]:
            assert own.primitives is not None
            of_attributes, of_objects = own.primitives(images)
            return of_attributes[:, attributes], of_objects[:, objects]

        return replace(own, table=table, primitives=primitives if own.primitives else None)
