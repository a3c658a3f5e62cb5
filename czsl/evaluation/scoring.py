"""From image embeddings to each image's best pairs, without ever holding the [N, P] scores.

Shapes: B images, P candidate pairs, K kept per image, F fusions, L feasibility thresholds. Scores are laid out
[pairs, B], so that looking up a pair's primitives copies whole rows and a maximum runs down vectorised columns.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from czsl.evaluation.summary import Ranking, Summary
from czsl.labels.base import Paths
from czsl.models.fusion import Fusion

CPU_TILE_SCORES = 2**19  # stays in the processor's cache across the fusions
GPU_TILE_SCORES = 2**25


@dataclass(frozen=True, eq=False)
class Candidates:
    """The pairs of a world: seen first, then unseen from most to least feasible, so each threshold keeps a prefix."""

    pairs: np.ndarray  # [P, 2]
    seen: np.ndarray  # bool [A, O]
    thresholds: Sequence[float | None]  # highest first; None is no filter
    ends: Sequence[int]  # the number of seen pairs, then the prefix that each threshold keeps

    @classmethod
    def of(
        cls,
        pairs: np.ndarray,
        seen: np.ndarray,
        feasibility: np.ndarray | None = None,
        thresholds: Sequence[float] = (),
    ) -> "Candidates":
        is_seen = seen[pairs[:, 0], pairs[:, 1]]
        if feasibility is None or not len(thresholds):
            return cls(pairs[np.argsort(~is_seen, kind="stable")], seen, [None], [int(is_seen.sum()), len(pairs)])
        priority = np.where(is_seen, np.inf, feasibility[pairs[:, 0], pairs[:, 1]].astype(np.float64))
        order = np.argsort(-priority, kind="stable")
        descending = sorted(map(float, thresholds), reverse=True)
        ends = np.searchsorted(-priority[order], -np.array([np.inf, *descending]), side="right")
        return cls(pairs[order], seen, descending, ends.tolist())


class Best(NamedTuple):
    """For every fusion: the best seen pairs, then the best unseen pairs under each threshold."""

    scores: np.ndarray  # [B, F, 1 + L, K]
    pairs: np.ndarray  # [B, F, 1 + L, K], as ids
    true_scores: np.ndarray  # [B, F], before any filter

    def rankings(self, fusion: int = 0, threshold: int = 0) -> tuple[Ranking, Ranking]:
        seen, unseen = (Ranking(self.scores[:, fusion, at], self.pairs[:, fusion, at]) for at in (0, 1 + threshold))
        return seen, unseen


class Scorer:
    def __init__(self, tables: Paths, candidates: Candidates, fusions: Sequence[Fusion], topk: int) -> None:
        """`tables` are unit vectors, the pair table in the order of `candidates.pairs`."""
        self.tables, self.candidates, self.fusions, self.kept = tables, candidates, fusions, topk + 1
        self.device = next(table.device for table in tables if table is not None)
        self.attributes, self.objects = torch.from_numpy(candidates.pairs.T.copy()).to(self.device)
        pairs, shape = candidates.pairs, candidates.seen.shape
        self.ids = np.append(pairs[:, 0] * shape[1] + pairs[:, 1], -1)  # row -1 marks an empty place
        self.row_of = np.full(shape, -1)
        self.row_of[pairs[:, 0], pairs[:, 1]] = np.arange(len(pairs))
        self._buffer = torch.empty(0, device=self.device)

    @torch.no_grad()
    def best(self, embeddings: Paths, true_pairs: np.ndarray | None = None) -> Best:
        """`embeddings` are unit vectors of B images; `true_pairs` is [B, 2]."""
        images = next(len(embedding) for embedding in embeddings if embedding is not None)
        true_rows = np.full(images, -1) if true_pairs is None else self.row_of[true_pairs[:, 0], true_pairs[:, 1]]
        true_rows_on_device = torch.from_numpy(true_rows).to(self.device)
        shape = (images, len(self.fusions), len(self.candidates.ends), self.kept)
        scores = torch.full(shape, -torch.inf, device=self.device)
        rows = torch.full(shape, -1, device=self.device)
        true_scores = torch.full(shape[:2], -torch.inf, device=self.device)
        fuser = _Fuser(self._cosines(embeddings), self.fusions, self._tile_rows(images))

        for group, end in enumerate(self.candidates.ends):
            if group > 1:  # a lower threshold keeps all that the one before it kept
                scores[:, :, group], rows[:, :, group] = scores[:, :, group - 1], rows[:, :, group - 1]
            for start in range(self.candidates.ends[group - 1] if group else 0, end, fuser.tile_rows):
                tile = slice(start, min(start + fuser.tile_rows, end))
                has_true_pairs = ((true_rows >= tile.start) & (true_rows < tile.stop)).any()
                offsets = true_rows_on_device - start
                for index, fused in enumerate(fuser.scores(tile, self.attributes[tile], self.objects[tile])):
                    _keep_best(scores[:, index, group], rows[:, index, group], fused, start)
                    if has_true_pairs:  # read from the tile, as a score computed apart could miss a tie by a bit
                        inside = offsets.clamp(0, len(fused) - 1)
                        found = fused.gather(0, inside[None])[0]
                        true_scores[:, index] = torch.where(inside == offsets, found, true_scores[:, index])
        return Best(scores.cpu().numpy(), self.ids[rows.cpu().numpy()], true_scores.cpu().numpy())

    def summary(self, best: Best, true_pairs: np.ndarray, fusion: int = 0, threshold: int = 0) -> Summary:
        attributes, objects = true_pairs.T
        filtered = self.row_of[attributes, objects] >= self.candidates.ends[1 + threshold]
        true_scores = np.where(filtered, -np.inf, best.true_scores[:, fusion])
        seen = self.candidates.seen
        ids = attributes * seen.shape[1] + objects
        return Summary(*best.rankings(fusion, threshold), true_scores, ids, seen[attributes, objects], seen.shape[1])

    def _tile_rows(self, images: int) -> int:
        return max((CPU_TILE_SCORES if self.device.type == "cpu" else GPU_TILE_SCORES) // images, 1)

    def _cosines(self, embeddings: Paths) -> Paths:
        pair = attribute = obj = None
        if embeddings.pair is not None:
            size = len(self.candidates.pairs) * len(embeddings.pair)
            if len(self._buffer) < size:  # reused, since fresh memory of this size costs as much as the fusion
                self._buffer = torch.empty(size, device=self.device)
            out = self._buffer[:size].view(-1, len(embeddings.pair))
            pair = torch.mm(self.tables.get("pair"), embeddings.pair.T, out=out)
        if embeddings.attribute is not None:
            attribute = self.tables.get("attribute") @ embeddings.attribute.T
            obj = self.tables.get("object") @ embeddings.get("object").T
        return Paths(pair, attribute, obj)


class _Fuser:
    """Fuses one batch's cosines tile by tile. Fusions that differ only in their weights share both terms."""

    def __init__(self, cosines: Paths, fusions: Sequence[Fusion], tile_rows: int) -> None:
        self.pair, self.fusions, self.tile_rows = cosines.pair, fusions, tile_rows
        self.normalisers: dict[Fusion, Tensor | None] = {}
        self.primitives: dict[Fusion, tuple[Tensor, Tensor]] = {}
        for form in {fusion.form for fusion in fusions}:
            if cosines.pair is not None:
                self.normalisers[form] = form.normaliser(cosines.pair.split(tile_rows))
            if cosines.attribute is not None:
                attribute, obj = (form.score(c, form.normaliser([c])) for c in map(cosines.get, Paths._fields[1:]))
                self.primitives[form] = attribute, obj

    def scores(self, tile: slice, attributes: Tensor, objects: Tensor) -> Iterator[Tensor]:
        form = pair = primitive = None
        for fusion in self.fusions:
            if fusion.form != form:
                form = fusion.form
                if self.pair is not None:
                    pair = form.score(self.pair[tile], self.normalisers[form])
                if self.primitives:
                    attribute, obj = self.primitives[form]
                    primitive = form.combine(attribute.index_select(0, attributes), obj.index_select(0, objects))
            yield fusion.mix(pair, primitive)


def _keep_best(scores: Tensor, rows: Tensor, tile: Tensor, start: int) -> None:
    """Updates the running best `scores` and their `rows`, both [B, K], with a tile of scores [pairs, B]."""
    images: Tensor | slice = slice(None)
    if tile.is_cpu:
        # A maximum is far cheaper than a top-k, and after the first tiles it rules out most images. On a GPU the
        # test would cost a sync. Negated so that NaN passes.
        images = (~(tile.amax(dim=0) <= scores[:, -1])).nonzero()[:, 0]
        if not len(images):
            return
    kept = scores.shape[1]
    tile_scores, tile_rows = tile.T[images].topk(min(kept, len(tile)), dim=1)
    scores[images], places = torch.cat([scores[images], tile_scores], dim=1).topk(kept, dim=1)
    rows[images] = torch.cat([rows[images], tile_rows + start], dim=1).gather(1, places)
