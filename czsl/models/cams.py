"""CAMS: learnt queries gather from the top image blocks, for a pair, an attribute and an object path.

Shapes: B images, M tuned blocks, T tokens, D image width, Q queries, E embedding width.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.base import Backbone
from czsl.backbones.tunable import TunableBackbone
from czsl.config.validation import Count, Dropout, Fraction, Weight
from czsl.data.vocabulary import World
from czsl.labels.base import PRIMITIVES, Labels, Paths
from czsl.models.base import Batch, Losses
from czsl.models.fusion import Fusion
from czsl.models.layers.transformer import SelfBlock, attention, heads_for, mlp
from czsl.models.parts import Negatives, cosines
from czsl.models.prompted import Prompted, unit
from czsl.models.scoring import Scoring, dot_products
from czsl.utils.errors import CzslError


class Cams(Prompted):
    """CAMS: Yang et al., 2025.

    "CAMS: Towards Compositional Zero-Shot Learning via Gated Cross-Attention and Multi-Space Disentanglement". Learnt
    queries attend in turn to the tokens [B, M, T, D] of the blocks that `backbone.adapter_blocks` tunes. Three small
    transformers turn them into a pair, an attribute and an object embedding [B, E]. A pair's score is its logit plus
    p(attribute) p(object).

    Args:
        queries: how many there are (Q).
        heads: the attention heads of each path's transformer.
        global_share: the share of CLIP's own image embedding in the pair's logit (beta).
        attribute_weight: the weight of the attribute loss.
        object_weight: the weight of the object loss.
        dropout: on the queries and on each path's embedding.
        block_dropout: inside the attention layers.
        negatives: the pairs among which the pair losses choose.
    """

    paths = Paths._fields
    reads_patches = True

    def __init__(
        self,
        backbone: Backbone,
        labels: Labels,
        *,
        queries: Count = 32,
        heads: Count = 8,
        global_share: Fraction = 0.85,
        attribute_weight: Weight = 0.5,
        object_weight: Weight = 0.5,
        dropout: Dropout = 0.5,
        block_dropout: Dropout = 0.1,
        negatives: Negatives = "seen",
    ) -> None:
        super().__init__(backbone, labels, negatives=negatives)
        width = backbone.width
        if not (isinstance(backbone, TunableBackbone) and backbone.is_tuned):
            raise CzslError("CAMS reads the tuned blocks of its backbone. Set backbone.adapter_blocks above 0.")
        if width % heads:
            raise CzslError(f"model.heads={heads} does not divide the backbone's width, {width}. Use a divisor of it.")
        self.global_share = global_share
        self.token_sets = len(backbone.top_blocks)
        self.loss_weights = {"pair": 1.0, "attribute": attribute_weight, "object": object_weight}
        self.logit_scale = nn.Parameter(torch.tensor(self.clip.logit_scale))
        self.queries = nn.Parameter(torch.randn(queries, width))
        self.gather = GatedCrossAttention(width, block_dropout)
        self.blocks = nn.ModuleDict(
            {path: SelfBlock(width, block_dropout, block_dropout, heads) for path in self.paths}
        )
        self.norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)
        self.projections = nn.ParameterDict(
            {path: nn.Parameter(torch.randn(width, labels.width) * width**-0.5) for path in self.paths}
        )

    def tokens(self, inputs: Tensor) -> Tensor:
        """[B, M, T, D]."""
        return self.backbone.block_tokens(inputs)

    def embed(self, tokens: Tensor) -> Paths:
        """The pair's is the mix that gives both pair terms in one product. Its length is part of the score."""
        plain, paths = self._embeddings(tokens)
        return paths._replace(pair=torch.lerp(unit(paths.get("pair")), unit(plain), self.global_share))

    def losses(self, batch: Batch) -> Losses:
        plain, embeddings = self._embeddings(batch.tokens)
        tables = self.labels(self.classes.pairs)
        targets = Paths(self.classes.targets(batch.pairs), *batch.pairs.T)

        def loss(images: Tensor, path: str) -> Tensor:
            logits = self.logit_scale * cosines(images, tables.get(path))
            return self.loss_weights[path] * F.cross_entropy(logits, targets.get(path))

        return Losses({"global": loss(plain, "pair")} | {path: loss(embeddings.get(path), path) for path in self.paths})

    def fusions(self) -> list[Fusion]:
        """The pair's logit + p(a) p(o). The scale is trained, so `scoring` applies it."""
        return [Fusion("product", primitive_weight=1.0)]

    def scoring(self, world: World) -> Scoring:
        tables = dict(zip(PRIMITIVES, self.labels.primitive_tables(), strict=True))

        def pair(images: Paths, table: Tensor) -> Tensor:
            return dot_products(self.logit_scale * images.get("pair"), table)

        def primitives(images: Paths) -> tuple[Tensor, Tensor]:
            attribute, obj = (self.logit_scale * cosines(images.get(path), tables[path]) for path in PRIMITIVES)
            return attribute.softmax(dim=1), obj.softmax(dim=1)

        return Scoring(self.embed, pair, lambda pairs: unit(self.labels.pair_table(pairs)), primitives)

    def _embeddings(self, tokens: Tensor) -> tuple[Tensor, Paths]:
        """CLIP's own image embedding, and each path's."""
        queries = self.dropout(self.queries)  # one mask for the batch
        for block in tokens.unbind(dim=1):
            queries = self.gather(queries, block)
        pooled = {path: self.norm(block(queries).mean(dim=1)) for path, block in self.blocks.items()}
        paths = Paths(**{path: self.dropout(pooled[path] @ self.projections[path]) for path in self.paths})
        return self.clip.project(tokens[:, -1, 0]), paths


class GatedCrossAttention(nn.Module):
    """A cross-attention block whose output is gated by the queries and by what they found."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads_for(width)
        self.dropout = dropout
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width, bias=False)
        self.keys_and_values = nn.Linear(width, 2 * width, bias=False)
        self.query_gate = nn.Linear(width, width)
        self.value_gate = nn.Linear(width, width)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), *mlp(width, dropout))

    def forward(self, queries: Tensor, tokens: Tensor) -> Tensor:
        """[Q, D] for all images or [B, Q, D], and one block's output [B, T, D] -> [B, Q, D]."""
        projected = self.query(self.norm(queries))
        keys, values = self.keys_and_values(self.norm(tokens)).chunk(2, dim=-1)
        found = attention(projected, keys, values, self.heads, self.dropout * self.training)
        queries = queries + self.out((self.query_gate(projected) * self.value_gate(found)).sigmoid() * found)
        return queries + self.mlp(queries)
