"""Calibrated probabilities, on made-up scores whose true probabilities are known."""

import numpy as np
import pytest
import torch
from scipy.special import logsumexp, softmax

from czsl.evaluation.confidence import KEPT, Confidence, fit_confidence, sketches
from czsl.evaluation.scorer import Candidates, Scorer
from czsl.models.fusion import Fusion
from czsl.models.scoring import Scoring
from czsl.utils.device import Runtime


def scorer_of(scores, shape, seen_share=0.4):
    """`scores` [N, A * O] stand in for the images."""
    seen = np.random.default_rng(0).random(shape) < seen_share
    scoring = Scoring(lambda rows: rows, lambda rows, pairs: rows[:, pairs[:, 0] * shape[1] + pairs[:, 1]])
    candidates = Candidates.of(np.argwhere(np.ones(shape)), seen)
    scorer = Scorer(scoring, candidates, [Fusion()], Runtime.choose("cpu", "fp32", 0))
    return scorer, scorer.images(torch.tensor(scores, dtype=torch.float32)), seen.ravel()


def fitted(scores, true, shape, bias, seen_share=0.4):
    """The best pair of each image, and its probability."""
    scorer, images, _ = scorer_of(scores, shape, seen_share)
    pairs = np.stack(np.divmod(true, shape[1]), axis=1)
    best = scorer.best(images, 1, pairs)
    summary = scorer.summary(best, pairs)
    confidence = fit_confidence([sketches(scorer, images)], summary, bias)
    probabilities = confidence.of_ranking(*best.rankings(), bias, confidence.log_totals(scorer, images))
    return summary.predictions(bias) @ [shape[1], 1], probabilities[:, 0]


FORMS = {
    "cosines": (lambda logits: logits / 40, 0.0),
    "logits far from zero": (lambda logits: 3 * logits + 200, 0.0),
    "overconfident probabilities": (lambda logits: softmax(3 * logits, axis=1), 0.0),
    "probabilities under a large bias": (lambda logits: softmax(2 * logits, axis=1), 0.5),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(5, 6), (20, 25)])
def test_the_true_probabilities_are_found_again(form, shape):
    rng, (as_scores, bias) = np.random.default_rng(1), FORMS[form]
    logits = 3 * rng.standard_normal((1500, shape[0] * shape[1]))
    true = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)  # a draw from their softmax
    best, probabilities = fitted(as_scores(logits), true, shape, bias)
    assert np.abs(probabilities - softmax(logits, axis=1)[np.arange(len(best)), best]).mean() < 0.03


@pytest.mark.parametrize("floor", [None, 1e-3])
def test_tiles_give_the_plain_softmax_and_its_sums(floor, monkeypatch):
    monkeypatch.setattr("czsl.evaluation.scorer.CPU_TILE_SCORES", 4 * 7)
    scores = np.random.default_rng(2).random((4, 30))
    scorer, images, seen = scorer_of(scores, (5, 6))
    expected = softmax(5 * (np.log(scores + floor) if floor else scores) + 0.7 * ~seen, axis=1)

    confidence = Confidence(5, 0.7, floor)
    totals, attributes, objects = confidence.marginals(scorer, images)
    np.testing.assert_allclose(totals, confidence.log_totals(scorer, images), atol=1e-5)
    np.testing.assert_allclose(attributes, expected.reshape(4, 5, 6).sum(axis=2), atol=1e-5)
    np.testing.assert_allclose(objects, expected.reshape(4, 5, 6).sum(axis=1), atol=1e-5)
    in_order = np.take_along_axis(expected, np.argsort(-(scores - 0.3 * ~seen), axis=1), axis=1)
    found = confidence.of_ranking(*scorer.best(images, 29).rankings(), -0.3, totals)
    np.testing.assert_allclose(found, np.minimum.accumulate(in_order, axis=1), atol=1e-5)


def test_a_sketch_is_small_and_stands_for_the_whole_world(monkeypatch):
    monkeypatch.setattr("czsl.evaluation.scorer.CPU_TILE_SCORES", 200 * 500)
    scores = 2 * np.random.default_rng(3).standard_normal((200, 4000))
    scorer, images, seen = scorer_of(scores, (50, 80))
    for sketch, side in zip(sketches(scorer, images), (seen, ~seen), strict=True):
        assert sketch.scores.shape == (200, 2 * KEPT)
        np.testing.assert_allclose(sketch.counts.sum(axis=1), side.sum(), rtol=1e-5)
        ratios = np.exp(logsumexp(sketch.scores, axis=1, b=sketch.counts) - logsumexp(scores[:, side], axis=1))
        assert ratios.mean() == pytest.approx(1, abs=0.02)
        assert ratios.std() < 0.15


def test_few_right_answers_equal_scores_and_no_unseen_pair_stay_sensible():
    true = np.arange(8)
    assert fitted(np.eye(8, 12), true, (3, 4), 0.0, seen_share=1)[1] == pytest.approx(0.91, abs=0.02)
    assert fitted(np.full((8, 12), -1), true, (3, 4), 0.0)[1] == pytest.approx(1 / 12, abs=1e-3)
    assert np.isfinite(fitted(np.where(np.eye(8, 12), 0, -np.inf), true, (3, 4), 1000.0)[1]).all()
