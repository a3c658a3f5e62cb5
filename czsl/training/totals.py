"""An epoch's mean losses, added up on the device so that no step waits for them."""

from collections import Counter

import torch
from torch import Tensor

from czsl import distributed
from czsl.models.base import Losses


class Totals:
    def __init__(self) -> None:
        self._images = 0
        self._sums: dict[tuple[str, ...], Tensor] = {}  # by the names of a step's values, which may vary

    def add(self, losses: Losses, images: int) -> None:
        values = {f"loss/{name}": term for name, term in losses.terms.items()} | losses.diagnostics
        with torch.no_grad():
            stacked, names = torch.stack(list(values.values())), tuple(values)
            if names not in self._sums:
                self._sums[names] = torch.zeros_like(stacked, dtype=torch.float64)
            self._sums[names].add_(stacked, alpha=images)
        self._images += images

    def means(self) -> dict[str, float]:
        """Over the images of all processes. A value that a step lacks counts as 0 there."""
        own = [dict(zip(names, sums.tolist(), strict=True)) for names, sums in self._sums.items()]
        shares = distributed.gather_shares([(self._images, own)])
        totals: Counter[str] = Counter()
        for sums in (sums for _, share in shares for sums in share):
            totals.update(sums)
        images = sum(images for images, _ in shares)
        means = {name: total / images for name, total in totals.items()}
        return {"loss": sum(value for name, value in means.items() if name.startswith("loss/"))} | means
