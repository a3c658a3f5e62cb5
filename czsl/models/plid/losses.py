"""PLID's margin and smoothed loss. Shapes: B images, C classes, M descriptions, E embedding width."""

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.models.prompted import unit
from czsl.models.scoring import dot_products


def margins(embeddings: Tensor, samples: Tensor, targets: Tensor, scale: float) -> Tensor:
    """h [B, C] from the classes' `samples` [C, M, E]. The square is expanded, so nothing of [B, C, M, E] is built."""
    spread, weights = samples - samples.mean(dim=1, keepdim=True), unit(embeddings).square()
    squares = dot_products(weights, spread.square().sum(dim=1))
    products = dot_products((weights[:, None] * spread[targets]).flatten(1), spread.flatten(1))
    distances = squares.gather(1, targets[:, None]) + squares - 2 * products
    distances = distances.clamp_min(0).scatter(1, targets[:, None], 0.0)  # both hold already, up to rounding
    return scale**2 / (2 * (samples.shape[1] + 1)) * distances


def smoothed_cross_entropy(logits: Tensor, targets: Tensor, attributes: Tensor, smoothing: float) -> Tensor:
    """`smoothing` is spread over the other classes with the true one's attribute, if any. `attributes` is [C]."""
    is_true = targets[:, None] == torch.arange(len(attributes), device=targets.device)
    others = ((attributes[targets, None] == attributes) & ~is_true).to(logits.dtype)
    shares = smoothing * others / others.sum(dim=1, keepdim=True).clamp_min(1)
    return F.cross_entropy(logits, shares + is_true * (1 - shares.sum(dim=1, keepdim=True)))
