"""Evaluates any model: chooses its calibration on validation, then applies it to test."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from czsl import distributed
from czsl.data.dataset import Samples
from czsl.data.feeding import Feeder, Source
from czsl.data.vocabulary import WORLDS, World
from czsl.evaluation.metrics import TurningPoints, compute_metrics
from czsl.evaluation.scoring import Best, Candidates, Scorer
from czsl.evaluation.summary import Summary
from czsl.models.base import Model
from czsl.models.fusion import Fusion

THRESHOLDS = 50


@dataclass(frozen=True)
class Calibration:
    """What is chosen on validation for one world."""

    fusion: Fusion
    threshold: float | None  # of feasibility
    bias: float  # added to unseen pairs: that of the best HM

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Calibration":
        return cls(Fusion(**content["fusion"]), content["threshold"], content["bias"])


@dataclass(frozen=True, eq=False)
class Feasibility:
    scores: np.ndarray  # [A, O]
    threshold: float | None = None  # None: choose on validation

    def thresholds(self, seen: np.ndarray) -> list[float]:
        if self.threshold is not None:
            return [self.threshold]
        unseen = self.scores[~seen].astype(np.float64)
        return np.linspace(unseen.min(), unseen.max(), THRESHOLDS).tolist() if len(unseen) else []


class Outcome(NamedTuple):
    """Of one split in one world."""

    metrics: dict[str, Any]
    calibration: Calibration
    predictions: np.ndarray  # [N, 2] at the calibrated bias


class Evaluator:
    def __init__(self, model: Model, feeder: Feeder, feasibility: Feasibility | None, topk: int) -> None:
        self.model, self.feeder, self.feasibility, self.topk = model, feeder, feasibility, topk
        self._sources: dict[Samples, Source] = {}

    def validate_epoch(self, val: Samples, world: World) -> Outcome:
        """One world, with the model's first fusion: ADE holds beta at 1 until training ends."""
        scorer = self._scorer(world, "val", self.model.fusions()[:1], self._thresholds(world))
        return self._choose(scorer, self._score(val, [scorer], "val")[0], val, f"Validation, {world} world", False)

    def validate_and_test(self, val: Samples, test: Samples) -> dict[str, dict[World, Outcome]]:
        outcomes: dict[str, dict[World, Outcome]] = {"val": {}, "test": {}}
        scorers = [self._scorer(world, "val", self.model.fusions(), self._thresholds(world)) for world in WORLDS]
        for world, scorer, best in zip(WORLDS, scorers, self._score(val, scorers, "val"), strict=True):
            outcomes["val"][world] = self._choose(scorer, best, val, f"Validation, {world} world", True)

        del scorer, best  # the open world's tables are the largest thing in memory
        scorers.clear()
        chosen = [outcomes["val"][world].calibration for world in WORLDS]
        for world, calibration in zip(WORLDS, chosen, strict=True):
            thresholds = [] if calibration.threshold is None else [calibration.threshold]
            scorers.append(self._scorer(world, "test", [calibration.fusion], thresholds))
        scored = self._score(test, scorers, "test")
        for world, scorer, best, calibration in zip(WORLDS, scorers, scored, chosen, strict=True):
            summary = scorer.summary(best, test.pairs)
            outcomes["test"][world] = _outcome(
                summary, compute_metrics(summary, subject=f"Test, {world} world"), calibration
            )
        return outcomes

    def _thresholds(self, world: World) -> list[float]:
        if world == "closed" or self.feasibility is None:
            return []
        return self.feasibility.thresholds(self.model.vocabulary.seen)

    def _scorer(self, world: World, split: str, fusions: Sequence[Fusion], thresholds: Sequence[float]) -> Scorer:
        vocabulary = self.model.vocabulary
        feasibility = self.feasibility.scores if self.feasibility else None
        candidates = Candidates.of(vocabulary.candidates(world, split), vocabulary.seen, feasibility, thresholds)
        self.model.eval()
        with self.feeder.runtime.autocast():
            return Scorer(self.model.label_tables(candidates.pairs), candidates, fusions, self.topk)

    @torch.no_grad()
    def _score(self, samples: Samples, scorers: Sequence[Scorer], split: str) -> list[Best]:
        """One pass through the backbone serves every scorer."""
        if samples not in self._sources:
            self._sources[samples] = self.feeder.source(samples.files, split)
        chunks = []
        for rows, inputs in self.feeder.in_order(self._sources[samples], np.arange(len(samples)), f"Scoring {split}"):
            with self.feeder.runtime.autocast():
                embeddings = self.model.embed(self.model.tokens(inputs)).normalised()
            chunks.append([scorer.best(embeddings, samples.pairs[rows]) for scorer in scorers])
        per_scorer = zip(*distributed.gather_shares(chunks), strict=True)
        return [Best(*map(np.concatenate, zip(*parts, strict=True))) for parts in per_scorer]

    @staticmethod
    def _choose(scorer: Scorer, best: Best, val: Samples, subject: str, intervals: bool) -> Outcome:
        fusion, threshold = best_setting(scorer, best, val.pairs)
        summary = scorer.summary(best, val.pairs, fusion, threshold)
        metrics = compute_metrics(summary, intervals=intervals, subject=subject)
        calibration = Calibration(scorer.fusions[fusion], scorer.candidates.thresholds[threshold], metrics["best_bias"])
        return _outcome(summary, metrics, calibration)


def best_setting(scorer: Scorer, best: Best, true_pairs: np.ndarray) -> tuple[int, int]:
    """The indices of the fusion and threshold with the best AUC. On a tie: the first fusion, the mildest filter."""

    def merit(setting: tuple[int, int]) -> float:
        points = TurningPoints.of(scorer.summary(best, true_pairs, *setting))
        return points.curve().auc if points.has_curve else points.accuracy()

    thresholds = range(len(scorer.candidates.thresholds))[::-1]
    return max(((fusion, threshold) for fusion in range(len(scorer.fusions)) for threshold in thresholds), key=merit)


def _outcome(summary: Summary, metrics: dict[str, Any], calibration: Calibration) -> Outcome:
    return Outcome(metrics | {"calibration": asdict(calibration)}, calibration, summary.predictions(calibration.bias))
