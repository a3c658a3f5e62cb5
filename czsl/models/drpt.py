"""DRPT: CSP with the two name tables trained in turns, and a weight on each pair's loss."""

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


class Drpt(Prompted):
    """DRPT: Lu et al., "DRPT: Disentangled and Recurrent Prompt Tuning for Compositional Zero-Shot Learning", 2023.

    CSP, whose training cycles through three stages: the object tokens, the attribute tokens, and both. Each pair's loss
    is weighted by its `entanglement` e, from 0 to 1.

    Args:
        weight_direction: `usual` weighs a pair by 1 + strength (1 - e), and `unusual` by 1 + strength e.
        weight_strength: 0 weighs all pairs alike.
        stage_epochs: the length of a stage (K). None trains both tables throughout.
        negatives: the pairs among which the loss chooses.
    """

    weights: Tensor  # one per class

    def __init__(
        self,
        backbone: Backbone,
        labels: Labels,
        *,
        weight_direction: Literal["usual", "unusual"] = "usual",
        weight_strength: Weight = 5.0,
        stage_epochs: Count | None = 3,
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


def entanglement(seen: np.ndarray) -> np.ndarray:
    """[A, O] from the training pairs, bool [A, O]: how unusually many or few partners both primitives have, 0 to 1."""
    product = np.outer(*(abs(partners - partners.mean()) for partners in (seen.sum(axis=1), seen.sum(axis=0)))) * seen
    return product / (product.max() or 1)
