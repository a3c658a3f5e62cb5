"""Tandem, czsl's own model on a frozen CLIP.

Shapes: B or N images, T tokens, D backbone width, F features, P pairs, A attributes, O objects.
"""

from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.base import Backbone, text_backbone
from czsl.config.validation import Count, Dropout, Positive, Weight
from czsl.data.vocabulary import World
from czsl.labels.base import Labels, Paths
from czsl.labels.offset_prompts import OffsetPrompts
from czsl.models.base import Batch, Losses, Model, TrainingImages
from czsl.models.fusion import Fusion
from czsl.models.parts import PairClasses, UniformDropout, cosine_cross_entropy
from czsl.models.scoring import Scoring, dot_products
from czsl.utils.errors import CzslError

MOST_IMAGES = 65_536  # that the discriminant is fitted to; their features take 0.8 GB on ViT-L/14
LEAST_DEVIATION = 1e-3
RESIDUAL_LENGTH = 0.3  # beside CLIP's unit embedding, when the MLP's outputs are about 1
FULL_WEIGHT_IMAGES = 100  # a pair with many more images counts no more in the fit of the means
MEAN_RIDGE = 10.0  # in images: it draws a rare name's mean to 0
COVARIANCE_RIDGE = 0.3  # of standardised features


class Tandem(Model):
    """Two classifiers whose logits are added: a trained correction of zero-shot CLIP, and a linear discriminant.

    An MLP on the global token moves CLIP's image embedding, and `OffsetPrompts` move its prompts. One softmax over the
    seen pairs trains both. The discriminant is fitted once, in closed form. No held-out pair name is used.

    Args:
        hidden_width: the MLP's hidden layer.
        dropout: on the global token, and in the MLP.
        logit_scale: the factor on the cosines.
        discriminant_weight: the discriminant's log-likelihoods are multiplied by this over sqrt(F), since they grow
            more overconfident with every feature.
        patches: whether the discriminant also reads the mean and the maximum of the patch tokens.
        balance: a seen pair's logit loses this times the log of its number of training images.
    """

    paths = ("pair",)
    needs_prompts = True
    labels: OffsetPrompts
    mean: Tensor  # [F], over training images
    deviation: Tensor  # [F]
    counts: Tensor  # [A, O], of training images

    def __init__(
        self,
        backbone: Backbone,
        labels: Labels,
        *,
        hidden_width: Count = 512,
        dropout: Dropout = 0.4,
        logit_scale: Positive = 20.0,
        discriminant_weight: Weight = 2.5,
        patches: bool = True,
        balance: Weight = 0.2,
    ) -> None:
        super().__init__(backbone, labels)
        if not isinstance(labels, OffsetPrompts):
            raise CzslError("model=tandem trains the offsets of labels=offset_prompts. Leave labels as it is.")
        if backbone.is_tuned:
            raise CzslError(
                "model=tandem fits its discriminant once, to frozen tokens. "
                "Set backbone.lora_blocks=0, and likewise tuned_blocks and adapter_blocks."
            )
        output = nn.Linear(hidden_width, labels.width)
        for parameter in output.parameters():  # so training starts from zero-shot CLIP
            nn.init.zeros_(parameter)
        hidden = nn.Linear(backbone.width, hidden_width), nn.LayerNorm(hidden_width), nn.GELU()
        self.mlp = nn.Sequential(UniformDropout(dropout), *hidden, UniformDropout(dropout), output)
        self.classes = PairClasses(self.vocabulary)
        self.reads_patches = patches
        width = backbone.width * (3 if patches else 1)
        self.discriminant = Discriminant(*self.vocabulary.shape, width)
        self.scale = logit_scale
        self.discriminant_weight = discriminant_weight / width**0.5
        self.balance = balance
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))
        self.register_buffer("counts", torch.zeros(self.vocabulary.shape))

    def pool(self, tokens: Tensor) -> Tensor:
        """[B, T, D] -> [B, F]: the global token, then the patches' mean and maximum."""
        if not self.reads_patches:
            return tokens[:, 0]
        patches = F.layer_norm(tokens[:, 1:], tokens.shape[-1:])  # a few of CLIP's patches are far longer than the rest
        return torch.cat([tokens[:, 0], patches.mean(dim=1), patches.amax(dim=1)], dim=1)

    def refresh(self, training: TrainingImages, epochs_done: int) -> None:
        if epochs_done > 0:
            return
        pairs = training.samples.pairs
        self.counts = torch.from_numpy(training.samples.counts(self.vocabulary.shape)).to(self.counts)
        rows = np.sort(np.random.default_rng(training.seed).permutation(len(pairs))[:MOST_IMAGES])
        features = training.encode(rows, self.pool)
        self.mean = features.mean(dim=0)
        self.deviation = features.std(dim=0, correction=0) + LEAST_DEVIATION
        self.discriminant.fit(features.sub_(self.mean).div_(self.deviation), pairs[rows])

    def embed(self, tokens: Tensor) -> Paths:
        token = tokens[:, 0]
        width = token.shape[1]
        plain = F.normalize(text_backbone(self.backbone).project(token).float(), dim=-1)
        residual = self.mlp((token - self.mean[:width]) / self.deviation[:width])
        return Paths(pair=plain + RESIDUAL_LENGTH / self.labels.width**0.5 * residual)

    @cached_property
    def seen_prompts(self) -> Tensor:
        """Made at the first step, after which training never runs the text tower."""
        return self.labels.prompts(self.classes.pairs)

    def losses(self, batch: Batch) -> Losses:
        table = self.seen_prompts + self.labels.offsets(self.classes.pairs)
        images = self.embed(batch.tokens).get("pair")
        return Losses({"pair": cosine_cross_entropy(images, table, self.classes.targets(batch.pairs), self.scale)})

    def scoring(self, world: World) -> Scoring:
        """The discriminant's terms for an attribute and an object are those paths' scores. The rest is the pair's."""
        constants = self.discriminant_weight * self.discriminant.constants()
        constants = (constants - self.balance * self.counts.clamp(min=1).log()) / self.scale

        def images(tokens: Tensor) -> Paths:
            features = (self.pool(tokens) - self.mean) / self.deviation
            return Paths(self.embed(tokens).normalised().pair, *self.discriminant(features))

        def table(pairs: Tensor) -> tuple[Tensor, Tensor]:
            return F.normalize(self.labels.pair_table(pairs), dim=-1), constants[pairs[:, 0], pairs[:, 1]]

        def pair(images: Paths, tile: tuple[Tensor, Tensor]) -> Tensor:
            return dot_products(images.get("pair"), tile[0]).add_(tile[1])

        return Scoring(images, pair, table, lambda images: (images.get("attribute"), images.get("object")))

    @classmethod
    def scores_by_tables(cls) -> bool:
        return True  # the constants are one more table

    def fusions(self) -> list[Fusion]:
        return [Fusion("sum", self.scale, primitive_weight=self.discriminant_weight / self.scale)]


class Discriminant(nn.Module):
    """Linear discriminant analysis in which a pair's mean is its attribute's plus its object's, seen or not.

    With m = m_a + m_o and one covariance C, the log-likelihood of x is, but for a term that all pairs share,
    x C^-1 m_a + x C^-1 m_o - m C^-1 m / 2.
    """

    means: Tensor  # [A + O, F], attributes first
    directions: Tensor  # [A + O, F]: C^-1 times the means

    def __init__(self, attributes: int, objects: int, width: int) -> None:
        super().__init__()
        self.sizes = [attributes, objects]
        self.register_buffer("means", torch.zeros(attributes + objects, width))
        self.register_buffer("directions", torch.zeros(attributes + objects, width))

    def fit(self, features: Tensor, pairs: np.ndarray) -> None:
        """`features` [N, F] are standardised, and `pairs` [N, 2] are their labels."""
        distinct, classes, counts = (
            torch.from_numpy(array).to(features.device)
            for array in np.unique(pairs, axis=0, return_inverse=True, return_counts=True)
        )
        pair_means = features.new_zeros(len(distinct), features.shape[1]).index_add_(0, classes, features)
        pair_means /= counts[:, None]
        names = torch.cat(list(map(F.one_hot, distinct.T, self.sizes)), dim=1).to(features)  # [P, A + O]
        weighted = names.T * (counts * FULL_WEIGHT_IMAGES / (counts + FULL_WEIGHT_IMAGES))
        self.means = _ridge_solve(weighted @ names, weighted @ pair_means, MEAN_RIDGE)
        covariance = (features.T @ features - (pair_means.T * counts) @ pair_means) / len(features)  # within pairs
        self.directions = _ridge_solve(covariance, self.means.T, COVARIANCE_RIDGE).T.contiguous()

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """[B, F] -> the first term [B, A] and the second [B, O]."""
        attributes, objects = (dot_products(features, rows) for rows in self.directions.split(self.sizes))
        return attributes, objects

    def constants(self) -> Tensor:
        """[A, O]: the third term."""
        attributes, objects = (self.means * self.directions).sum(dim=1).split(self.sizes)
        across = dot_products(self.means.split(self.sizes)[0], self.directions.split(self.sizes)[1])
        return -(attributes[:, None] + objects) / 2 - across


def _ridge_solve(matrix: Tensor, right: Tensor, ridge: float) -> Tensor:
    return torch.linalg.solve(matrix + ridge * torch.eye(len(matrix), device=matrix.device), right).contiguous()
