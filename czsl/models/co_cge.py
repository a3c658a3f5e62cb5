"""Co-CGE: CGE with cosine logits, and with each pair's feasibility in its open form."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.backbones.base import Backbone
from czsl.config.validation import Count, Dropout, Positive, Weight
from czsl.data.vocabulary import World
from czsl.labels.base import Labels
from czsl.labels.feasibility import feasibility_scores
from czsl.models.base import Batch, Losses, TrainingImages
from czsl.models.cge import IMAGE_HIDDEN_WIDTHS
from czsl.models.layers.graph import PairGraph
from czsl.models.layers.pair_classifier import ImageForm, PairClassifier, image_embedder, require_bare_words
from czsl.models.parts import Negatives, PairClasses, cosines

FIRST_MARGIN = 10.0  # on a cosine, so it shuts unseen pairs out of the first epoch's loss


class CoCge(PairClassifier):
    """Co-CGE: Mancini et al., "Learning Graph Embeddings for Open World Compositional Zero-Shot Learning", TPAMI 2022.

    CGE, scored by cosine. The open form is `model.negatives=open trainer.select_world=open`: after each epoch, the
    graph's outputs give each unseen pair a feasibility, which becomes its weight in the graph and sets its margin.

    Args:
        negatives: the pairs of the graph. With `open` they are also the classes of the loss, which are otherwise the
            seen pairs.
        hidden_width: the first graph layer's output.
        open_hidden_width: the same in the open form, which has no dropout after that layer.
        embedding_width: the width of the image and pair embeddings.
        dropout: before each graph layer, and in the image's MLP.
        logit_scale: the factor on the cosines in the loss.
        margin: in the open form's loss, an unseen pair's cosine loses this times its feasibility.
        margin_epochs: the epochs over which the margin grows.
        image_form: `frozen` puts an MLP on the global token, and `tuned` does not. `auto` follows the backbone.
    """

    margins: Tensor  # m, for each class

    def __init__(
        self,
        backbone: Backbone,
        labels: Labels,
        *,
        negatives: Negatives = "seen",
        hidden_width: Count = 4096,
        open_hidden_width: Count = 600,
        embedding_width: Count = 512,
        dropout: Dropout = 0.5,
        logit_scale: Positive = 20.0,
        margin: Weight = 0.4,
        margin_epochs: Count = 15,
        image_form: ImageForm = "auto",
    ) -> None:
        super().__init__(backbone, labels)
        require_bare_words(labels)
        self.is_open = negatives == "open"
        self.scale = logit_scale
        self.margin = margin
        self.margin_epochs = margin_epochs
        self.embedder = image_embedder(backbone, image_form, IMAGE_HIDDEN_WIDTHS, embedding_width, dropout)
        widths = labels.width, open_hidden_width if self.is_open else hidden_width, embedding_width
        self.graph = PairGraph(self.vocabulary, negatives, widths, dropout, 0.0 if self.is_open else dropout)
        self.classes = PairClasses(self.vocabulary, "open" if self.is_open else "seen")
        seen = torch.from_numpy(self.vocabulary.seen)[self.classes.pairs.unbind(1)]
        self.register_buffer("margins", FIRST_MARGIN * ~seen)
        if self.is_open:
            self.graph.weights.copy_(seen)

    def pair_table(self, world: World) -> Callable[[Tensor], Tensor]:
        return self.graph.pair_table(self._words())

    def losses(self, batch: Batch) -> Losses:
        scores = cosines(self.embed(batch.tokens).get("pair"), self.graph(self._words(), self.classes.pairs))
        logits = self.scale * (scores - self.margins)
        return Losses({"pair": F.cross_entropy(logits, self.classes.targets(batch.pairs))})

    @staticmethod
    def idle_options(options: Mapping[str, Any]) -> dict[str, str]:
        if options["negatives"] == "open":
            return {"hidden_width": "model.negatives=seen or closed; the open form has model.open_hidden_width"}
        return dict.fromkeys(("open_hidden_width", "margin", "margin_epochs"), "model.negatives=open")

    def refresh(self, training: TrainingImages, epochs_done: int) -> None:
        if not self.is_open or epochs_done == 0:
            return
        attributes, objects = self.graph.primitive_table(self._words()).split(list(self.vocabulary.shape))
        seen = torch.from_numpy(self.vocabulary.pairs["train"]).to(self.device)
        feasibility = feasibility_scores(attributes, objects, seen)[self.classes.pairs.unbind(1)]  # 0 at seen pairs
        self.graph.weights.copy_(feasibility.clamp(min=0).index_fill(0, self.classes.targets(seen), 1))
        self.margins.copy_(self.margin * min(epochs_done / self.margin_epochs, 1.0) * feasibility)

    def _words(self) -> Tensor:
        return torch.cat(self.labels.primitive_tables())
