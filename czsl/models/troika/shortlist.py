"""An approximation of a costly pair score. Shapes: B images, P pairs, K shortlisted, E embedding width."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.data.vocabulary import Vocabulary
from czsl.models.scoring import dot_products


class Chosen(NamedTuple):
    images: Tensor  # [B, E], unit vectors
    ids: Tensor  # [B, K]: attribute * objects + object
    cosines: Tensor  # [B, K], exact
    shifts: Tensor  # [B, 2]: what the exact score adds on average, for unseen and for seen pairs


class Shortlist:
    """Only an image's best `size` seen and `size` unseen pairs by plain cosine get their exact score.

    The two groups are kept apart, since calibration needs the best of each. Any other pair keeps its plain cosine plus
    its group's shift, so it never beats the best of the shortlist, yet has a rank if a filter removes all of those.
    """

    def __init__(self, size: int, vocabulary: Vocabulary, pairs: Tensor, table: Tensor) -> None:
        """`table` [P, E] holds the unit embeddings of a world's `pairs`."""
        self.size, self.objects = size, len(vocabulary.objects)
        self.seen = torch.from_numpy(vocabulary.seen).flatten().long().to(pairs.device)
        ids = self._ids(pairs)
        self.groups = [(ids[rows], table[rows]) for rows in (self.seen[ids] == 0, self.seen[ids] == 1)]

    def choose(self, images: Tensor, exact: Callable[[Tensor], Tensor]) -> Chosen:
        """`exact` takes each image's own labels [B, K, E] to their cosines [B, K]."""
        ids, cosines, shifts = [], [], []
        for group, table in self.groups:
            plain, rows = dot_products(images, table).topk(min(self.size, len(group)), dim=1)
            ids.append(group[rows])
            cosines.append(exact(table[rows]) if len(group) else plain)
            shifts.append((cosines[-1] - plain).sum(dim=1) / max(rows.shape[1], 1))
        return Chosen(images, torch.cat(ids, dim=1), torch.cat(cosines, dim=1), torch.stack(shifts, dim=1))

    def cosines(self, chosen: Chosen, table: Tensor, pairs: Tensor) -> Tensor:
        """[B, P] for any distinct `pairs` and their unit embeddings."""
        ids, count = self._ids(pairs), len(pairs)
        estimates = dot_products(chosen.images, table) + chosen.shifts[:, self.seen[ids]]
        columns = torch.full_like(self.seen, count)  # a spare column takes the shortlisted pairs that are not asked for
        columns[ids] = torch.arange(count, device=ids.device)
        return F.pad(estimates, (0, 1)).scatter(1, columns[chosen.ids], chosen.cosines)[:, :count]

    def _ids(self, pairs: Tensor) -> Tensor:
        return pairs[:, 0] * self.objects + pairs[:, 1]
