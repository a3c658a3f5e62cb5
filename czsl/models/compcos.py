"""CompCos: an embedded image against composed word vectors."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.backbones.base import Backbone
from czsl.config.validation import Count, Dropout, Positive, Weight
from czsl.labels.base import Labels, Paths
from czsl.labels.feasibility import feasibility_scores
from czsl.models.base import Batch, Losses, Model, TrainingImages
from czsl.models.fusion import Fusion
from czsl.models.parts import Negatives, PairClasses, cosines, embedder


class CompCos(Model):
    """CompCos: Mancini et al., "Open World Compositional Zero-Shot Learning", CVPR 2021.

    An MLP embeds the global token [B, D], and a pair's score is the cosine with its composed word vectors [P, E]. The
    open-world form is `model.negatives=open trainer.select_world=open`: in the loss, each unseen pair's cosine then
    loses its feasibility times a margin. Feasibility is recomputed from the word vectors after each epoch.

    Args:
        hidden_width: the MLP's hidden layer.
        dropout: in the MLP.
        logit_scale: the factor on the cosines in the loss.
        negatives: the pairs among which the loss chooses.
        margin: the full margin on unseen pairs.
        margin_epochs: the epochs over which the margin grows from 0.
    """

    paths = ("pair",)
    margins: Tensor

    def __init__(
        self,
        backbone: Backbone,
        labels: Labels,
        *,
        hidden_width: Count = 768,
        dropout: Dropout = 0.5,
        logit_scale: Positive = 20.0,
        negatives: Negatives = "seen",
        margin: Weight = 0.4,
        margin_epochs: Count = 15,
    ) -> None:
        super().__init__(backbone, labels)
        self.embedder = embedder(backbone.width, hidden_width, labels.width, dropout)
        self.classes = PairClasses(self.vocabulary, negatives)
        self.scale = logit_scale
        self.margin = margin
        self.margin_epochs = margin_epochs
        self.register_buffer("margins", torch.zeros(len(self.classes.pairs)))

    def embed(self, tokens: Tensor) -> Paths:
        return Paths(pair=self.embedder(tokens[:, 0]))

    def losses(self, batch: Batch) -> Losses:
        scores = cosines(self.embed(batch.tokens).get("pair"), self.labels.pair_table(self.classes.pairs))
        logits = self.scale * (scores - self.margins)
        return Losses({"pair": F.cross_entropy(logits, self.classes.targets(batch.pairs))})

    def fusions(self) -> list[Fusion]:
        return [Fusion()]

    @staticmethod
    def idle_options(options: Mapping[str, Any]) -> dict[str, str]:
        margins = dict.fromkeys(("margin", "margin_epochs"), "model.negatives=open or closed")
        return margins if options["negatives"] == "seen" else {}

    def refresh(self, training: TrainingImages, epochs_done: int) -> None:
        if self.classes.negatives == "seen":
            return
        seen = torch.from_numpy(self.vocabulary.pairs["train"]).to(self.device)
        feasibility = feasibility_scores(*self.labels.pair_ingredients(), seen)  # 0 at seen pairs
        margin = self.margin * min(epochs_done / self.margin_epochs, 1.0)
        self.margins = margin * feasibility[self.classes.pairs[:, 0], self.classes.pairs[:, 1]]
