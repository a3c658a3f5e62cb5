"""Streaming scores from embeddings, against the dense matrix."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from czsl.evaluation.calibration import best_setting
from czsl.evaluation.metrics import compute_metrics
from czsl.evaluation.scorer import WORKSPACE_TILES, Best, Candidates, Images, Scorer
from czsl.labels.base import Paths
from czsl.labels.feasibility import Feasibility
from czsl.models.fusion import Fusion
from czsl.models.scoring import Scoring, cosine_scoring
from czsl.utils.device import Runtime
from czsl.utils.errors import CzslError
from tests.evaluation.test_protocol import assert_agree
from tests.plain.protocol import dense_metrics

SHAPE, IMAGES, CPU = (7, 9), 150, Runtime(torch.device("cpu"))
FUSIONS = [
    Fusion("sum", 10.0, 0.8, 0.2),
    Fusion("product", 1.0, 1.0, 0.5),
    Fusion("product", 1.0, 1.0, 0.0),
    Fusion("probability", 3.0, 1.0, 0.7),
    Fusion("probability", 3.0, 0.0, 1.0),
]


class World:
    def __init__(self, thresholds):
        rng = np.random.default_rng(0)
        torch.manual_seed(0)
        self.seen, self.feasibility = rng.random(SHAPE) < 0.4, rng.random(SHAPE)
        self.pairs, self.labels = np.argwhere(np.ones(SHAPE)), rng.integers(63, size=IMAGES)
        self.true = self.pairs[self.labels]
        self.tables = Paths(*(F.normalize(torch.randn(count, 12)) for count in (63, *SHAPE)))
        targets = (table[rows] for table, rows in zip(self.tables, (self.labels, *self.true.T), strict=True))
        self.embeddings = Paths(*(F.normalize(target + 0.5 * torch.randn_like(target)) for target in targets))
        self.candidates = Candidates.of(self.pairs, self.seen, self.feasibility, thresholds)

    def scorer(self, fusions=FUSIONS):
        cosines = cosine_scoring(None, lambda pairs: self.tables.pair.view(*SHAPE, -1)[tuple(pairs.T)], self.tables)
        return Scorer(cosines, self.candidates, fusions, CPU)

    def scored(self, topk):
        scorer = self.scorer()
        return scorer, scorer.best(Images(self.embeddings, IMAGES), topk, self.true)

    def dense(self, fusion, threshold, topk=1):
        terms = [fusion.scale * (e @ table.T).double() for e, table in zip(self.embeddings, self.tables, strict=True)]
        pair, attribute, obj = (term.softmax(dim=1) if fusion.rule == "probability" else term for term in terms)
        attribute, obj = attribute[:, self.pairs[:, 0]], obj[:, self.pairs[:, 1]]
        primitives = attribute + obj if fusion.rule == "sum" else attribute * obj
        scores = (fusion.pair_weight * pair + fusion.primitive_weight * primitives).numpy()
        kept = None if threshold is None else (self.seen | (self.feasibility >= threshold)).ravel()
        return dense_metrics(scores, self.pairs, self.seen.ravel(), self.labels, kept, topk)


@pytest.mark.parametrize(("tile_rows", "room"), [(5, 0), (5, 1500), (1000, 2**30)])
@pytest.mark.parametrize("topk", [1, 3])
@pytest.mark.parametrize("thresholds", [(), (0.0, 0.3, 0.3001, 0.6, 1.1)])
def test_every_fusion_and_threshold_of_one_pass_equals_its_dense_form(monkeypatch, thresholds, topk, tile_rows, room):
    for name, value in {"CPU_TILE_SCORES": tile_rows * IMAGES, "TABLE_CHUNK": 17, "CPU_KEPT_BYTES": room}.items():
        monkeypatch.setattr(f"czsl.evaluation.scorer.{name}", value)
    monkeypatch.setattr("czsl.evaluation.scorer.BLOCK_ROWS", 2)
    world = World(thresholds)
    scorer, best = world.scored(topk)
    for fusion_index, fusion in enumerate(FUSIONS):
        for threshold_index, threshold in enumerate(world.candidates.thresholds):
            summary = scorer.summary(best, world.true, fusion_index, threshold_index)
            assert_agree(compute_metrics(summary, intervals=False), world.dense(fusion, threshold, topk))


@pytest.mark.parametrize("seed", range(8))
def test_ruling_out_blocks_keeps_the_best_scores_and_any_nan(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr("czsl.evaluation.scorer.BLOCK_ROWS", int(rng.integers(2, 5)))
    monkeypatch.setattr("czsl.evaluation.scorer.CPU_TILE_SCORES", 20 * int(rng.integers(14, 40)))
    dense = torch.from_numpy(rng.integers(30, size=(20, 63))).float()  # with many ties
    dense[0], dense[1, rng.integers(63)] = -torch.inf, torch.nan
    candidates = Candidates(np.argwhere(np.ones(SHAPE)), np.zeros(SHAPE, dtype=bool), [None], [0, 63])
    looked_up = Scoring(None, lambda _, pairs: dense[:, pairs[:, 0] * SHAPE[1] + pairs[:, 1]])
    _, best = Scorer(looked_up, candidates, [Fusion()], CPU).best(Images(None, 20), topk=2).rankings()
    np.testing.assert_array_equal(best.scores, dense.topk(3).values)
    np.testing.assert_array_equal(np.take_along_axis(dense.numpy(), best.pairs, axis=1)[1:], best.scores[1:])
    assert {len(set(pairs)) for pairs in best.pairs[1:]} == {3}


def test_the_chosen_setting_is_the_best_of_all():
    world = World((0.0, 0.05, 0.1, 0.5))
    fusion, threshold = best_setting(*world.scored(1), world.true)
    aucs = [[world.dense(f, t)["auc"] for t in world.candidates.thresholds] for f in FUSIONS]
    assert aucs[fusion][threshold] == np.max(aucs)


def test_without_unseen_images_the_mildest_filter_is_chosen():
    world = World((0.0, 0.5, 1.1))
    scorer, best = world.scored(1)
    rows = world.seen[tuple(world.true.T)]
    _, threshold = best_setting(scorer, Best(*(part[rows] for part in best)), world.true[rows])
    assert world.candidates.thresholds[threshold] == 0


def test_thresholds_span_the_unseen_pairs_unless_one_is_fixed():
    scores, seen = np.array([[0.0, 0.2], [0.69, 0.0]]), np.eye(2, dtype=bool)
    assert Feasibility(scores).thresholds(seen) == pytest.approx([0.2 + step / 100 for step in range(50)])
    assert Feasibility(scores, 0.4).thresholds(seen) == [0.4]


def test_the_validation_loss_is_the_cross_entropy_over_all_candidates(monkeypatch):
    monkeypatch.setattr("czsl.evaluation.scorer.CPU_TILE_SCORES", 5 * IMAGES)
    world = World((0.5,))
    losses = world.scorer([Fusion(scale=10.0)]).cross_entropies(Images(world.embeddings, IMAGES), world.true)
    logits = 10 * world.embeddings.pair @ world.tables.pair.T
    expected = F.cross_entropy(logits, torch.from_numpy(world.labels), reduction="none")
    np.testing.assert_allclose(losses, expected, atol=1e-5)


@pytest.mark.parametrize(("kept", "computed"), [(6, 9 + 3 + 3), (2, 9 + 9 + 9)])  # 2 of 9 are not worth keeping
def test_the_table_is_kept_as_far_as_there_is_room_and_costly_scores_get_small_tiles(monkeypatch, kept, computed):
    for name, value in {"CPU_TILE_SCORES": 20, "TABLE_CHUNK": 7, "CPU_KEPT_BYTES": kept * 7 * 16}.items():
        monkeypatch.setattr(f"czsl.evaluation.scorer.{name}", value)
    embedded, sizes = [], []

    def table(pairs):
        embedded.append(len(pairs))
        return pairs

    def pair(images, tile):
        sizes.append(len(tile))
        return torch.zeros(2, len(tile))

    scorer = Scorer(Scoring(None, pair, table, cost=2 * WORKSPACE_TILES), World(()).candidates, [Fusion()], CPU)
    for _ in range(3):
        scorer.best(Images(None, 2), topk=1)
    assert (len(embedded), max(sizes)) == (computed, 5)


def test_scores_of_the_wrong_shape_are_refused():
    scorer = Scorer(Scoring(None, lambda _, tile: torch.zeros(len(tile), 2)), World(()).candidates, [Fusion()], CPU)
    with pytest.raises(CzslError, match=r"must return \[images, pairs\]"):
        scorer.best(Images(None, 2), topk=1)
