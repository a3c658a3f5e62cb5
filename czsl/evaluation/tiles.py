"""A model's fused scores for a batch of images, a tile of pairs at a time.

Shapes: B images, P pairs. Tiles are laid out [pairs, B], so that looking up a pair's primitives copies whole rows and
a maximum runs down vectorised columns.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.errors import CzslError
from czsl.models.fusion import Fusion
from czsl.models.scoring import Scoring, Table
from czsl.runtime import Runtime

TABLE_CHUNK = 2**14  # pairs embedded at a time
CPU_TILE_SCORES = 2**20  # enough for a fast matrix product, and still in the processor's cache across the fusions
GPU_TILE_SCORES = 2**25
WORKSPACE_TILES = 8  # a costly score may hold this many tiles' worth of numbers
CPU_KEPT_BYTES = 2**30  # of the pair table; what lies beyond is computed again for each batch
LEAST_KEPT_SHARE = 0.25  # where less of the table fits, the time that it would save is not worth the memory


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
    def __init__(self, scoring: Scoring, pairs: np.ndarray, runtime: Runtime) -> None:
        self.scoring, self.runtime = scoring, runtime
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
            form = pair = primitive = None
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
        score, chunk, table = self.scoring.pair, -1, None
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
            self._kept[chunk], self._kept_bytes = table, self._kept_bytes + size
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
