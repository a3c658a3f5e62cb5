"""From a batch of images to each one's best pairs, without ever holding the [N, P] scores.

Shapes: B images, P candidate pairs, K kept per image, F fusions, L feasibility thresholds.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from czsl.evaluation.candidates import Candidates
from czsl.evaluation.summary import Ranking, Summary
from czsl.evaluation.tiles import Tiles
from czsl.models.fusion import Fusion
from czsl.models.scoring import Scoring
from czsl.runtime import Runtime

BLOCK_ROWS = 64  # pairs that are ruled out together, by their maximum


class Images(NamedTuple):
    """A batch, as a model's `Scoring.images` left it."""

    state: Any
    size: int


class Best(NamedTuple):
    """For every fusion: the best seen pairs, then the best unseen pairs under each threshold."""

    scores: np.ndarray  # [B, F, 1 + L, K]
    pairs: np.ndarray  # [B, F, 1 + L, K], as ids
    true_scores: np.ndarray  # [B, F], before any filter

    @classmethod
    def joined(cls, batches: Sequence["Best"]) -> "Best":
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    def rankings(self, fusion: int = 0, threshold: int = 0) -> tuple[Ranking, Ranking]:
        seen, unseen = (Ranking(self.scores[:, fusion, at], self.pairs[:, fusion, at]) for at in (0, 1 + threshold))
        return seen, unseen


class Scorer:
    def __init__(self, scoring: Scoring, candidates: Candidates, fusions: Sequence[Fusion], runtime: Runtime) -> None:
        self.scoring, self.candidates, self.fusions, self.runtime = scoring, candidates, fusions, runtime
        pairs, shape = candidates.pairs, candidates.seen.shape
        self.ids = np.append(pairs[:, 0] * shape[1] + pairs[:, 1], -1)  # row -1 marks an empty place
        self.row_of = np.full(shape, -1)
        self.row_of[pairs[:, 0], pairs[:, 1]] = np.arange(len(pairs))
        self._tiles = Tiles(scoring, pairs, runtime)

    @torch.no_grad()
    def images(self, tokens: Tensor) -> Images:
        with self.runtime.autocast():
            return Images(self.scoring.images(tokens), len(tokens))

    @torch.no_grad()
    def tiles(self, images: Images, filtered: bool = True) -> Iterator[tuple[slice, Tensor]]:
        """The first fusion's scores [pairs, B], for one run of `candidates.pairs` after another."""
        ends = [*self.candidates.ends, *([] if filtered else [len(self.candidates.pairs)])]
        for tile, fused in self._tiles.fused(*images, self.fusions[:1], ends):
            yield tile, next(fused)

    def dense(self, images: Images) -> Tensor:
        """[B, P]: the first fusion's scores, of the pairs that a filter removes too."""
        return torch.cat([scores for _, scores in self.tiles(images, filtered=False)]).T

    def cross_entropies(self, images: Images, true_pairs: np.ndarray) -> np.ndarray:
        """[B], with the first fusion's scores of all candidates as logits."""
        rows = torch.from_numpy(self.row_of[true_pairs[:, 0], true_pairs[:, 1]]).to(self.runtime.device)
        total = true = torch.full((images.size,), -torch.inf, device=self.runtime.device)
        for tile, scores in self.tiles(images, filtered=False):
            total, true = total.logaddexp(scores.logsumexp(dim=0)), _read(scores, rows - tile.start, true)
        return (total - true).cpu().numpy()

    @torch.no_grad()
    def best(self, images: Images, topk: int, true_pairs: np.ndarray | None = None) -> Best:
        """`true_pairs` is [B, 2]."""
        device, ends = self.runtime.device, self.candidates.ends
        true_rows = np.full(images.size, -1) if true_pairs is None else self.row_of[true_pairs[:, 0], true_pairs[:, 1]]
        true_rows_on_device = torch.from_numpy(true_rows).to(device)
        shape = (images.size, len(self.fusions), len(ends), topk + 1)
        scores, rows = torch.full(shape, -torch.inf, device=device), torch.full(shape, -1, device=device)
        true_scores = torch.full(shape[:2], -torch.inf, device=device)

        reached = 1  # a lower threshold keeps all that the one before it kept, so each starts from that one's best
        for tile, per_fusion in self._tiles.fused(*images, self.fusions, ends):
            group = bisect_right(ends, tile.start)
            if group > reached:
                _carry_on(scores, rows, reached, group)
                reached = group
            has_true_pairs = ((true_rows >= tile.start) & (true_rows < tile.stop)).any()
            for index, fused in enumerate(per_fusion):
                _keep_best(scores[:, index, group], rows[:, index, group], fused, tile.start)
                if has_true_pairs:  # read from the tile, as a score computed apart could miss a tie by a bit
                    true_scores[:, index] = _read(fused, true_rows_on_device - tile.start, true_scores[:, index])
        _carry_on(scores, rows, reached, len(ends) - 1)
        return Best(scores.cpu().numpy(), self.ids[rows.cpu().numpy()], true_scores.cpu().numpy())

    def summary(self, best: Best, true_pairs: np.ndarray, fusion: int = 0, threshold: int = 0) -> Summary:
        attributes, objects = true_pairs.T
        filtered = self.row_of[attributes, objects] >= self.candidates.ends[1 + threshold]
        true_scores = np.where(filtered, -np.inf, best.true_scores[:, fusion])
        seen = self.candidates.seen
        ids = attributes * seen.shape[1] + objects
        return Summary(*best.rankings(fusion, threshold), true_scores, ids, seen[attributes, objects], seen.shape[1])


def _carry_on(scores: Tensor, rows: Tensor, source: int, last: int) -> None:
    for kept in scores, rows:
        kept[:, :, source + 1 : last + 1] = kept[:, :, source, None].clone()


def _read(tile: Tensor, rows: Tensor, otherwise: Tensor) -> Tensor:
    """[B]: each image's score at its row of a tile [pairs, B], where that lies inside it."""
    inside = rows.clamp(0, len(tile) - 1)
    return torch.where(inside == rows, tile.gather(0, inside[None])[0], otherwise)


def _keep_best(scores: Tensor, rows: Tensor, tile: Tensor, start: int) -> None:
    """Updates the running best `scores` and their `rows`, both [B, K], with a tile of scores [pairs, B]."""
    images: Tensor | slice = slice(None)
    kept, blocks = scores.shape[1], len(tile) // BLOCK_ROWS
    if tile.is_cpu and blocks > kept:  # on a GPU, the choice of images would cost a sync
        # Maxima are far cheaper than a top-k. After the first tiles they rule out most images, and an image's K best
        # pairs lie in its K best blocks or after the last block. Negated so that NaN passes.
        whole, rest = tile.split([blocks * BLOCK_ROWS, len(tile) % BLOCK_ROWS])
        maxima = whole.unflatten(0, (blocks, BLOCK_ROWS)).amax(dim=1)
        images = (~(torch.cat([maxima, rest]).amax(dim=0) <= scores[:, -1])).nonzero()[:, 0]
        if not len(images):
            return
        best_blocks = maxima.T[images].topk(kept, dim=1).indices.sort(dim=1).values
        in_blocks = (best_blocks[:, :, None] * BLOCK_ROWS + torch.arange(BLOCK_ROWS)).flatten(1)
        tile_rows = torch.cat([in_blocks, torch.arange(len(whole), len(tile)).expand(len(images), -1)], dim=1)
        tile_scores = tile[tile_rows, images[:, None]]
    else:
        tile_scores, tile_rows = tile.T.topk(min(kept, len(tile)), dim=1)
    scores[images], places = torch.cat([scores[images], tile_scores], dim=1).topk(kept, dim=1)
    rows[images] = torch.cat([rows[images], tile_rows + start], dim=1).gather(1, places)
