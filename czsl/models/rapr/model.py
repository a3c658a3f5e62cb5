"""RAPR: three adapted embeddings, the two primitive ones mixed with those of similar training images."""

from collections.abc import Mapping
from typing import Any, Literal, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.base import Backbone, text_backbone
from czsl.config.validation import Count, Dropout, Fraction, Positive, Weight
from czsl.labels.base import PRIMITIVES, Labels, Paths
from czsl.models.base import Batch, Losses, Model, Neighbours, TrainingImages
from czsl.models.fusion import Fusion
from czsl.models.layers.transformer import HEAD_WIDTH, Attention, attention_pool, mlp
from czsl.models.parts import Negatives, PairClasses, cosine_cross_entropy
from czsl.models.rapr.anchor import Anchor
from czsl.models.rapr.losses import DebiasLoss, debias_loss
from czsl.models.rapr.retrieval import Exclusion, Retrieval, RetrievalLoss, Search

SCALE_WITHOUT_CLIP = 20.0


class Rapr(Model):
    """RAPR: Jing et al., "Retrieval-Augmented Primitive Representations for Compositional Zero-Shot Learning", 2024.

    Three adapters turn the backbone's tokens [B, T, D] into a pair, an attribute and an object embedding [B, E]. The
    last two are mixed with those of their nearest training images, and each is compared with its prompts.

    Args:
        adapter: `mlp` reads the global token, and `block` attends from it to all tokens.
        adapter_dropout: after the activation of each adapter's MLP.
        pair_plain_share: the share of the unadapted embedding in the pair embedding (r).
        primitive_plain_share: the same for the attribute and the object embedding.
        logit_scale: the factor on all cosines (1 / tau). None takes CLIP's, or 20 without prompts.
        primitive_weight: the weight of the two primitive paths in the loss and the score (lambda1, Eq. 8 and 9).
        negatives: the pairs among which the pair loss chooses.
        retrieval: whether neighbours are mixed in (RM in Table 4).
        database_update: embed the databases `before_epoch`, and validate with those that the epoch was trained
            against, or `after_epoch`, and validate with the new ones.
        images_per_primitive: the database's images for each attribute or object (N_D).
        same_images: both databases hold the images drawn for the attributes, less some of any pair that dominates one.
        neighbours: how many are retrieved (K).
        neighbour_scale: the factor on their cosines in the softmax of Eq. 2.
        neighbour_gradient: whether that softmax passes gradients.
        retrieved_share: the neighbours' share of the mixed embedding (beta, Eq. 3).
        exclude: with `self`, a training image does not retrieve itself.
        debias_loss: Eq. 4 on the `cosine` with the other primitive, on that cosine where it is above 0
            (`positive_cosine`), or on its `probability`. `object_probability` counts the object embedding's half
            twice and drops the other, as the authors' code does.
        debias_weight: its weight (lambda2).
        retrieval_loss: Eq. 5 as printed (`sigmoid`), divided by M (`sigmoid_mean`), or a `balanced` cross-entropy of
            the mixed embedding. `balanced_retrieved` is the authors': over the neighbours found before mixing.
        retrieval_loss_neighbours: how many neighbours it sees (M).
        retrieval_loss_weight: its weight (lambda3).
        anchor_weight: the weight of a loss of ours, which holds unseen pairs to zero-shot CLIP.
        anchor_pairs: the most pairs that this loss uses.
    """

    def __init__(
        self,
        backbone: Backbone,
        labels: Labels,
        *,
        adapter: Literal["mlp", "block"] = "mlp",
        adapter_dropout: Dropout = 0.3,
        pair_plain_share: Fraction = 0.8,
        primitive_plain_share: Fraction = 0.2,
        logit_scale: Positive | None = None,
        primitive_weight: Fraction = 0.2,
        negatives: Negatives = "seen",
        retrieval: bool = True,
        database_update: Literal["before_epoch", "after_epoch"] = "before_epoch",
        images_per_primitive: Count = 16,
        same_images: bool = False,
        neighbours: Count = 16,
        neighbour_scale: Positive = 1.0,
        neighbour_gradient: bool = True,
        retrieved_share: Fraction = 0.5,
        exclude: Exclusion = "none",
        debias_loss: DebiasLoss = "positive_cosine",
        debias_weight: Weight = 1.0,
        retrieval_loss: RetrievalLoss = "sigmoid_mean",
        retrieval_loss_neighbours: Count = 512,
        retrieval_loss_weight: Weight = 0.1,
        anchor_weight: Weight = 0.0,
        anchor_pairs: Count = 1024,
    ) -> None:
        super().__init__(backbone, labels)
        self.reads_patches = adapter == "block"
        self.adapters = nn.ModuleDict(
            {path: Adapter(backbone.width, adapter_dropout, self.reads_patches) for path in self.paths}
        )
        self.plain_shares = {"pair": pair_plain_share} | dict.fromkeys(PRIMITIVES, primitive_plain_share)
        if labels.uses_text_tower:
            self.projection = None
            self.scale = logit_scale or text_backbone(backbone).logit_scale
        else:
            self.projection = nn.Sequential(
                nn.LayerNorm(backbone.width), nn.Linear(backbone.width, labels.width, bias=False)
            )
            self.scale = logit_scale or SCALE_WITHOUT_CLIP
        self.classes = PairClasses(self.vocabulary, negatives)
        search = Search(
            images_per_primitive, same_images, neighbours, neighbour_scale, neighbour_gradient, retrieved_share, exclude
        )
        self.retrieval = Retrieval(labels.width, search)
        self.retrieves = retrieval
        self.database_update = database_update if retrieval or retrieval_loss_weight else None
        self.primitive_weight = primitive_weight
        self.debias_weight = debias_weight
        self.debias_loss = debias_loss
        self.retrieval_loss = retrieval_loss
        self.retrieval_loss_weight = retrieval_loss_weight
        self.retrieval_loss_neighbours = retrieval_loss_neighbours
        self.anchor = Anchor(backbone, labels, anchor_pairs) if anchor_weight else None
        self.anchor_weight = anchor_weight

    def adapt(self, tokens: Tensor) -> Paths:
        """The three embeddings before retrieval."""
        project = self.projection or text_backbone(self.backbone).project
        token = tokens[:, 0]
        pooled = {}
        if self.reads_patches:  # the three adapters share one normalisation, and one pass over the tokens
            queries = torch.cat([cast(Adapter, adapter).queries(token) for adapter in self.adapters.values()], dim=1)
            by_head = attention_pool(queries, F.layer_norm(tokens, tokens.shape[-1:]))
            pooled = dict(zip(self.adapters, by_head.chunk(3, dim=1), strict=True))
        plain = project(token)
        adapted = {path: project(adapter(token, pooled.get(path))) for path, adapter in self.adapters.items()}
        return Paths(**{path: r * plain + (1 - r) * adapted[path] for path, r in self.plain_shares.items()})

    def embed(self, tokens: Tensor) -> Paths:
        return self._augment(self.adapt(tokens))[0]

    def losses(self, batch: Batch) -> Losses:
        adapted = self.adapt(batch.tokens)
        embeddings, precisions = self._augment(adapted, batch)
        tables = self.labels(self.classes.pairs)
        targets = Paths(self.classes.targets(batch.pairs), *batch.pairs.T)

        terms = {}
        for path in self.paths:  # Eq. 7, weighted as in Eq. 8
            weight = 1 - self.primitive_weight if path == "pair" else self.primitive_weight
            terms[path] = weight * cosine_cross_entropy(
                embeddings.get(path), tables.get(path), targets.get(path), self.scale
            )
        if self.debias_weight:
            attribute, obj = (
                debias_loss(embeddings.get(path), tables.get(other), targets.get(other), self.debias_loss, self.scale)
                for path, other in (PRIMITIVES, PRIMITIVES[::-1])
            )
            terms["debias"] = self.debias_weight * (
                2 * obj if self.debias_loss == "object_probability" else attribute + obj
            )
        if self.retrieval_loss_weight:
            count, form = self.retrieval_loss_neighbours, self.retrieval_loss
            attribute, obj = (
                self.retrieval.loss(path, adapted.get(path), embeddings.get(path), batch, count, form)
                for path in PRIMITIVES
            )
            terms["retrieval"] = self.retrieval_loss_weight * (attribute + obj)
        if self.anchor is not None:
            plain = text_backbone(self.backbone).project(batch.tokens[:, 0])
            terms["anchor"] = self.anchor_weight * self.anchor(
                adapted.pair, self.labels.pair_table(self.anchor.pairs), plain
            )
        return Losses(terms, precisions)

    def fusions(self) -> list[Fusion]:
        return [Fusion("sum", self.scale, 1 - self.primitive_weight, self.primitive_weight)]  # Eq. 9

    @staticmethod
    def idle_options(options: Mapping[str, Any]) -> dict[str, str]:
        has_loss = options["retrieval_loss_weight"]
        either = "model.retrieval=true or a model.retrieval_loss_weight"
        of_mixing = "neighbours", "neighbour_scale", "neighbour_gradient", "retrieved_share"
        rules = [
            (of_mixing, options["retrieval"], "model.retrieval=true"),
            (
                ("database_update", "images_per_primitive", "same_images", "exclude"),
                options["retrieval"] or has_loss,
                either,
            ),
            (("retrieval_loss", "retrieval_loss_neighbours"), has_loss, "a model.retrieval_loss_weight above 0"),
            (("debias_loss",), options["debias_weight"], "a model.debias_weight above 0"),
            (("anchor_pairs",), options["anchor_weight"], "a model.anchor_weight above 0"),
        ]
        return {key: need for keys, is_met, need in rules if not is_met for key in keys}

    def before_epoch(self, training: TrainingImages, epoch: int) -> None:
        # Most of a primitive's embedding is retrieved, so the prompts fit only the databases that they were trained on.
        if self.database_update == "before_epoch" and epoch > 1:
            self.retrieval.rebuild(training, self.adapt)

    def refresh(self, training: TrainingImages, epochs_done: int) -> None:
        if self.database_update == "after_epoch" or (self.database_update and epochs_done == 0):
            self.retrieval.rebuild(training, self.adapt)

    def neighbours(self, tokens: Tensor) -> dict[str, Neighbours]:
        return self.retrieval.neighbours(self.adapt(tokens)) if self.retrieves else {}

    def _augment(self, adapted: Paths, batch: Batch | None = None) -> tuple[Paths, dict[str, Tensor]]:
        """The embeddings after retrieval and, in training, the percentage of neighbours with the right primitive."""
        augmented = {}
        precisions = {}
        for path in PRIMITIVES if self.retrieves else ():
            weights, entries = self.retrieval.retrieve(path, adapted.get(path), batch)
            augmented[path] = self.retrieval.augment(path, adapted.get(path), weights, entries)
            if batch is not None:
                precisions[f"{path}_retrieval_precision"] = (
                    100 * self.retrieval.matches(path, entries, batch).float().mean()
                )
        return adapted._replace(**augmented), precisions


class Adapter(nn.Module):
    """An MLP on the global token or, with `attends`, a whole transformer block read at that token."""

    def __init__(self, width: int, dropout: float, attends: bool) -> None:
        super().__init__()
        if attends:
            self.attention_norm = nn.LayerNorm(width)
            self.attention = Attention(width, width // HEAD_WIDTH if width % HEAD_WIDTH == 0 else 1)
        self.mlp = nn.Sequential(nn.LayerNorm(width), *mlp(width, dropout))

    def queries(self, token: Tensor) -> Tensor:
        """[B, D] -> [B, H, D]: for tokens after a LayerNorm without gain or bias. A softmax ignores the bias."""
        queries = self.attention.folded_queries(self.attention_norm(token))
        return queries * self.attention_norm.weight.to(queries.dtype)

    def forward(self, token: Tensor, pooled: Tensor | None) -> Tensor:
        """[B, D] -> [B, D]. `pooled` [B, H, D] is what `queries` found among those tokens."""
        if pooled is not None:
            token = token + self.attention.output(pooled * self.attention_norm.weight + self.attention_norm.bias)
        return token + self.mlp(token)
