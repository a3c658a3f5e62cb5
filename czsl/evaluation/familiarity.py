"""How like the training images an image is, from its global token. Shapes: B images, D width, K components, O objects.

The score adds two parts. One is the relative Mahalanobis distance (Ren et al., 2021): how much better the nearest
object explains the token than all images together do. The other is how much of the token lies outside the training
tokens' principal components. Neither knows the attributes, so an unseen pair of known names is familiar.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from czsl.data.dataset import Samples
from czsl.data.sampler import sample_evenly

MOST_IMAGES = 4096
MOST_IMAGES_UNTRAINED = 512  # a run without epochs encodes them for this alone
MOST_COMPONENTS = 256
SHRINKAGE = 0.1  # of the mean variance, added to each
RESIDUAL_WEIGHT = 0.5
KEPT_SHARE = 0.95  # of the validation images


def sample_rows(samples: Samples, is_trained: bool) -> np.ndarray:
    """The training images to fit to: as many of each object as there is room for."""
    most = MOST_IMAGES if is_trained else MOST_IMAGES_UNTRAINED
    if len(samples) <= most:
        return np.arange(len(samples))
    per_object = max(most // len(np.unique(samples.pairs[:, 1])), 2)
    return sample_evenly(samples.pairs, 1, per_object, np.random.default_rng(0))


def global_token(tokens: Tensor) -> Tensor:
    """[B, D], also of a model with several sets of tokens."""
    return tokens.flatten(1, -2)[:, 0].to(torch.float32, copy=True)  # a view would keep the patches in memory


@dataclass(frozen=True, eq=False)
class Familiarity:
    """Its size depends on the backbone's width and the number of objects, and not on the number of images."""

    mean: Tensor  # [D]
    deviation: Tensor  # [D]
    components: Tensor  # float16 [D, K]
    within: Tensor  # [K, K]: whitens the spread around the objects' centres
    overall: Tensor  # [K, K]: whitens the whole spread
    centres: Tensor  # [O, K], whitened by `within`
    weights: Tensor  # [2]: of the two parts
    offset: float = 0.0
    threshold: float = 0.0

    @classmethod
    def fit(cls, tokens: Tensor, objects: np.ndarray) -> "Familiarity":
        """To training images' global tokens [N, D] and objects [N]. It then needs `calibrated`."""
        mean = tokens.mean(dim=0)
        deviation = tokens.std(dim=0, correction=0)
        deviation = deviation + 1e-3 * deviation.mean().clamp(min=1e-6)
        standard = (tokens - mean) / deviation
        count = max(min(MOST_COMPONENTS, tokens.shape[1] // 2, len(tokens) // 4), 1)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            components = torch.svd_lowrank(standard, count, niter=1)[2].half().contiguous()
        points = standard @ components.float()
        _, classes, sizes = map(torch.from_numpy, np.unique(objects, return_inverse=True, return_counts=True))
        centres = points.new_zeros(len(sizes), count).index_add_(0, classes, points) / sizes[:, None]
        spread = points - centres[classes]
        added = SHRINKAGE * float(spread.square().mean()) + 1e-3
        within = _whitening(spread, added)
        return cls(mean, deviation, components, within, _whitening(points, added), centres @ within, torch.ones(2))

    def calibrated(self, parts: Tensor) -> "Familiarity":
        """By the `parts` [N, 2] of validation images: these then score 0 on average, and 95% reach the threshold."""
        weights = torch.tensor([1, RESIDUAL_WEIGHT]) / parts.std(dim=0, correction=0).clamp(min=1e-3)
        scores = (parts @ weights).numpy()
        centred = scores - scores.mean()
        last_kept = np.quantile(centred, 1 - KEPT_SHARE, method="lower")
        # Halfway to the next image, as another batch or an export may round this one's score differently.
        next_lower = max(centred[centred < last_kept], default=last_kept)
        threshold = min((last_kept + next_lower) / 2, last_kept - 1e-3)
        return replace(self, weights=weights, offset=float(scores.mean()), threshold=float(threshold))

    def parts(self, tokens: Tensor) -> Tensor:
        """A model's tokens -> [B, 2], each higher for a familiar image."""
        standard = (global_token(tokens) - self.mean) / self.deviation
        points = standard @ self.components.float()
        whitened = points @ self.within
        to_centres = _squares(whitened)[:, None] - 2 * whitened @ self.centres.T + _squares(self.centres)
        relative = _squares(points @ self.overall) - to_centres.amin(dim=1)
        return torch.stack([relative, _squares(points) - _squares(standard)], dim=1)

    def of(self, tokens: Tensor) -> Tensor:
        """A model's tokens -> [B]. An image is familiar from `threshold` up."""
        return (self.parts(tokens) * self.weights).sum(dim=1) - self.offset

    def to(self, device: torch.device) -> "Familiarity":
        """A copy on a device."""
        return self.from_dict({key: v.to(device) if torch.is_tensor(v) else v for key, v in self.to_dict().items()})

    def to_dict(self) -> dict[str, Any]:
        """As a checkpoint stores it."""
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Familiarity":
        """The inverse of `to_dict`."""
        return cls(**content)


def _whitening(points: Tensor, added: float) -> Tensor:
    variances, axes = torch.linalg.eigh(points.T @ points / len(points))
    return (axes / (variances.clamp(min=0) + added).sqrt()).contiguous()  # as published, so both round alike


def _squares(vectors: Tensor) -> Tensor:
    return (vectors * vectors).sum(dim=1)
