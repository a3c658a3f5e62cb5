"""Evaluates any model: chooses its calibration on validation, then applies it to test."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from czsl import distributed
from czsl.data.dataset import Dataset
from czsl.data.feeding import Feeder, Source
from czsl.data.vocabulary import World
from czsl.evaluation.calibration import Calibration, best_setting
from czsl.evaluation.candidates import Candidates, Feasibility
from czsl.evaluation.metrics import compute_metrics
from czsl.evaluation.results import Metrics
from czsl.evaluation.scoring import Best, Images, Scorer
from czsl.evaluation.summary import Summary
from czsl.models.base import Model
from czsl.models.fusion import Fusion

T = TypeVar("T")


class Outcome(NamedTuple):
    """Of one split in one world."""

    metrics: Metrics
    calibration: Calibration
    summary: Summary


class Evaluator:
    def __init__(
        self, model: Model, dataset: Dataset, feeder: Feeder, feasibility: Feasibility | None, topk: int
    ) -> None:
        self.model, self.dataset, self.feeder, self.feasibility, self.topk = model, dataset, feeder, feasibility, topk
        self._sources: dict[str, Source] = {}

    def validate_epoch(self, world: World) -> Outcome:
        """One world, with the model's first fusion: ADE holds beta at 1 until training ends."""
        scorer = self.scorer("val", world, self.model.fusions()[:1], self._thresholds(world))
        return self._choose(scorer, self._best("val", [scorer])[0], world, intervals=False)

    def validation_loss(self, world: World) -> float:
        """The cross-entropy over the world's candidates, with the first fusion's scores as logits."""
        scorer, pairs = self.scorer("val", world, self.model.fusions()[:1], []), self.dataset.splits["val"].pairs
        losses = self.each_batch("val", lambda rows, tokens: scorer.cross_entropies(scorer.images(tokens), pairs[rows]))
        return float(np.concatenate(losses).mean(dtype=np.float64))

    def validate(self, worlds: Sequence[World]) -> dict[World, Outcome]:
        scorers = [self.scorer("val", world, self.model.fusions(), self._thresholds(world)) for world in worlds]
        scored = zip(worlds, scorers, self._best("val", scorers), strict=True)
        return {world: self._choose(scorer, best, world, intervals=True) for world, scorer, best in scored}

    def test(self, chosen: dict[World, Calibration]) -> dict[World, Outcome]:
        scorers = [self.scorer("test", world, [c.fusion], c.thresholds) for world, c in chosen.items()]
        outcomes = {}
        for world, scorer, best in zip(chosen, scorers, self._best("test", scorers), strict=True):
            summary = scorer.summary(best, self.dataset.splits["test"].pairs)
            outcomes[world] = _outcome(compute_metrics(summary, subject=f"Test, {world} world"), chosen[world], summary)
        return outcomes

    @torch.no_grad()
    def scorer(self, split: str, world: World, fusions: Sequence[Fusion], thresholds: Sequence[float]) -> Scorer:
        vocabulary, runtime = self.model.vocabulary, self.feeder.runtime
        feasibility = self.feasibility.scores if self.feasibility else None
        candidates = Candidates.of(vocabulary.candidates(world, split), vocabulary.seen, feasibility, thresholds)
        self.model.eval()
        with runtime.autocast():
            return Scorer(self.model.scoring(world), candidates, fusions, runtime)

    @torch.no_grad()
    def each_batch(self, split: str, work: Callable[[np.ndarray, Tensor], T]) -> list[T]:
        """`work(rows, tokens)` for every batch of a split, in order, whichever process took it."""
        samples, results = self.dataset.splits[split], []
        if split not in self._sources:
            self._sources[split] = self.feeder.source(samples.files, split)
        self.model.eval()
        for rows, inputs in self.feeder.in_order(self._sources[split], np.arange(len(samples)), f"Scoring {split}"):
            with self.feeder.runtime.autocast():
                tokens = self.model.tokens(inputs)
            results.append(work(rows, tokens))
        return distributed.gather_shares(results)

    def _thresholds(self, world: World) -> list[float]:
        if world == "closed" or self.feasibility is None:
            return []
        return self.feasibility.thresholds(self.model.vocabulary.seen)

    def _best(self, split: str, scorers: Sequence[Scorer]) -> list[Best]:
        """One pass through the backbone serves every scorer, and so does an embedding that they share."""
        pairs = self.dataset.splits[split].pairs

        def rank(rows: np.ndarray, tokens: Tensor) -> list[Best]:
            distinct = {scorer.scoring.images: scorer for scorer in scorers}
            images: dict[object, Images] = {step: scorer.images(tokens) for step, scorer in distinct.items()}
            return [scorer.best(images[scorer.scoring.images], self.topk, pairs[rows]) for scorer in scorers]

        return [Best.joined(batches) for batches in zip(*self.each_batch(split, rank), strict=True)]

    def _choose(self, scorer: Scorer, best: Best, world: World, intervals: bool) -> Outcome:
        pairs = self.dataset.splits["val"].pairs
        fusion, threshold = best_setting(scorer, best, pairs)
        summary = scorer.summary(best, pairs, fusion, threshold)
        metrics = compute_metrics(summary, intervals=intervals, subject=f"Validation, {world} world")
        calibration = Calibration(scorer.fusions[fusion], scorer.candidates.thresholds[threshold], metrics["best_bias"])
        return _outcome(metrics, calibration, summary)


def _outcome(metrics: dict[str, Any], calibration: Calibration, summary: Summary) -> Outcome:
    return Outcome(cast(Metrics, metrics | {"calibration": asdict(calibration)}), calibration, summary)
