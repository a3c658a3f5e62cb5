"""Streaming scores from embeddings, against the dense matrix."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from czsl.evaluation import scoring
from czsl.evaluation.evaluator import Feasibility, best_setting
from czsl.evaluation.metrics import compute_metrics
from czsl.evaluation.scoring import Candidates, Scorer
from czsl.labels.base import Paths
from czsl.models.fusion import Fusion
from tests.evaluation.test_protocol import assert_agree
from tests.plain.protocol import dense_metrics

SHAPE, IMAGES = (7, 9), 150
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

    def scored(self, topk):
        order = np.ravel_multi_index(tuple(self.candidates.pairs.T), SHAPE)
        scorer = Scorer(self.tables._replace(pair=self.tables.pair[order]), self.candidates, FUSIONS, topk)
        return scorer, scorer.best(self.embeddings, self.true)

    def dense(self, fusion, threshold, topk=1):
        terms = [fusion.scale * (e @ table.T).double() for e, table in zip(self.embeddings, self.tables, strict=True)]
        pair, attribute, obj = (term.softmax(dim=1) if fusion.rule == "probability" else term for term in terms)
        attribute, obj = attribute[:, self.pairs[:, 0]], obj[:, self.pairs[:, 1]]
        primitives = attribute + obj if fusion.rule == "sum" else attribute * obj
        scores = (fusion.pair_weight * pair + fusion.primitive_weight * primitives).numpy()
        kept = None if threshold is None else (self.seen | (self.feasibility >= threshold)).ravel()
        return dense_metrics(scores, self.pairs, self.seen.ravel(), self.labels, kept, topk)


@pytest.mark.parametrize("tile_rows", [5, 1000])
@pytest.mark.parametrize("topk", [1, 3])
@pytest.mark.parametrize("thresholds", [(), (0.0, 0.3, 0.31, 0.6)])
def test_every_fusion_and_threshold_of_one_pass_equals_its_dense_form(monkeypatch, thresholds, topk, tile_rows):
    monkeypatch.setattr(scoring, "CPU_TILE_SCORES", tile_rows * IMAGES)
    world = World(thresholds)
    scorer, best = world.scored(topk)
    for fusion_index, fusion in enumerate(FUSIONS):
        for threshold_index, threshold in enumerate(world.candidates.thresholds):
            summary = scorer.summary(best, world.true, fusion_index, threshold_index)
            assert_agree(compute_metrics(summary, intervals=False), world.dense(fusion, threshold, topk))


def test_the_chosen_setting_is_the_best_of_all():
    world = World((0.0, 0.05, 0.1, 0.5))
    fusion, threshold = best_setting(*world.scored(1), world.true)
    aucs = [[world.dense(f, t)["auc"] for t in world.candidates.thresholds] for f in FUSIONS]
    assert aucs[fusion][threshold] == np.max(aucs)


def test_thresholds_span_the_unseen_pairs_unless_one_is_fixed():
    scores, seen = np.array([[0.0, 0.2], [0.69, 0.0]]), np.eye(2, dtype=bool)
    assert Feasibility(scores).thresholds(seen) == pytest.approx([0.2 + step / 100 for step in range(50)])
    assert Feasibility(scores, 0.4).thresholds(seen) == [0.4]
