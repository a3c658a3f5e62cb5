"""Evaluation with several kinds of attribute, such as colour and material. A pair competes only within its kind."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from czsl.data.vocabulary import World
from czsl.evaluation.bootstrap import labels_per_image
from czsl.evaluation.calibration import Calibration
from czsl.evaluation.evaluator import Evaluator, Outcome
from czsl.evaluation.metrics import Metrics, Ranking, Summary, compute_metrics


class KindsEvaluator(Evaluator):
    """Calibrates and scores each kind apart. Its own figures are over all labels, each ranked within its kind."""

    @cached_property
    def by_kind(self) -> Mapping[str | None, Evaluator]:
        shared = self.loader, self.feasibility, self.topk, self.translation
        kinds = self.dataset.vocabulary.kinds
        return {kind: Evaluator(self.model, self.dataset.of_kind(kind), *shared, kind) for kind in kinds}

    def validate_epoch(self, world: World) -> Outcome:
        return self._joined("val", {kind: own.validate_epoch(world) for kind, own in self.by_kind.items()}, False)

    def validation_loss(self, world: World) -> float:
        labels = [len(own.dataset.splits["val"]) for own in self.by_kind.values()]
        return float(np.average([own.validation_loss(world) for own in self.by_kind.values()], weights=labels))

    def validate(self, worlds: Sequence[World]) -> dict[World, Outcome]:
        found = {kind: own.validate(worlds) for kind, own in self.by_kind.items()}
        return {world: self._joined("val", {kind: own[world] for kind, own in found.items()}) for world in worlds}

    def test(self, chosen: dict[World, Calibration]) -> dict[World, Outcome]:
        found = {kind: own.test({w: c.of(kind) for w, c in chosen.items()}) for kind, own in self.by_kind.items()}
        return {world: self._joined("test", {kind: own[world] for kind, own in found.items()}) for world in chosen}

    def _joined(self, split: str, outcomes: Mapping[str | None, Outcome], intervals: bool = True) -> Outcome:
        pairs = self.dataset.splits[split].pairs
        order = np.argsort(np.concatenate([np.flatnonzero(self.dataset.vocabulary.is_of(k, pairs)) for k in outcomes]))

        def in_order(parts: Sequence[np.ndarray]) -> np.ndarray:
            return np.concatenate(parts)[order]

        def ranking(parts: Sequence[Ranking]) -> Ranking:
            return Ranking(*map(in_order, zip(*parts, strict=True)))

        summaries = [outcome.summary for outcome in outcomes.values()]
        summary = Summary(
            ranking([own.seen for own in summaries]),
            ranking([own.unseen for own in summaries]),
            in_order([own.true_scores for own in summaries]),
            in_order([own.true_pairs for own in summaries]),
            in_order([own.is_seen for own in summaries]),
            summaries[0].objects,
        )
        calibrations = {str(kind): outcome.calibration for kind, outcome in outcomes.items()}
        calibration = replace(next(iter(calibrations.values())), kinds=calibrations)
        probabilities = [outcome.probabilities for outcome in outcomes.values() if outcome.probabilities is not None]
        labels = labels_per_image(self.dataset.splits[split].names)
        return Outcome(
            cast(Metrics, compute_metrics(summary, intervals=intervals, subject="", labels_per_image=labels)),
            calibration,
            summary,
            in_order([outcome.predictions for outcome in outcomes.values()]),
            in_order(probabilities) if len(probabilities) == len(outcomes) else None,
            {str(kind): outcome.metrics for kind, outcome in outcomes.items()},
        )
