"""CAPE: self-attention among all pairs turns word vectors into pair classifiers.

Shapes: P pairs asked for, S pairs in the set that they attend to, V twice the word vectors' width, E output width.
"""

import logging
import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.base import Backbone
from czsl.config.validation import Count, CountOrZero, Dropout, Positive
from czsl.data.vocabulary import World
from czsl.labels.base import Labels
from czsl.models.base import Batch, Losses
from czsl.models.layers.pair_classifier import ImageForm, PairClassifier, image_embedder, require_bare_words
from czsl.models.parts import PairClasses, cosine_cross_entropy

log = logging.getLogger(__name__)

PAIRS_AT_A_TIME = 1024  # outside training


class Cape(PairClassifier):
    """CAPE: Khan et al., "Learning Attention Propagation for Compositional Zero-Shot Learning", WACV 2023.

    One transformer block runs over a set of pairs, each given by its two word vectors: the seen pairs in training, and
    the world's pairs in evaluation. A pair's score is the cosine of its output [P, E] with the image embedding.

    Args:
        heads: the block's attention heads.
        hidden_width: the hidden layer of its MLP.
        dropout: in that MLP, before the output layer, and in the image's MLP.
        attention_dropout: on the attention weights and on both residual branches.
        logit_scale: the factor on the cosines in the loss.
        exact_open_pairs: in an open world of more pairs than this, every pair attends only to the closed world's pairs.
            This closed-set approximation is not the paper's, and is announced by a warning.
        image_form: `frozen` puts an MLP on the global token, and `tuned` does not. `auto` follows the backbone.
    """

    def __init__(
        self,
        backbone: Backbone,
        labels: Labels,
        *,
        heads: Count = 6,
        hidden_width: Count = 4096,
        dropout: Dropout = 0.5,
        attention_dropout: Dropout = 0.1,
        logit_scale: Positive = 25.0,
        exact_open_pairs: CountOrZero = 30_000,
        image_form: ImageForm = "auto",
    ) -> None:
        super().__init__(backbone, labels)
        require_bare_words(labels)
        self.embedder = image_embedder(backbone, image_form, [backbone.width], backbone.width, dropout)
        self.propagator = Propagator(2 * labels.width, heads, hidden_width, backbone.width, dropout, attention_dropout)
        self.classes = PairClasses(self.vocabulary)
        self.scale = logit_scale
        self.exact_open_pairs = exact_open_pairs

    def pair_table(self, world: World) -> Callable[[Tensor], Tensor]:
        members = self._attended_pairs(world)
        first = self.propagator.context(self._words(members[:1]))
        context = first.new_empty(len(members), first.shape[1])  # filled in place, as it can take over a gigabyte
        for start in range(0, len(members), PAIRS_AT_A_TIME):
            rows = slice(start, start + PAIRS_AT_A_TIME)
            context[rows] = self.propagator.context(self._words(members[rows]))

        def table(pairs: Tensor) -> Tensor:
            parts = [self.propagator(self._words(part), context) for part in pairs.split(PAIRS_AT_A_TIME)]
            return F.normalize(torch.cat(parts).float(), dim=1)

        return table

    def losses(self, batch: Batch) -> Losses:
        words = self._words(self.classes.pairs)
        table = self.propagator(words, self.propagator.context(words))
        embeddings = self.embed(batch.tokens).get("pair")
        targets = self.classes.targets(batch.pairs)
        return Losses({"pair": cosine_cross_entropy(embeddings, table, targets, self.scale)})

    def _attended_pairs(self, world: World) -> Tensor:
        count = math.prod(self.vocabulary.shape)
        if world == "open" and count > self.exact_open_pairs:
            log.warning(
                f"CAPE uses its closed-set approximation: the open world's {count:,} pairs attend only to the "
                f"dataset's own pairs. model.exact_open_pairs={count} makes it exact, at a cost in time and memory."
            )
            world = "closed"
        return self.world_pairs(world)

    def _words(self, pairs: Tensor) -> Tensor:
        """[P, V]: each pair's two unit word vectors, side by side."""
        tables = zip(self.labels.primitive_tables(), pairs.T, strict=True)
        return torch.cat([F.normalize(table, dim=1).index_select(0, rows) for table, rows in tables], dim=1)


class Propagator(nn.Module):
    """One transformer block over a set of pairs, without positions, and a Linear into the images' space."""

    def __init__(
        self, width: int, heads: int, hidden_width: int, output_width: int, dropout: float, attention_dropout: float
    ) -> None:
        super().__init__()
        self.heads = heads
        self.attention_dropout = nn.Dropout(attention_dropout)
        inner = heads * math.ceil(width / heads)  # V itself for the authors' vectors; rounded up to suit any others
        self.input_norm = nn.LayerNorm(width)
        self.attention_norm = nn.LayerNorm(width)
        self.final_norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, inner)
        self.key_and_value = nn.Linear(width, 2 * inner)
        self.join = nn.Linear(inner, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, hidden_width), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden_width, width)
        )
        self.output = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, output_width), nn.ReLU())

    def context(self, words: Tensor) -> Tensor:
        """[S, V] -> [S, 2V]: the keys and values of a set."""
        return self.key_and_value(self.input_norm(words))

    def forward(self, words: Tensor, context: Tensor) -> Tensor:
        """[P, V], and the `context` of the set -> [P, E]."""
        states = self.input_norm(words)
        projections = self.query(states), *context.chunk(2, dim=1)
        query, key, value = (part.unflatten(1, (self.heads, -1)).transpose(0, 1)[None] for part in projections)
        # As released: the logits are not scaled, and the division by sqrt(V) comes after the softmax.
        dropout = self.attention_dropout.p if self.training else 0.0
        attended = F.scaled_dot_product_attention(query, key, value, dropout_p=dropout, scale=1.0)
        attended = attended[0].transpose(0, 1).flatten(1) / math.sqrt(words.shape[1])
        states = self.attention_norm(states + self.attention_dropout(self.join(attended)))
        return self.output(self.final_norm(states + self.attention_dropout(self.mlp(states))))
