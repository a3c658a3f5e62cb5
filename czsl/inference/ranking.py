"""From images to their best pairs, by the evaluator's own scorer."""

import logging
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from czsl.data.vocabulary import SPLITS, World
from czsl.evaluation.calibration import Calibration
from czsl.evaluation.metrics import merge
from czsl.evaluation.scorer import Candidates, Scorer, require_numbers
from czsl.inference.matches import as_truth
from czsl.inference.predictions import Prediction
from czsl.inference.wording import Wording
from czsl.runs.load import LoadedModel, StoredRun
from czsl.utils.errors import CzslError

log = logging.getLogger(__name__)


def calibrated_world(run: StoredRun, wanted: World | Literal["auto"], bias: float | None) -> tuple[World, Calibration]:
    """The world to rank, and what validation chose for it, with the user's `bias` if there is one.

    `auto` is the open world, as a new photo may show a pair that the dataset lacks. A benchmark's pairs are fixed.
    """
    stored, vocabulary = run.checkpoint.calibration, run.checkpoint.vocabulary
    published = run.settings.dataset.published  # a benchmark's experiment can be pointed at a user's own dataset
    is_benchmark = published is not None and (published.attributes, published.objects) == vocabulary.shape
    default: World = "closed" if is_benchmark or vocabulary.grid(*SPLITS).all() else "open"
    world = default if wanted == "auto" else wanted
    if world in stored:
        return world, stored[world] if bias is None else replace(stored[world], bias=bias)
    if bias is None and wanted == "auto" and stored:  # until a run ends, only the world that picks the epoch has one
        bias = next(iter(stored.values())).bias
    if bias is None:
        others = "".join(f"world={other}, " for other in stored)
        raise CzslError(
            f"This checkpoint has no calibration for the {world} world: only the best checkpoint of a finished run "
            f"has both worlds'. Use {others}a bias= of your own, or let the run finish."
        )
    log.warning("Nothing was validated for the %s world, so fusion and feasibility are the config's.", world)
    threshold = run.settings.feasibility.threshold if world == "open" else None
    return world, Calibration(run.trained.model.fusions()[0], threshold, bias)


class PairRanker:
    def __init__(
        self,
        trained: LoadedModel,
        world: World,
        pairs: np.ndarray,
        calibration: Calibration,
        listed: np.ndarray | None = None,
        wording: Wording | None = None,
    ) -> None:
        """`pairs` [P, 2] are the world's, before its feasibility filter. `listed` are ranked instead, unfiltered."""
        self.vocabulary, self.wording = trained.model.vocabulary, wording or Wording()
        self.calibration = calibration if listed is None else replace(calibration, threshold=None)
        feasibility = trained.feasibility.scores if trained.feasibility else None
        self.candidates = Candidates.of(
            pairs if listed is None else listed, self.vocabulary.seen, feasibility, self.calibration.thresholds
        )
        if listed is not None and calibration.fusion.rule == "probability":
            # The bias fits a softmax over the whole world. Pairs past the last end count in it, but are not ranked.
            is_other = np.zeros(self.vocabulary.shape, dtype=bool)
            is_other[tuple(pairs.T)] = True
            is_other[tuple(listed.T)] = False
            self.candidates = replace(self.candidates, pairs=np.vstack([self.candidates.pairs, np.argwhere(is_other)]))
        with torch.no_grad(), trained.runtime.autocast():
            self.scorer = Scorer(trained.model.scoring(world), self.candidates, [calibration.fusion], trained.runtime)

    @cached_property
    def unvalidated(self) -> str | None:
        """The kind of candidates that validation had no image of, if any. Then no probability can be trusted."""
        if any(self.wording.new.values()):
            return "new names"
        seen, kept = self.candidates.ends
        in_validation = self.vocabulary.seen[tuple(self.vocabulary.pairs["val"].T)]
        if kept > seen and in_validation.all():
            return "unseen pairs"
        # A seen pair need not be listed for validation. Without an image of one, the evaluator fits nothing.
        return "seen pairs" if self.calibration.confidence is None and not in_validation.any() else None

    def describe(self) -> str:
        seen, kept = self.candidates.ends
        removed = 0 if self.calibration.threshold is None else len(self.candidates.pairs) - kept
        filtered = f" ({removed:,} more are filtered out as infeasible)" if removed else ""
        return f"{seen:,} seen and {kept - seen:,} unseen pairs{filtered}, bias {self.calibration.bias:.4g}"

    def rank(self, tokens: Tensor, topk: int) -> list[list[Prediction]]:
        """Per image, best first. Fewer than `topk` where the candidates run out."""
        if topk < 1:
            raise CzslError(f"topk must be at least 1, not {topk}.")
        topk = min(topk, self.candidates.ends[-1])
        images, bias, confidence = self.scorer.images(tokens), self.calibration.bias, self.calibration.confidence
        best = self.scorer.best(images, topk)
        require_numbers(best.scores)
        scores, ids = (part[:, :topk] for part in merge(*best.rankings(), bias))
        probabilities = np.empty((*ids.shape, 0))
        if confidence is not None and not self.unvalidated:
            totals, *marginals = confidence.marginals(self.scorer, images)
            names = np.divmod(ids, len(self.vocabulary.objects))
            own = [np.take_along_axis(*both, axis=1) for both in zip(marginals, names, strict=True)]
            of_pairs = confidence.of_ranking(*best.rankings(), bias, totals)[:, :topk]
            # A pair's cannot exceed those of its names, but for rounding.
            probabilities = np.stack([*np.maximum(own, of_pairs), of_pairs], axis=-1)
        rows = zip(ids.tolist(), scores.tolist(), probabilities.tolist(), strict=True)
        return [list(map(self._prediction, *row)) for row in rows]

    def _prediction(self, pair_id: int, score: float, probabilities: list[float]) -> Prediction:
        vocabulary, wording = self.vocabulary, self.wording
        attribute, obj = divmod(pair_id, len(vocabulary.objects))
        pair = vocabulary.attributes[attribute], vocabulary.objects[obj]
        seen = bool(vocabulary.seen[attribute, obj])
        return Prediction(*pair, score, seen, *wording.spelt(pair), wording.new_among(as_truth(pair)), *probabilities)
