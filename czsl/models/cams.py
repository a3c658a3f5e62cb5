"""CAMS (Yang et al., 2025): learnt queries gather from the top image blocks, for a pair, attribute and object path.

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


class GatedCrossAttention(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout, self.norm = heads_for(width), dropout, nn.LayerNorm(width)
        self.query, self.keys_and_values = nn.Linear(width, width, bias=False), nn.Linear(width, 2 * width, bias=False)
        self.query_gate, self.value_gate, self.out = (nn.Linear(width, width) for _ in range(3))
        self.mlp = nn.Sequential(nn.LayerNorm(width), *mlp(width, dropout))

    def forward(self, queries: Tensor, tokens: Tensor) -> Tensor:
        """[Q, D] for all images or [B, Q, D], and one block's output [B, T, D] -> [B, Q, D]."""
        asked = self.query(self.norm(queries))
        keys, values = self.keys_and_values(self.norm(tokens)).chunk(2, dim=-1)
        found = attention(asked, keys, values, self.heads, self.dropout * self.training)
        queries = queries + self.out((self.query_gate(asked) * self.value_gate(found)).sigmoid() * found)
        return queries + self.mlp(queries)


class Cams(Prompted):
    paths = Paths._fields
    reads_patches = True

    def __init__(
        self,
        backbone: Backbone,
        labels: Labels,
        *,
        queries: Count = 32,
        heads: Count = 8,  # of each path's block
        global_share: Fraction = 0.85,  # beta
        attribute_weight: Weight = 0.5,
        object_weight: Weight = 0.5,
        dropout: Dropout = 0.5,  # of the queries and of each path's embedding
        block_dropout: Dropout = 0.1,
        negatives: Negatives = "seen",
    ) -> None:
        super().__init__(backbone, labels, negatives=negatives)
        width = backbone.width
        if not (isinstance(backbone, TunableBackbone) and backbone.is_tuned):
            raise CzslError("CAMS reads the tuned blocks of its backbone. Set backbone.adapter_blocks above 0.")
        if width % heads:
            raise CzslError(f"model.heads={heads} does not divide the backbone's width, {width}. Use a divisor of it.")
        self.global_share, self.token_sets = global_share, len(backbone.top_blocks)
        self.loss_weights = {"pair": 1.0, "attribute": attribute_weight, "object": object_weight}
        self.logit_scale = nn.Parameter(torch.tensor(self.clip.logit_scale))
        self.queries = nn.Parameter(torch.randn(queries, width))
        self.gather = GatedCrossAttention(width, block_dropout)
        self.blocks = nn.ModuleDict(
            {path: SelfBlock(width, block_dropout, block_dropout, heads) for path in self.paths}
        )
        self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout(dropout)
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
        (plain, embeddings), tables = self._embeddings(batch.tokens), self.labels(self.classes.pairs)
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
