"""Test-time adaptation: a model's scores learn from the unlabelled images that it scores.

TOMCAT (Yan and Feng, 2025) adjusts the pair table, in steps that are numbered as in docs/evaluation.md. The other
method estimates how common each pair is. Shapes: N images, P pairs, Q pairs with a queue, E embedding width.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.config.schema import Adaptation, AdaptationSettings
from czsl.data.loader import progress
from czsl.data.vocabulary import World
from czsl.evaluation.calibration import Calibration
from czsl.evaluation.evaluator import Evaluator, Outcome
from czsl.evaluation.scorer import TABLE_CHUNK, Scorer
from czsl.labels.base import Paths
from czsl.models.fusion import Fusion
from czsl.models.scoring import Scoring, Table
from czsl.utils import distributed
from czsl.utils.errors import CzslError

log = logging.getLogger(__name__)
T = TypeVar("T")

QUEUE_IMAGES = 3
IMAGES_AT_A_TIME = 256
LEAST_SCALE = 20.0  # a model that ranks by bare cosines would give a flat softmax


class Choice(NamedTuple):
    """TOMCAT's settings that validation chooses."""

    lr: float
    alpha: float


@torch.enable_grad()
def tomcat(images: Tensor, table: Tensor, scale: float, choice: Choice, settings: AdaptationSettings) -> Tensor:
    """Unit embeddings [N, E], in their order, and a unit table [P, E] -> the adapted logits [N, P], on the CPU."""
    text_offsets = torch.zeros_like(table, requires_grad=True)
    visual_offsets = table.new_zeros(min(len(table), len(images)), table.shape[1], requires_grad=True)  # by queue
    optimizer = torch.optim.AdamW(
        [text_offsets, visual_offsets], choice.lr, eps=1e-3, weight_decay=settings.weight_decay, fused=True
    )
    queues = _Queues(visual_offsets)
    scores = torch.empty(len(images), len(table))
    for row, image in enumerate(progress(images.unbind(), "Adapting")):
        # Step 1, without a [P, E] table for each image.
        cosines = table @ image
        weights = torch.sigmoid(-settings.theta * cosines)
        squares = 1 + 2 * weights * (table * text_offsets).sum(dim=1) + weights**2 * text_offsets.square().sum(dim=1)
        logits = scale * (cosines + weights * (text_offsets @ image)) * squares.rsqrt()

        pairs, means = queues.offer(image, int(logits.argmax()), float(_entropy(logits.detach())))
        shifts = torch.sigmoid(-settings.theta * means @ image)[:, None] * visual_offsets[: len(pairs)]
        prototypes = F.normalize(means + shifts, dim=1)  # [Q, E]
        logits = logits.index_add(0, pairs, choice.alpha * torch.exp(-settings.beta * (1 - prototypes @ image)))
        scores[row] = logits.detach()
        if choice.lr:
            texts = F.normalize(table[pairs] + weights[pairs, None] * text_offsets[pairs], dim=1)
            both = scale * prototypes @ texts.T
            alignment = -(both.log_softmax(dim=0) + both.log_softmax(dim=1)).diagonal().mean() / 2
            optimizer.zero_grad()
            (_entropy(logits) + settings.alignment * alignment).backward()
            optimizer.step()
    return scores


def _entropy(logits: Tensor) -> Tensor:
    logs = logits.log_softmax(dim=0)
    return -(logs.exp() * logs).sum()


class _Queues:
    """The surest images of each pair that has been predicted, in the order of the pairs' first predictions."""

    def __init__(self, like: Tensor) -> None:
        self.means = torch.zeros_like(like)
        self.pairs = like.new_zeros(len(like), dtype=torch.long)
        self.queues: dict[int, tuple[int, list[tuple[float, Tensor]]]] = {}  # pair -> its place, and its entries

    def offer(self, image: Tensor, pair: int, entropy: float) -> tuple[Tensor, Tensor]:
        """Step 2. Returns the pairs [Q] and the means of their queues [Q, E]."""
        place, queue = self.queues.setdefault(pair, (len(self.queues), []))
        queue[:] = sorted([*queue, (entropy, image)], key=lambda entry: entry[0])[:QUEUE_IMAGES]
        self.means[place] = torch.stack([image for _, image in queue]).mean(dim=0)
        self.pairs[place] = pair
        return self.pairs[: len(self.queues)], self.means[: len(self.queues)]


def prior_shifts(logits: Tensor, trained_prior: Tensor, steps: int) -> Tensor:
    """[P]: the log of each pair's share of the images over its `trained_prior`, by EM (Saerens et al., 2002).

    The estimate is smoothed by P images that follow the trained prior, so no pair is ruled out.
    """
    images, pairs = logits.shape
    shifts = torch.zeros_like(trained_prior)
    for _ in range(steps):
        expected = sum((part + shifts).softmax(dim=1).sum(dim=0) for part in logits.split(IMAGES_AT_A_TIME))
        shifts = ((expected / trained_prior + pairs) / (images + pairs)).log()
    return shifts


@dataclass(eq=False, kw_only=True)
class AdaptingEvaluator(Evaluator):
    """Adds to a model's pair scores what adaptation changes in them, and calibrates and tests the result as usual.

    Each split and world starts afresh. Only the choice among listed settings reads labels, and those of validation.
    """

    chosen_keys: ClassVar[tuple[str, ...]]  # the settings that are lists
    settings: AdaptationSettings

    @staticmethod
    def of(plain: Evaluator, method: Adaptation, settings: AdaptationSettings) -> "AdaptingEvaluator":
        """Raises CzslError where adaptation is not defined."""
        if plain.dataset.vocabulary.kinds:
            raise CzslError(
                f"adapt={method} takes one pair to be right, so it cannot score several kinds of attribute."
            )
        if distributed.count() > 1:
            raise CzslError(f"adapt={method} needs all the images in one process. Start it without torchrun.")
        shared = plain.model, plain.dataset, plain.loader, plain.feasibility, plain.topk, plain.translation
        return (TomcatEvaluator if method == "tomcat" else PriorEvaluator)(*shared, settings=settings)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.chosen: dict[World, dict[str, Any]] = {}
        self._changes: dict[tuple[str, World], tuple[dict[str, Any], Tensor]] = {}
        self._rows = np.empty(0, np.int64)  # of the batch that is being scored

    def changes(self, split: str, plain: Scorer, pairs: np.ndarray, choice: dict[str, Any]) -> Tensor:
        """[N, P], on the CPU: what is added to each pair score."""
        raise NotImplementedError

    def validate(self, worlds: Sequence[World]) -> dict[World, Outcome]:
        values = product(*(getattr(self.settings, key) for key in self.chosen_keys))
        choices = [dict(zip(self.chosen_keys, each, strict=True)) for each in values]
        for world in worlds:
            results = []
            for choice in choices:
                self.chosen[world] = choice
                metrics = self.validate_epoch(world).metrics
                results.append(metrics["accuracy"] if metrics["auc"] is None else metrics["auc"])
                named = " ".join(f"{key}={value:g}" for key, value in choice.items())
                log.info("Validation, %s world, %s: %.2f", world, named, results[-1])
            self.chosen[world] = choices[results.index(max(results))]
        return self._with_choices(super().validate(worlds))

    def test(self, chosen: dict[World, Calibration]) -> dict[World, Outcome]:
        return self._with_choices(super().test(chosen))

    def images_per_second(self, calibration: Calibration) -> None:
        """A batch has no meaning here."""

    def each_batch(self, split: str, work: Callable[[np.ndarray, Tensor], T]) -> list[T]:
        def knowing_rows(rows: np.ndarray, tokens: Tensor) -> T:
            self._rows = rows
            return work(rows, tokens)

        return super().each_batch(split, knowing_rows)

    def scorer(self, split: str, world: World, fusions: Sequence[Fusion], thresholds: Sequence[float]) -> Scorer:
        plain = super().scorer(split, world, fusions, thresholds)
        own = plain.scoring
        pairs = self.dataset.vocabulary.candidates(world, split)
        choice = self.chosen[world]
        if self._changes.get((split, world), [None])[0] != choice:
            self._changes[split, world] = choice, self.changes(split, plain, pairs, choice)
        changes = self._changes[split, world][1]
        columns = torch.zeros(self.dataset.vocabulary.shape, dtype=torch.long)
        columns[tuple(torch.from_numpy(pairs).T)] = torch.arange(len(pairs))
        columns = columns.to(self.loader.runtime.device)

        def images(tokens: Tensor) -> tuple[Any, Tensor]:
            return own.images(tokens), changes[self._rows].to(tokens.device)

        def table(chunk: Tensor) -> Table:
            rows = own.table(chunk)
            return columns[chunk[:, 0], chunk[:, 1]], *((rows,) if isinstance(rows, Tensor) else rows)

        def pair(batch: tuple[Any, Tensor], tile: tuple[Tensor, ...]) -> Tensor:
            assert own.pair is not None
            return own.pair(batch[0], tile[1] if len(tile) == 2 else tile[1:]) + batch[1][:, tile[0]]

        primitives = own.primitives
        scoring = Scoring(images, pair, table, (lambda batch: primitives(batch[0])) if primitives else None, own.cost)
        return Scorer(scoring, plain.candidates, fusions, plain.runtime)

    def _with_choices(self, outcomes: dict[World, Outcome]) -> dict[World, Outcome]:
        for world, outcome in outcomes.items():
            outcome.metrics["adaptation"] = self.chosen[world]
        return outcomes


class PriorEvaluator(AdaptingEvaluator):
    """`adapt=prior`."""

    chosen_keys = ("steps",)

    @torch.no_grad()
    def changes(self, split: str, plain: Scorer, pairs: np.ndarray, choice: dict[str, Any]) -> Tensor:
        fusion = plain.fusions[0]
        if plain.scoring.pair is None or fusion.rule != "sum" or not fusion.pair_weight:
            raise CzslError(
                "adapt=prior needs a model whose score is a pair's logit, alone or added to others, as in csp, rapr, "
                f"blend and tandem. That of {type(self.model).__name__} is not."
            )
        counts = self.dataset.splits["train"].counts(self.dataset.vocabulary.shape).astype(np.float32)
        # A softmax over the seen pairs gives the others no prior, so each is taken for an average one.
        prior = torch.from_numpy(np.where(counts > 0, counts, counts[counts > 0].mean())[tuple(pairs.T)])
        columns = plain.row_of[tuple(pairs.T)]
        scale = max(fusion.scale, LEAST_SCALE)
        logits = torch.cat(
            self.each_batch(split, lambda _, tokens: plain.dense(plain.images(tokens)).cpu()[:, columns])
        )
        shifts = prior_shifts(logits.mul_(scale / fusion.scale), prior / prior.sum(), choice["steps"])
        return (shifts / (scale * fusion.pair_weight)).expand_as(logits)


class TomcatEvaluator(AdaptingEvaluator):
    """`adapt=tomcat`."""

    chosen_keys = Choice._fields

    @torch.no_grad()
    def changes(self, split: str, plain: Scorer, pairs: np.ndarray, choice: dict[str, Any]) -> Tensor:
        with plain.runtime.autocast():
            chunks = list(map(plain.scoring.table, torch.from_numpy(pairs).to(self.model.device).split(TABLE_CHUNK)))
        images = torch.cat(self.each_batch(split, lambda _, tokens: self._embeddings(plain, tokens, chunks[0])))
        table = torch.cat(list(map(_unit, chunks)))
        order = np.random.default_rng(self.settings.order).permutation(len(images))
        scale = max(plain.fusions[0].scale, LEAST_SCALE)
        changes = tomcat(images[order], table, scale, Choice(**choice), self.settings).div_(scale)
        return changes.addmm_(images[order].cpu(), table.cpu().T, alpha=-1)[np.argsort(order)]

    def _embeddings(self, plain: Scorer, tokens: Tensor, table: Table) -> Tensor:
        """[B, E], once it is seen that the model's pair scores are their cosines, but for a constant for each pair."""
        state = plain.images(tokens).state
        first = state.pair if isinstance(state, Paths) else state
        if plain.scoring.pair is not None and isinstance(first, Tensor):
            images, rows = _unit(first), _unit(table)
            if images.ndim == rows.ndim == 2 and images.shape[1] == rows.shape[1]:
                with plain.runtime.autocast():
                    scores = plain.scoring.pair(state, table)
                rest = scores - images @ rows.T
                if (rest - rest[0]).abs().max() < 1e-3:
                    return images
        raise CzslError(
            f"adapt=tomcat needs a model that scores a pair by a cosine with a table of pair embeddings, as csp, rapr, "
            f"compcos, blend and tandem do. {type(self.model).__name__} does not."
        )


def _unit(rows: Table) -> Tensor:
    return F.normalize((rows if isinstance(rows, Tensor) else rows[0]).float(), dim=-1)
