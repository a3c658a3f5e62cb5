"""Evaluates any model: chooses its calibration on validation, then scores test once.

Shapes: A and O are the dataset's.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from czsl.data.dataset import UNSPLIT, Dataset
from czsl.data.loader import Loader, Source
from czsl.data.vocabulary import World
from czsl.evaluation.calibration import Calibration, best_setting, narrowed
from czsl.evaluation.confidence import fit_confidence, sketches
from czsl.evaluation.familiarity import Familiarity
from czsl.evaluation.metrics import Metrics, Summary, compute_metrics, per_image
from czsl.evaluation.scorer import Best, Candidates, Images, Scorer
from czsl.labels.base import PRIMITIVES
from czsl.labels.feasibility import Feasibility
from czsl.models.base import Model
from czsl.models.fusion import Fusion
from czsl.models.scoring import Scoring, Table
from czsl.utils import distributed

T = TypeVar("T")

TIMED_SECONDS = 10  # the most that a batch may take when prediction is timed
TIMED_IMAGES_ON_CPU = 8


@dataclass(frozen=True, eq=False)
class Translation:
    """Maps a dataset's names to those of a model that was trained on another vocabulary."""

    attributes: np.ndarray  # [A]: each one's index in the model's vocabulary
    objects: np.ndarray  # [O]
    train_images: np.ndarray  # of each pair that the model was trained on, in the model's vocabulary
    new_names: Mapping[str, Sequence[str]]  # "attribute" and "object" -> those that it was not trained on

    def grid(self, values: np.ndarray) -> np.ndarray:
        """A value per pair of the model's -> [A, O]."""
        return values[np.ix_(self.attributes, self.objects)]

    def scoring(self, own: Scoring, device: torch.device) -> Scoring:
        """The model's scoring, with the dataset's indices."""
        attributes, objects = (torch.from_numpy(places).to(device) for places in (self.attributes, self.objects))

        def table(pairs: Tensor) -> Table:
            return own.table(torch.stack([attributes[pairs[:, 0]], objects[pairs[:, 1]]], dim=1))

        def primitives(images: Any) -> tuple[Tensor, Tensor]:
            assert own.primitives is not None
            of_attributes, of_objects = own.primitives(images)
            return of_attributes[:, attributes], of_objects[:, objects]

        return replace(own, table=table, primitives=primitives if own.primitives else None)


class Outcome(NamedTuple):
    """The metrics of one split in one world, with what they were computed from."""

    metrics: Metrics
    calibration: Calibration
    summary: Summary
    predictions: np.ndarray  # [N, 2]: each image's best pair, at the calibration's bias
    probabilities: np.ndarray | None = None  # [N]: of those, for test images
    kinds: Mapping[str, Metrics] = {}  # with several kinds of attribute


@dataclass(eq=False)
class Evaluator:
    """Runs a model over a dataset's splits: `validate` chooses the calibration, and `test` applies it.

    Results are in the dataset's vocabulary. `translation` is needed where that is not the model's.
    """

    model: Model
    dataset: Dataset
    loader: Loader
    feasibility: Feasibility | None
    topk: int
    translation: Translation | None = None
    kind: str | None = None  # of attribute: the one whose pairs are the candidates

    def __post_init__(self) -> None:
        self.seen = self.model.vocabulary.seen
        if (translation := self.translation) is not None:
            self.seen = translation.grid(self.seen)
        self._sources: dict[str, Source] = {}
        self._filter = self.feasibility
        if translation is not None and self.feasibility:
            self._filter = replace(self.feasibility, scores=translation.grid(self.feasibility.scores))

    @cached_property
    def by_kind(self) -> Mapping[str | None, "Evaluator"]:
        """An evaluator for each kind of attribute. Without kinds, this one."""
        return {self.kind: self}

    def validate_epoch(self, world: World) -> Outcome:
        """One world, with the model's first fusion: ADE holds beta at 1 until training ends."""
        scorer = self.scorer("val", world, self.model.fusions()[:1], self._thresholds(world))
        return self._choose(scorer, self._best("val", [scorer])[0], world, is_final=False)

    def validation_loss(self, world: World) -> float:
        """The cross-entropy over the world's candidates, with the first fusion's scores as logits."""
        scorer = self.scorer("val", world, self.model.fusions()[:1], [])
        pairs = self.dataset.splits["val"].pairs
        losses = self.each_batch("val", lambda rows, tokens: scorer.cross_entropies(scorer.images(tokens), pairs[rows]))
        return float(np.concatenate(losses).mean(dtype=np.float64))

    def validate(self, worlds: Sequence[World]) -> dict[World, Outcome]:
        """Chooses each world's fusion, filter and bias, and in a second pass fits its probabilities to those."""
        scorers = [self.scorer("val", world, self.model.fusions(), self._thresholds(world)) for world in worlds]
        scored = zip(worlds, scorers, self._best("val", scorers), strict=True)
        outcomes = {world: self._choose(scorer, best, world, is_final=True) for world, scorer, best in scored}
        chosen = list(map(narrowed, scorers, (outcome.calibration for outcome in outcomes.values())))
        sketched = self._each_scorer("val", chosen, lambda scorer, images, _: sketches(scorer, images))
        for (world, outcome), batches in zip(list(outcomes.items()), sketched, strict=True):
            if not outcome.summary.is_seen.any():  # a fit to unseen images alone would not hold for any others
                continue
            confidence = fit_confidence(batches, outcome.summary, outcome.calibration.bias)
            outcomes[world] = outcome._replace(calibration=replace(outcome.calibration, confidence=confidence))
        return outcomes

    def test(self, chosen: dict[World, Calibration]) -> dict[World, Outcome]:
        """Scores the test split in each world, with the calibration that validation chose."""
        calibrations = {self.scorer("test", world, [c.fusion], c.thresholds): c for world, c in chosen.items()}

        def rank(scorer: Scorer, images: Images, pairs: np.ndarray) -> tuple[Best, np.ndarray | None]:
            best = scorer.best(images, self.topk, pairs)
            calibration = calibrations[scorer]
            if (confidence := calibration.confidence) is None:
                return best, None
            totals = confidence.log_totals(scorer, images)
            return best, confidence.of_ranking(*best.rankings(), calibration.bias, totals)[:, 0]

        outcomes = {}
        ranked = self._each_scorer("test", list(calibrations), rank)
        for world, scorer, batches in zip(chosen, calibrations, ranked, strict=True):
            best, probabilities = zip(*batches, strict=True)
            summary = scorer.summary(Best.joined(best), self.dataset.splits["test"].pairs)
            outcome = _outcome(compute_metrics(summary, subject=f"Test, {world} world"), chosen[world], summary)
            joined = np.concatenate(probabilities) if chosen[world].confidence else None
            outcomes[world] = outcome._replace(probabilities=joined)
        return outcomes

    @torch.no_grad()
    def images_per_second(self, calibration: Calibration) -> float | None:
        """Of prediction in the closed world: from pixels in main memory, through the backbone, to the best pair."""
        runtime = self.loader.runtime
        scorer = self.scorer("test", "closed", [calibration.fusion], [])

        def seconds_for(images: int) -> float:
            inputs = self.model.backbone.blank_inputs(images)
            started = time.perf_counter()
            with runtime.autocast():
                tokens = self.model.tokens(inputs.to(runtime.device))
            scorer.best(scorer.images(tokens), self.topk)  # it waits for the device
            return time.perf_counter() - started

        images = int(TIMED_SECONDS / seconds_for(1))
        images = min(max(images, 1), runtime.evaluation_batch(TIMED_IMAGES_ON_CPU, self.model.token_sets))
        return images / min(seconds_for(images), seconds_for(images))  # the first may have to choose its kernels

    @torch.no_grad()
    def scorer(self, split: str, world: World, fusions: Sequence[Fusion], thresholds: Sequence[float]) -> Scorer:
        """A scorer of the pairs that compete for a split's images in a world."""
        vocabulary = self.dataset.vocabulary
        runtime = self.loader.runtime
        feasibility = self._filter.scores if self._filter else None
        pairs = vocabulary.candidates(world, split)
        candidates = Candidates.of(pairs[vocabulary.is_of(self.kind, pairs)], self.seen, feasibility, thresholds)
        self.model.eval()
        with runtime.autocast():
            scoring = self.model.scoring(world)
            if self.translation is not None:
                scoring = self.translation.scoring(scoring, runtime.device)
            return Scorer(scoring.among(vocabulary.attributes_of(self.kind)), candidates, fusions, runtime)

    @torch.no_grad()
    def each_batch(self, split: str, work: Callable[[np.ndarray, Tensor], T]) -> list[T]:
        """`work(rows, tokens)` for every batch of a split, in order, whichever process took it."""
        samples = self.dataset.splits[split]
        results = []
        if split not in self._sources:
            self._sources[split] = self.loader.source(samples.files, split)
        self.model.eval()
        for rows, inputs in self.loader.in_order(self._sources[split], np.arange(len(samples)), f"Scoring {split}"):
            with self.loader.runtime.autocast():
                tokens = self.model.tokens(inputs)
            results.append(work(rows, tokens))
        return distributed.gather_shares(results)

    def _thresholds(self, world: World) -> list[float]:
        if world == "closed" or self._filter is None:
            return []
        return self._filter.thresholds(self.seen)

    def _best(self, split: str, scorers: Sequence[Scorer]) -> list[Best]:
        ranked = self._each_scorer(split, scorers, lambda scorer, images, pairs: scorer.best(images, self.topk, pairs))
        return list(map(Best.joined, ranked))

    def _each_scorer(
        self, split: str, scorers: Sequence[Scorer], work: Callable[[Scorer, Images, np.ndarray], T]
    ) -> list[Sequence[T]]:
        """Per scorer, `work(scorer, images, true pairs)` of every batch.

        One pass through the backbone serves every scorer, and so does an embedding that they share.
        """
        pairs = self.dataset.splits[split].pairs

        def for_all(rows: np.ndarray, tokens: Tensor) -> list[T]:
            distinct = {scorer.scoring.images: scorer for scorer in scorers}
            images: dict[object, Images] = {step: scorer.images(tokens) for step, scorer in distinct.items()}
            return [work(scorer, images[scorer.scoring.images], pairs[rows]) for scorer in scorers]

        return list(zip(*self.each_batch(split, for_all), strict=True))

    def _choose(self, scorer: Scorer, best: Best, world: World, is_final: bool) -> Outcome:
        pairs = self.dataset.splits["val"].pairs
        fusion, threshold = best_setting(scorer, best, pairs)
        summary = scorer.summary(best, pairs, fusion, threshold)
        metrics = compute_metrics(summary, intervals=is_final, subject=f"Validation, {world} world" if is_final else "")
        calibration = Calibration(scorer.fusions[fusion], scorer.candidates.thresholds[threshold], metrics["best_bias"])
        return _outcome(metrics, calibration, summary)


def _outcome(metrics: dict[str, Any], calibration: Calibration, summary: Summary) -> Outcome:
    deciding = {"fusion": asdict(calibration.fusion), "threshold": calibration.threshold, "bias": calibration.bias}
    predictions = summary.predictions(calibration.bias)
    return Outcome(cast(Metrics, metrics | {"calibration": deciding}), calibration, summary, predictions)


class FinalScores:
    """The results, calibration and test predictions of one epoch's model, filled world by world."""

    def __init__(self, evaluator: Evaluator, epoch: int, familiarity: Familiarity | None = None) -> None:
        self.familiarity = familiarity
        self.evaluator = evaluator
        self.epoch = epoch
        self.calibration: dict[World, Calibration] = {}
        self.results: dict[str, Any] = {"val": {}, "test": {}}
        self.images_per_second: float | None = None
        self.test_predictions = arrays = evaluator.dataset.test_labels()
        if (translation := evaluator.translation) is not None:
            arrays["train_images"] = translation.grid(translation.train_images)
            for kind in PRIMITIVES:
                arrays[f"{kind}_is_new"] = np.isin(arrays[f"{kind}s"], translation.new_names[kind])
        if familiarity is not None:
            on_device = familiarity.to(evaluator.loader.runtime.device)
            scores = torch.cat(evaluator.each_batch("test", lambda _, tokens: on_device.of(tokens).cpu()))
            arrays["familiar"] = scores.numpy() >= familiarity.threshold

    def calibrate_and_test(self, worlds: Sequence[World]) -> None:
        """Chooses the calibration of each world on validation, and scores its test split.

        Cosines of both worlds come from one pass. A model's own scoring may keep its world's state on the model.
        """
        for together in [[world] for world in worlds] if self.evaluator.model.has_own_scoring else [worlds]:
            self._add(together)

    def _add(self, worlds: Sequence[World]) -> None:
        validated = self.evaluator.validate(worlds)
        chosen = {world: outcome.calibration for world, outcome in validated.items()}
        for world, tested in self.evaluator.test(chosen).items():
            self.calibration[world] = chosen[world]
            if world == "closed":
                self.images_per_second = self.evaluator.images_per_second(chosen[world])
            self.results["val"][world] = self._metrics(validated[world], "val")
            self.results["test"][world] = self._metrics(tested, "test")
            for split, outcome in ("val", validated[world]), ("test", tested):
                for kind, metrics in outcome.kinds.items():
                    self.results.setdefault("kinds", {}).setdefault(kind, {}).setdefault(split, {})[world] = metrics
            self.test_predictions[world] = tested.predictions
            if tested.probabilities is not None:
                self.test_predictions[f"{world}_probability"] = tested.probabilities
            self.test_predictions |= {f"{world}_{name}": values for name, values in per_image(tested.summary).items()}

    def _metrics(self, outcome: Outcome, split: str) -> Metrics:
        skipped = self.evaluator.dataset.skipped_images
        metrics: Metrics = {
            **outcome.metrics,
            "epoch": self.epoch,
            "skipped_images": skipped.get(split, 0),
            "skipped_before_splitting": skipped.get(UNSPLIT, 0),
        }
        if left_out := self.evaluator.dataset.training_images_left_out.get(split):
            metrics["training_images_left_out"] = left_out
        if (translation := self.evaluator.translation) is not None:
            metrics["new_names"] = {kind: list(names) for kind, names in translation.new_names.items()}
        return metrics
