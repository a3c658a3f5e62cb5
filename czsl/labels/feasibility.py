"""How plausible an unseen pair is, judged by word vectors (Mancini et al., 2021)."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

THRESHOLDS = 50  # tried on validation
_UNKNOWN = -2.0  # below every cosine


@dataclass(frozen=True, eq=False)
class Feasibility:
    """The open world's filter: an unseen pair whose score is below the threshold is no candidate."""

    scores: np.ndarray  # [A, O]
    threshold: float | None = None  # None: choose on validation

    def thresholds(self, seen: np.ndarray) -> list[float]:
        """Those to try on validation, evenly spaced over the scores of the pairs that are not `seen` [A, O]."""
        if self.threshold is not None:
            return [self.threshold]
        unseen = self.scores[~seen].astype(np.float64)
        return np.linspace(unseen.min(), unseen.max(), THRESHOLDS).tolist() if len(unseen) else []


def feasibility_scores(attributes: Tensor, objects: Tensor, seen_pairs: Tensor) -> Tensor:
    """[A, O], 0 at seen pairs, from the vectors [A, W] and [O, W] and the training pairs [P, 2].

    A row of zeros is a label without a vector. A pair that cannot be judged for that reason gets 1, the highest
    score, so that no threshold removes it.
    """
    seen_attributes, seen_objects = seen_pairs.T
    by_object = _nearest_companion(objects, seen_objects, seen_attributes, len(attributes))
    by_attribute = _nearest_companion(attributes, seen_attributes, seen_objects, len(objects))
    scores = _highest_if_unknown((by_object + by_attribute.T) / 2)
    scores[seen_attributes, seen_objects] = 0
    return scores


def relatedness_scores(attributes: Tensor, objects: Tensor) -> Tensor:
    """[A, O]: the cosine between a pair's two words, as in KG-SP (Karthik et al., 2022). 1 if either has no vector."""
    return _highest_if_unknown(_cosines(attributes, objects))


def _cosines(rows: Tensor, columns: Tensor) -> Tensor:
    """NaN where either has no vector."""
    cosines = F.normalize(rows.float(), dim=1) @ F.normalize(columns.float(), dim=1).T
    return cosines.where(rows.any(dim=1)[:, None] & columns.any(dim=1), torch.nan)


def _highest_if_unknown(scores: Tensor) -> Tensor:
    return scores.nan_to_num(1.0).clamp(max=1.0)  # a cosine can round to above 1


def _nearest_companion(vectors: Tensor, companions: Tensor, owners: Tensor, owner_count: int) -> Tensor:
    """[owners, words]: each word's highest cosine with any word seen beside that owner.

    It is -1 for an owner without companions, and NaN where the word, or every companion, has no vector.
    """
    cosines = _cosines(vectors, vectors)[companions].nan_to_num(_UNKNOWN)
    alone = torch.full((owner_count, len(vectors)), -1.0, device=vectors.device)
    nearest = alone.scatter_reduce(0, owners[:, None].expand_as(cosines), cosines, "amax", include_self=False)
    return nearest.where((nearest != _UNKNOWN) & vectors.any(dim=1), torch.nan)
