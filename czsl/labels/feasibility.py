"""How plausible an unseen pair is, judged by word vectors (Mancini et al., 2021)."""

import torch
import torch.nn.functional as F
from torch import Tensor


def feasibility_scores(attributes: Tensor, objects: Tensor, seen_pairs: Tensor) -> Tensor:
    """[A, O], 0 at seen pairs, from the vectors [A, W] and [O, W] and the training pairs [P, 2]."""
    seen_attributes, seen_objects = seen_pairs.T
    by_object = _nearest_companion(objects, seen_objects, seen_attributes, len(attributes))
    by_attribute = _nearest_companion(attributes, seen_attributes, seen_objects, len(objects))
    scores = (by_object + by_attribute.T) / 2
    scores[seen_attributes, seen_objects] = 0
    return scores


def relatedness_scores(attributes: Tensor, objects: Tensor) -> Tensor:
    """[A, O]: the cosine between a pair's two words, which is KG-SP's measure (Karthik et al., 2022)."""
    return F.normalize(attributes.float(), dim=1) @ F.normalize(objects.float(), dim=1).T


def _nearest_companion(vectors: Tensor, companions: Tensor, owners: Tensor, owner_count: int) -> Tensor:
    """[owners, words]: each word's highest cosine with any word seen beside that owner; -1 where there is none."""
    unit = F.normalize(vectors.float(), dim=1)
    cosines = (unit @ unit.T)[companions]
    lowest = torch.full((owner_count, len(unit)), -1.0, device=unit.device)
    return lowest.scatter_reduce(0, owners[:, None].expand_as(cosines), cosines, "amax")
