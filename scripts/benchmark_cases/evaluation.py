"""The evaluator: from scores, and from embeddings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from czsl import evaluate_scores
from czsl.evaluation.calibration import best_setting
from czsl.evaluation.metrics import compute_metrics
from czsl.evaluation.scorer import TABLE_CHUNK, Best, Candidates, Images, Scorer
from czsl.labels.base import Paths
from czsl.labels.feasibility import Feasibility
from czsl.models.fusion import Fusion
from czsl.models.scoring import cosine_scoring
from czsl.utils.device import Runtime
from tests.plain.protocol import dense_metrics

from .measuring import Case, Setup
from .workloads import CGQA, MIT_STATES, labelled, vocabulary_of

WIDTH, BATCH = 768, 256
CHECKED_IMAGES = 256  # the dense form of all open-world C-GQA needs tens of gigabytes


def _same_metrics(metrics: dict[str, Any], plain: dict[str, float]) -> None:
    if any(abs(metrics[name] - value) > 0.01 for name, value in plain.items()) or plain["auc"] == 0:
        raise AssertionError(f"The metrics differ: { ({name: metrics[name] for name in plain}) } and {plain}")


def evaluator(setup: Setup) -> Case:
    vocabulary = vocabulary_of(*MIT_STATES)
    pairs, seen = vocabulary.candidates("open"), vocabulary.seen.ravel()
    labels = np.ravel_multi_index(tuple(labelled(vocabulary, "test", 3250).T), vocabulary.shape)
    scores = np.random.default_rng(0).standard_normal((len(labels), len(pairs)), dtype=np.float32)
    scores[np.arange(len(labels)), labels] += 3.5
    return Case(
        lambda: evaluate_scores(scores, pairs, seen, labels, intervals=False),
        lambda: dense_metrics(scores, pairs, seen, labels),
        _same_metrics,
    )


class _OpenWorld:
    """Random label tables, and image embeddings that lean towards their labels, fused as RAPR does."""

    fusion = Fusion("sum", scale=100.0, pair_weight=0.8, primitive_weight=0.2)

    def __init__(self, sizes: tuple[int, int, int, int], images: int, device: torch.device) -> None:
        self.vocabulary = vocabulary = vocabulary_of(*sizes)
        self.true_pairs = labelled(vocabulary, "test", images)
        self.feasibility = Feasibility(np.random.default_rng(0).random(vocabulary.shape))
        # Ordered by feasibility with or without a filter, so that one pair table serves both.
        self.pairs = self.candidates([-1.0]).pairs
        tables = [F.normalize(torch.randn(n, WIDTH, device=device)) for n in (len(self.pairs), *vocabulary.shape)]
        self.labels = np.argsort(np.ravel_multi_index(tuple(self.pairs.T), vocabulary.shape))[
            np.ravel_multi_index(tuple(self.true_pairs.T), vocabulary.shape)
        ]
        true = (table[rows] for table, rows in zip(tables, (self.labels, *self.true_pairs.T), strict=True))
        self.tables = Paths(*tables)
        self.embeddings = [F.normalize(vectors + 0.3 * torch.randn_like(vectors)) for vectors in true]

    def candidates(self, thresholds: Sequence[float]) -> Candidates:
        vocabulary = self.vocabulary
        return Candidates.of(vocabulary.candidates("open"), vocabulary.seen, self.feasibility.scores, thresholds)

    def metrics(self, images: int, thresholds: Sequence[float] = (-1.0,)) -> dict[str, Any]:
        """What `Evaluator` does once it has the embeddings."""
        table, chunks = self.tables.get("pair"), iter(self.tables.get("pair").split(TABLE_CHUNK))
        scoring = cosine_scoring(Paths, lambda pairs: next(chunks), self.tables)  # each is asked for once, in order
        scorer = Scorer(scoring, self.candidates(thresholds), [self.fusion], Runtime(table.device))
        parts = []
        for start in range(0, images, BATCH):
            rows = slice(start, min(start + BATCH, images))
            batch = Images(Paths(*(embeddings[rows] for embeddings in self.embeddings)), rows.stop - start)
            parts.append(scorer.best(batch, 1, self.true_pairs[rows]))
        best, true_pairs = Best.joined(parts), self.true_pairs[:images]
        setting = best_setting(scorer, best, true_pairs)
        metrics = compute_metrics(scorer.summary(best, true_pairs, *setting), intervals=False)
        return metrics | {"threshold": scorer.candidates.thresholds[setting[1]]}

    def dense_metrics(self, images: int) -> dict[str, float]:
        tables = map(self.tables.get, Paths._fields)
        pair, attribute, obj = ((e[:images] @ t.T).cpu().numpy() for e, t in zip(self.embeddings, tables, strict=True))
        scores = 100 * (0.8 * pair + 0.2 * (attribute[:, self.pairs[:, 0]] + obj[:, self.pairs[:, 1]]))
        return dense_metrics(scores, self.pairs, self.vocabulary.seen[tuple(self.pairs.T)], self.labels[:images])


def open_world(setup: Setup) -> Case:
    images = 5098
    world = _OpenWorld(CGQA, images, setup.runtime.device)

    def product() -> Tensor:
        table = world.tables.get("pair")
        scores = table.new_empty(len(table) * BATCH)
        for chunk in world.embeddings[0].split(BATCH):
            torch.mm(table, chunk.T, out=scores[: len(table) * len(chunk)].view(len(table), -1))
        return scores

    def check(*_: object) -> None:
        _same_metrics(world.metrics(CHECKED_IMAGES), world.dense_metrics(CHECKED_IMAGES))

    return Case(lambda: world.metrics(images), product, check, timed_seconds=15)


def thresholds(setup: Setup) -> Case:
    """Choosing among 50 feasibility thresholds, beside one evaluation without a filter: MIT-States validation."""
    images = 10_420
    world = _OpenWorld(MIT_STATES, images, setup.runtime.device)

    def check(chosen: dict[str, Any], unfiltered: dict[str, Any]) -> None:
        alone = world.metrics(images, [chosen["threshold"]])
        _same_metrics(chosen, {name: alone[name] for name in ("auc", "hm", "seen", "unseen")})

    fifty = world.feasibility.thresholds(world.vocabulary.seen)
    return Case(lambda: world.metrics(images, fifty), lambda: world.metrics(images), check)
