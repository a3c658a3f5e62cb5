"""RAPR's two extra losses, each for one primitive, in the paper's form and in the authors' released one."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.models.parts import cosines

DebiasLoss = Literal["cosine", "positive_cosine", "probability", "object_probability"]


def debias_loss(
    embeddings: Tensor, other_table: Tensor, other_labels: Tensor, form: DebiasLoss, scale: float
) -> Tensor:
    """Eq. 4: how well an embedding predicts the *other* primitive."""
    scores = cosines(embeddings, other_table)
    if form.endswith("probability"):
        scores = (scale * scores).softmax(dim=1)
    elif form == "positive_cosine":  # a cosine of -1 tells as much of that primitive as one of 1
        scores = scores.relu()
    return scores.gather(1, other_labels[:, None]).mean()


def sigmoid_retrieval_loss(similarities: Tensor, matches: Tensor, others: Tensor) -> Tensor:
    """Eq. 5: 1 - sigmoid for a match and sigmoid for any other, summed over the M retrieved. All are [B, M]."""
    return (matches * torch.sigmoid(-similarities) + others * torch.sigmoid(similarities)).sum(dim=1).mean()


def balanced_retrieval_loss(similarities: Tensor, matches: Tensor, others: Tensor) -> Tensor:
    """Binary cross-entropy with the cosine as logit: the mean over matches plus the mean over the others."""
    return _mean_where(F.softplus(-similarities), matches) + _mean_where(F.softplus(similarities), others)


def _mean_where(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)  # indexing by the mask would sync with the GPU
