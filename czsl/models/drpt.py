"""DRPT (Lu et al., 2023): CSP with the two name tables trained in turns, and a weight on each pair's loss."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.backbones.base import Backbone
from czsl.config.validation import Count, Weight
from czsl.labels.base import Labels
from czsl.models.base import Batch, Losses
from czsl.models.parts import Negatives, cosines
from czsl.models.prompted import Prompted


def entanglement(seen: np.ndarray) -> np.ndarray:
    """[A, O] from the training pairs, bool [A, O]: how unusually many or few partners both primitives have, 0 to 1."""
    product = np.outer(*(abs(partners - partners.mean()) for partners in (seen.sum(axis=1), seen.sum(axis=0)))) * seen
    return product / (product.max() or 1)


class Drpt(Prompted):
    weights: Tensor  # one per class

    def __init__(
        self,
        backbone: Backbone,
        labels: Labels,
        *,
        weight_direction: Literal["usual", "unusual"] = "usual",  # the pairs that weigh more
        weight_strength: Weight = 5.0,
        stage_epochs: Count | None = 3,  # K; None trains both tables throughout
        negatives: Negatives = "seen",
    ) -> None:
        super().__init__(backbone, labels, negatives=negatives)
        self.stage_epochs = stage_epochs
        unusual = torch.from_numpy(entanglement(self.vocabulary.seen))[tuple(self.classes.pairs.T)].float()
        weights = 1 + weight_strength * (unusual if weight_direction == "unusual" else 1 - unusual)
        self.register_buffer("weights", weights, persistent=False)

    def losses(self, batch: Batch) -> Losses:
        scores = cosines(self.embed(batch.tokens).get("pair"), self.labels.pair_table(self.classes.pairs))
        targets = self.classes.targets(batch.pairs)
        return Losses({"pair": F.cross_entropy(self.clip.logit_scale * scores, targets, self.weights)})

    def frozen_in(self, epoch: int) -> Iterable[Tensor]:
        """The stages cycle: objects only, attributes only, both."""
        if self.stage_epochs is None:
            return ()
        attributes, objects = self.labels.pair_ingredients()
        return ([attributes], [objects], [])[(epoch - 1) // self.stage_epochs % 3]

    @staticmethod
    def idle_options(options: Mapping[str, Any]) -> dict[str, str]:
        return {} if options["weight_strength"] else {"weight_direction": "model.weight_strength above 0"}
