"""From images to their best pairs, by the evaluator's own scorer."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from czsl.data.vocabulary import World
from czsl.errors import CzslError
from czsl.evaluation.calibration import Calibration
from czsl.evaluation.candidates import Candidates
from czsl.evaluation.scoring import Scorer
from czsl.evaluation.summary import merge
from czsl.runs.loading import StoredRun, Trained

log = logging.getLogger(__name__)


class Prediction(NamedTuple):
    attribute: str
    object: str
    score: float  # the model's fused score, plus the bias if the pair is unseen; not a probability
    seen: bool  # whether the pair is a training pair


def calibration_for(run: StoredRun, world: World, bias: float | None) -> Calibration:
    """What validation chose for `world`, with the user's `bias` if there is one."""
    stored, trained = run.checkpoint, run.trained
    if world in stored.calibration:
        return stored.calibration[world] if bias is None else replace(stored.calibration[world], bias=bias)
    if bias is None:
        others = "".join(f"world={other}, " for other in stored.calibration)
        raise CzslError(
            f"This checkpoint has no calibration for the {world} world: only the best checkpoint of a finished run "
            f"has both worlds'. Use {others}a bias= of your own, or let the run finish."
        )
    log.warning("Nothing was validated for the %s world, so fusion and feasibility are the config's.", world)
    threshold = trained.settings.feasibility.threshold if world == "open" else None
    return Calibration(trained.model.fusions()[0], threshold, bias)


class PairRanker:
    def __init__(
        self,
        trained: Trained,
        world: World,
        pairs: np.ndarray,
        calibration: Calibration,
        listed: np.ndarray | None = None,
    ) -> None:
        """`pairs` [P, 2] are the world's, before its feasibility filter. `listed` are ranked instead, unfiltered."""
        self.vocabulary = trained.model.vocabulary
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
        best = self.scorer.best(self.scorer.images(tokens), topk)
        if np.isnan(best.scores).any():
            raise CzslError("The model's scores are NaN. Try precision=fp32, or a checkpoint of an earlier epoch.")
        scores, ids = (part[:, :topk].tolist() for part in merge(*best.rankings(), self.calibration.bias))
        return [list(map(self._prediction, *row)) for row in zip(ids, scores, strict=True)]

    def _prediction(self, pair_id: int, score: float) -> Prediction:
        vocabulary = self.vocabulary
        attribute, obj = divmod(pair_id, len(vocabulary.objects))
        seen = bool(vocabulary.seen[attribute, obj])
        return Prediction(vocabulary.attributes[attribute], vocabulary.objects[obj], score, seen)
