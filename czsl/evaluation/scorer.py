"""Scoring pairs: from a batch of images to each one's best pairs, a tile of pairs at a time.

`Scorer` is the place to start reading. Tiles are laid out [pairs, B], so that looking up a pair's primitives copies
whole rows and a maximum runs down vectorised columns.

Shapes: B images, A attributes, O objects, P candidate pairs, K kept per image, F fusions, L feasibility thresholds.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.evaluation.metrics import Ranking, Summary
from czsl.models.fusion import Fusion
from czsl.models.scoring import Scoring, Table
from czsl.utils.device import Runtime
from czsl.utils.errors import CzslError

TABLE_CHUNK = 2**14  # pairs embedded at a time
CPU_TILE_SCORES = 2**20  # enough for a fast matrix product, and still in the processor's cache across the fusions
GPU_TILE_SCORES = 2**25
WORKSPACE_TILES = 8  # a costly score may hold this many tiles' worth of numbers
CPU_KEPT_BYTES = 2**30  # of the pair table; what lies beyond is computed again for each batch
LEAST_KEPT_SHARE = 0.25  # where less of the table fits, the time that it would save is not worth the memory

BLOCK_ROWS = 64  # pairs that are ruled out together, by their maximum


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
        """Orders `pairs` [P, 2] by `seen` [A, O], and by `feasibility` [A, O] if there are `thresholds`."""
        is_seen = seen[pairs[:, 0], pairs[:, 1]]
        if feasibility is None or not len(thresholds):
            return cls(pairs[np.argsort(~is_seen, kind="stable")], seen, [None], [int(is_seen.sum()), len(pairs)])
        priority = np.where(is_seen, np.inf, feasibility[pairs[:, 0], pairs[:, 1]].astype(np.float64))
        order = np.argsort(-priority, kind="stable")
        descending = sorted(map(float, thresholds), reverse=True)
        ends = np.searchsorted(-priority[order], -np.array([np.inf, *descending]), side="right")
        return cls(pairs[order], seen, descending, ends.tolist())


def require_numbers(values: np.ndarray, what: str = "scores") -> None:
    """Raises CzslError for NaN or +inf. -inf is allowed: it rules a pair out."""
    if not (values < np.inf).all():
        raise CzslError(
            f"The model's {what} are NaN or infinite. Try precision=fp32, or a checkpoint of another epoch."
        )


class _Sum:
    """A fusion by the rule `sum`, in two passes over a tile where its terms one by one would take six."""

    def __init__(self, fusion: Fusion, attribute_scores: Tensor, object_scores: Tensor) -> None:
        self._primitives = fusion.primitive_weight * torch.cat([attribute_scores, object_scores])
        self._first_rows = torch.arange(2, device=attribute_scores.device) * len(attribute_scores)
        self._pair_factor = fusion.scale * fusion.pair_weight

    def of(self, pairs: Tensor, pair_scores: Tensor | None) -> Tensor:
        total = F.embedding_bag(pairs + self._first_rows, self._primitives, mode="sum")
        return total if pair_scores is None else total.add_(pair_scores, alpha=self._pair_factor)


class Tiles:
    """Calls a model's `Scoring` on a slice of the pairs at a time, so that memory is bounded, and fuses its paths."""

    def __init__(self, scoring: Scoring, pairs: np.ndarray, runtime: Runtime) -> None:
        self.scoring = scoring
        self.runtime = runtime
        self.pairs = torch.from_numpy(pairs).to(runtime.device)
        on_cpu = runtime.device.type == "cpu"
        self._tile_scores = CPU_TILE_SCORES if on_cpu else GPU_TILE_SCORES
        self._room = CPU_KEPT_BYTES if on_cpu else torch.cuda.mem_get_info(runtime.device)[0] // 4
        self._kept: dict[int, Table] = {}
        self._kept_bytes = 0

    def fused(
        self, images: Any, count: int, fusions: Sequence[Fusion], ends: Sequence[int]
    ) -> Iterator[tuple[slice, Iterator[Tensor]]]:
        """Tiles of the pairs up to the last of `ends`, none across one, each with its scores for every fusion.

        `images` is what `scoring.images` made of `count` images. A softmax is over all pairs, beyond the ends too.
        """
        tiles = self._cut(count, ends)
        forms = {fusion.form for fusion in fusions}
        normalisers, held = self._normalisers(images, count, tiles, forms)
        primitives = self._primitives(images, forms)
        sums = {f: _Sum(f, *primitives[f.form]) for f in fusions if primitives and f.rule == "sum"}

        def per_fusion(tile: slice, pair_scores: Tensor | None) -> Iterator[Tensor]:
            form = None
            pair = None
            primitive = None
            for fusion in fusions:
                if fusion in sums:
                    yield sums[fusion].of(self.pairs[tile], pair_scores)
                    continue
                if fusion.form != form:  # fusions that differ only in their weights share both terms
                    form = fusion.form
                    if pair_scores is not None:
                        pair = form.score(pair_scores, normalisers.get(form))
                    if primitives:
                        tables = zip(primitives[form], self.pairs[tile].T, strict=True)
                        primitive = form.combine(*(scores.index_select(0, rows) for scores, rows in tables))
                yield fusion.mix(pair, primitive)

        wanted = [tile for tile in tiles if tile.stop <= ends[-1]]
        for tile, pair_scores in zip(wanted, held or self._pair_scores(images, count, wanted), strict=False):
            yield tile, per_fusion(tile, pair_scores)

    def _cut(self, images: int, ends: Sequence[int]) -> list[slice]:
        shrink = max(self.scoring.cost / WORKSPACE_TILES, 1)
        rows = max(int(self._tile_scores / images / shrink), 1)
        edges = sorted({*range(0, len(self.pairs), TABLE_CHUNK), *ends, len(self.pairs)})
        return [slice(at, min(at + rows, end)) for start, end in pairwise(edges) for at in range(start, end, rows)]

    def _pair_scores(self, images: Any, count: int, tiles: Sequence[slice]) -> Iterator[Tensor | None]:
        score = self.scoring.pair
        chunk = -1
        table = None
        for tile in tiles:
            if score is None:
                yield None
                continue
            if table is None or tile.start // TABLE_CHUNK != chunk:
                chunk = tile.start // TABLE_CHUNK
                table = self._table(chunk)
            rows = slice(tile.start - chunk * TABLE_CHUNK, tile.stop - chunk * TABLE_CHUNK)
            with self.runtime.autocast():
                scores = score(images, table[rows] if isinstance(table, Tensor) else tuple(t[rows] for t in table))
            if scores.shape != (expected := (count, tile.stop - tile.start)):
                raise CzslError(f"Scoring.pair must return [images, pairs], {list(expected)}, not {[*scores.shape]}.")
            yield scores.T.float()

    def _table(self, chunk: int) -> Table:
        if chunk in self._kept:
            return self._kept[chunk]
        pairs = self.pairs[chunk * TABLE_CHUNK : (chunk + 1) * TABLE_CHUNK]
        with self.runtime.autocast():
            table = self.scoring.table(pairs)
        size = table.nbytes if isinstance(table, Tensor) else sum(part.nbytes for part in table)
        if max(self._kept_bytes + size, LEAST_KEPT_SHARE * size * len(self.pairs) / len(pairs)) <= self._room:
            self._kept[chunk] = table
            self._kept_bytes = self._kept_bytes + size
        return table

    def _normalisers(
        self, images: Any, count: int, tiles: Sequence[slice], forms: set[Fusion]
    ) -> tuple[dict[Fusion, Tensor], list[Tensor | None]]:
        """A softmax over pairs needs a first pass. Also returns that pass's scores, where there is room for them."""
        # Running totals: a small tensor kept from each tile would stop the allocator from reusing the tile's memory.
        nothing = torch.full((count,), -torch.inf, device=self.runtime.device)
        totals = {form: nothing for form in forms if form.rule == "probability"}
        held: list[Tensor | None] = []
        if not totals or self.scoring.pair is None:
            return {}, held
        for scores in self._pair_scores(images, count, tiles):
            assert scores is not None
            totals = {form: total.logaddexp(form.log_total(scores)) for form, total in totals.items()}
            if 4 * count * len(self.pairs) <= self._room // 2:
                held.append(scores)
        return totals, held

    def _primitives(self, images: Any, forms: set[Fusion]) -> dict[Fusion, list[Tensor]]:
        if self.scoring.primitives is None:
            return {}
        with self.runtime.autocast():
            both = [scores.T.float().contiguous() for scores in self.scoring.primitives(images)]
        return {
            form: [form.score(s, form.log_total(s) if form.rule == "probability" else None) for s in both]
            for form in forms
        }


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
        """Concatenates batches."""
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    def rankings(self, fusion: int = 0, threshold: int = 0) -> tuple[Ranking, Ranking]:
        """The seen and the unseen ranking, for the fusion and the threshold with these indices."""
        seen, unseen = (Ranking(self.scores[:, fusion, at], self.pairs[:, fusion, at]) for at in (0, 1 + threshold))
        return seen, unseen


class Scorer:
    """Scores images against `candidates`, under one or more `fusions`: call `images` on a batch, and then `best`."""

    def __init__(self, scoring: Scoring, candidates: Candidates, fusions: Sequence[Fusion], runtime: Runtime) -> None:
        self.scoring = scoring
        self.candidates = candidates
        self.fusions = fusions
        self.runtime = runtime
        pairs = candidates.pairs
        shape = candidates.seen.shape
        self.ids = np.append(pairs[:, 0] * shape[1] + pairs[:, 1], -1)  # row -1 marks an empty place
        self.row_of = np.full(shape, -1)
        self.row_of[pairs[:, 0], pairs[:, 1]] = np.arange(len(pairs))
        self._tiles = Tiles(scoring, pairs, runtime)

    @torch.no_grad()
    def images(self, tokens: Tensor) -> Images:
        """Tokens [B, T, D] -> the image side of the model's scoring."""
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
        total = torch.full((images.size,), -torch.inf, device=self.runtime.device)
        true = total
        for tile, scores in self.tiles(images, filtered=False):
            total = total.logaddexp(scores.logsumexp(dim=0))
            true = _read(scores, rows - tile.start, true)
        return (total - true).cpu().numpy()

    @torch.no_grad()
    def best(self, images: Images, topk: int, true_pairs: np.ndarray | None = None) -> Best:
        """Each image's `topk + 1` best seen and unseen pairs, and the scores of its `true_pairs` [B, 2]."""
        device = self.runtime.device
        ends = self.candidates.ends
        true_rows = np.full(images.size, -1) if true_pairs is None else self.row_of[true_pairs[:, 0], true_pairs[:, 1]]
        true_rows_on_device = torch.from_numpy(true_rows).to(device)
        shape = (images.size, len(self.fusions), len(ends), topk + 1)
        scores = torch.full(shape, -torch.inf, device=device)
        rows = torch.full(shape, -1, device=device)
        true_scores = torch.full(shape[:2], -torch.inf, device=device)

        reached = 1  # a lower threshold keeps all that the one before it kept, so each starts from that one's best
        for tile, per_fusion in self._tiles.fused(*images, self.fusions, ends):
            group = bisect_right(ends, tile.start)
            if group > reached:
                _copy_best(scores, rows, reached, group)
                reached = group
            has_true_pairs = ((true_rows >= tile.start) & (true_rows < tile.stop)).any()
            for index, fused in enumerate(per_fusion):
                _keep_best(scores[:, index, group], rows[:, index, group], fused, tile.start)
                if has_true_pairs:  # read from the tile, as a score computed apart could miss a tie by a bit
                    true_scores[:, index] = _read(fused, true_rows_on_device - tile.start, true_scores[:, index])
        _copy_best(scores, rows, reached, len(ends) - 1)
        return Best(scores.cpu().numpy(), self.ids[rows.cpu().numpy()], true_scores.cpu().numpy())

    def summary(self, best: Best, true_pairs: np.ndarray, fusion: int = 0, threshold: int = 0) -> Summary:
        """The input of the metrics, for the fusion and the threshold with these indices. `true_pairs` is [B, 2]."""
        attributes, objects = true_pairs.T
        filtered = self.row_of[attributes, objects] >= self.candidates.ends[1 + threshold]
        true_scores = np.where(filtered, -np.inf, best.true_scores[:, fusion])
        seen = self.candidates.seen
        ids = attributes * seen.shape[1] + objects
        return Summary(*best.rankings(fusion, threshold), true_scores, ids, seen[attributes, objects], seen.shape[1])


def _copy_best(scores: Tensor, rows: Tensor, source: int, last: int) -> None:
    for kept in scores, rows:
        kept[:, :, source + 1 : last + 1] = kept[:, :, source, None].clone()


def _read(tile: Tensor, rows: Tensor, otherwise: Tensor) -> Tensor:
    """[B]: each image's score at its row of a tile [pairs, B], where that lies inside it."""
    inside = rows.clamp(0, len(tile) - 1)
    return torch.where(inside == rows, tile.gather(0, inside[None])[0], otherwise)


def _keep_best(scores: Tensor, rows: Tensor, tile: Tensor, start: int) -> None:
    """Updates the running best `scores` and their `rows`, both [B, K], with a tile of scores [pairs, B]."""
    images: Tensor | slice = slice(None)
    kept = scores.shape[1]
    blocks = len(tile) // BLOCK_ROWS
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
