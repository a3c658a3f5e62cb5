"""Metrics from a score matrix: against the field's evaluator, two plain transcriptions and a hand-worked example."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from czsl import CzslError, evaluate_scores
from tests.helpers import SHARED, needs_shared
from tests.plain.protocol import by_definition, dense_metrics

CASES = ("zappos_closed", "zappos_open", "cosine_scale", "logit_scale", "few_correct", "no_unseen_correct")
seeds = st.integers(0, 2**31)
quickly = settings(max_examples=25, derandomize=True, deadline=None, database=None)


def random_problem(seed, images=120):
    rng = np.random.default_rng(seed)
    pairs = np.argwhere(np.ones((6, 7)))
    seen = rng.permutation(len(pairs)) < 18
    labels = rng.integers(len(pairs), size=images)
    scores = rng.standard_normal((images, len(pairs)))
    scores[np.arange(images), labels] += 2
    return {"scores": scores, "pairs": pairs, "seen": seen, "labels": labels}


def metrics_of(problem, **options):
    return evaluate_scores(**problem, **options, intervals=False)


def assert_agree(metrics, expected, tolerance=1e-6):
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=tolerance)


def headline(metrics):
    return {name: metrics[name] for name in ("auc", "hm", "seen", "unseen", "exact_auc", "exact_hm")}


@needs_shared
@pytest.mark.parametrize("case", CASES)
def test_matches_the_fields_evaluator(case):
    expected = json.loads((SHARED / "data/protocol/expected.json").read_text())
    assert set(expected) == set(CASES)
    problem = dict(np.load(SHARED / f"data/protocol/{case}.npz"))
    for top, values in expected[case].items():
        assert_agree(metrics_of(problem, topk=int(top.removeprefix("top"))), values, 0.01)


@needs_shared
@pytest.mark.parametrize("case", ["few_correct", "no_unseen_correct"])
def test_the_transcription_matches_the_fields_evaluator(case):
    problem = dict(np.load(SHARED / f"data/protocol/{case}.npz"))
    for top, values in json.loads((SHARED / "data/protocol/expected.json").read_text())[case].items():
        assert_agree(by_definition(**problem, topk=int(top.removeprefix("top"))), values, 0.01)


def with_unseen_wrong(problem, but):
    rows = np.flatnonzero(~problem["seen"][problem["labels"]])[but:]
    problem["scores"][rows, problem["labels"][rows]] = -9
    return problem


KINDS = {
    "open world": lambda p: p,
    "closed world": lambda p: p | {"candidates": p["seen"] | np.isin(np.arange(42), p["labels"][:20])},
    "cosines": lambda p: p | {"scores": (0.05 * p["scores"] + 0.1 * p["seen"]).astype(np.float32)},
    "logits": lambda p: p | {"scores": 20 * p["scores"] + 30 * p["seen"]},
    "probabilities": lambda p: p | {"scores": softmax(2 * p["scores"], axis=1)},
    "ties": lambda p: p | {"scores": p["scores"].round(1)},
    "few unseen images right": lambda p: with_unseen_wrong(p, but=8),
    "no unseen image right": lambda p: with_unseen_wrong(p, but=0),
}


@pytest.mark.parametrize("topk", [1, 3, 5])
@pytest.mark.parametrize("kind", KINDS)
def test_equals_the_transcribed_protocol(kind, topk):
    problem = KINDS[kind](random_problem(3, images=200))
    assert_agree(metrics_of(problem, topk=topk), by_definition(**problem, topk=topk))


def test_a_hand_worked_curve():
    # The seen images stay right up to a bias of 2 and of 4; the unseen ones turn right at 1 and at 3.
    scores = [[2.0, 0], [4, 0], [1, 0], [3, 0]]
    metrics = evaluate_scores(scores, [[0, 0], [1, 0]], [True, False], [0, 0, 1, 1])
    assert metrics["curve"]["bias"] == pytest.approx([0.9999, 2.9999, 1000])
    assert (metrics["curve"]["seen"], metrics["curve"]["unseen"]) == ([100, 50, 0], [0, 50, 100])
    assert_agree(metrics, {"auc": 50, "hm": 50, "exact_auc": 75, "exact_hm": 200 / 3, "attr_acc": 50, "obj_acc": 100})


@quickly
@given(seed=seeds, topk=st.sampled_from([1, 2, 3, 17]), filtered=st.booleans())
def test_equals_the_dense_protocol(seed, topk, filtered):
    problem = random_problem(seed)
    if filtered:
        problem["candidates"] = problem["seen"] | (np.random.default_rng(seed).random(42) < 0.7)
    assert_agree(metrics_of(problem, topk=topk), dense_metrics(**problem, topk=topk))


@quickly
@given(seed=seeds)
def test_order_and_a_shift_per_image_change_nothing(seed):
    problem, rng = random_problem(seed), np.random.default_rng(seed)
    rows, columns = rng.permutation(120), rng.permutation(42)
    shuffled = {
        "scores": problem["scores"][rows][:, columns] + rng.normal(size=(120, 1)),
        "pairs": problem["pairs"][columns],
        "seen": problem["seen"][columns],
        "labels": np.argsort(columns)[problem["labels"][rows]],
    }
    assert_agree(metrics_of(shuffled), headline(metrics_of(problem)))


@quickly
@given(seed=seeds)
def test_the_exact_curve_is_that_of_trying_every_bias(seed):
    problem = random_problem(seed, images=40)
    scores, seen, labels = problem["scores"], problem["seen"], problem["labels"]
    turns = np.sort(scores[:, seen].max(axis=1) - scores[:, ~seen].max(axis=1))
    right = np.array([(scores + bias * ~seen).argmax(axis=1) == labels for bias in [-100, *(turns + 1e-9)]])
    on_seen, on_unseen = right[:, seen[labels]].mean(axis=1), right[:, ~seen[labels]].mean(axis=1)
    best_mean = np.max(2 * on_seen * on_unseen / np.maximum(on_seen + on_unseen, 1e-12))
    area = np.diff(on_unseen) @ on_seen[1:]
    assert_agree(metrics_of(problem), {"exact_auc": 100 * area, "exact_hm": 100 * best_mean})


def test_constant_scores_are_never_right():
    problem = random_problem(0) | {"scores": np.zeros((120, 42))}
    assert_agree(metrics_of(problem, topk=3), dict.fromkeys(("auc", "seen", "unseen", "attr_acc", "obj_acc"), 0))


def test_tiny_float32_scores_survive_the_large_bias():
    problem = random_problem(0)
    tiny = problem | {"scores": (problem["scores"] * 1e-9).astype(np.float32)}
    names = "unseen", "exact_auc", "attr_acc_unseen_bias", "obj_acc_unseen_bias"
    assert_agree(metrics_of(tiny), {name: metrics_of(problem)[name] for name in names})


@pytest.mark.parametrize("topk", [1, 3])
@pytest.mark.parametrize("factor", [1e-12, 1e-5, 1e-4, 5e-4, 2e-3, 1e-2, 100, 500, 2e3, 1e8])
def test_the_size_of_the_scores_does_not_decide_the_figures(factor, topk):
    problem = random_problem(1, images=2000)
    expected = metrics_of(problem, topk=topk)
    found = metrics_of(problem | {"scores": (problem["scores"] * factor).astype(np.float32)}, topk=topk)
    assert_agree(found, headline(expected) | {"attr_acc_unseen_bias": expected["attr_acc_unseen_bias"]}, 1)
    assert found["best_bias"] / factor == pytest.approx(expected["best_bias"], abs=0.3)
    if not 1e-4 < factor < 2e3:
        assert 0.1 < found["score_unit"] / factor < 10
    assert "score_unit" not in expected


@pytest.mark.parametrize(("seen", "unseen"), [(5, 5), (19, 200), (200, 19), (20, 20)])
def test_an_interval_needs_twenty_images_of_each_kind(seen, unseen):
    problem = random_problem(0, images=600)
    is_seen = problem["seen"][problem["labels"]]
    rows = np.concatenate([np.flatnonzero(is_seen)[:seen], np.flatnonzero(~is_seen)[:unseen]])
    metrics = evaluate_scores(**problem | {name: problem[name][rows] for name in ("scores", "labels")})
    assert (metrics["seen_images"], metrics["unseen_images"]) == (seen, unseen)
    assert ("auc_interval" in metrics) == ("hm_interval" in metrics) == (seen == unseen == 20)


@pytest.mark.parametrize(("kept", "lacking"), [("seen", "unseen"), ("unseen", "seen")])
def test_a_one_sided_split_has_its_accuracy_and_a_reason(kept, lacking):
    problem = random_problem(0)
    side = problem["seen"] == (kept == "seen")
    rows = side[problem["labels"]]
    scores, labels = problem["scores"][rows], problem["labels"][rows]
    metrics = metrics_of(problem | {"scores": scores, "labels": labels})
    assert metrics[kept] == pytest.approx(100 * np.mean(np.where(side, scores, -np.inf).argmax(axis=1) == labels))
    assert (metrics["auc"], metrics["hm"], metrics[lacking]) == (None, None, None)
    assert f"no {lacking} images" in metrics["note"]


def test_intervals_hold_the_estimate_and_narrow_with_more_images(all_resamples):
    few, many = (evaluate_scores(**random_problem(0, images)) for images in (200, 3200))
    for name in "auc", "hm":
        assert all(m[f"{name}_interval"][0] < m[name] < m[f"{name}_interval"][1] for m in (few, many))
        assert np.ptp(many[f"{name}_interval"]) == pytest.approx(np.ptp(few[f"{name}_interval"]) / 4, rel=0.4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": np.full((120, 42), np.nan)}, r"scores\[0, 0\] is NaN"),
        ({"scores": np.zeros(42)}, "shape"),
        ({"labels": np.full(120, 42)}, "labels holds 42"),
        ({"labels": np.full(120, 0.5)}, "whole numbers"),
        ({"seen": np.ones(41, dtype=bool)}, r"seen must have shape \[42\]"),
        ({"pairs": np.zeros((42, 2), dtype=int)}, "twice"),
        ({"candidates": np.zeros(42, dtype=bool)}, "false everywhere"),
    ],
)
def test_malformed_arrays_are_named(change, message):
    with pytest.raises(CzslError, match=message):
        metrics_of(random_problem(0) | change)


@pytest.mark.parametrize("topk", [1, 20])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinite")])
def test_one_bad_score_is_found_in_any_column(topk, value, word):
    problem = random_problem(0) | {"candidates": np.arange(42) % 3 > 0}
    for column in range(42):
        scores = problem["scores"].copy()
        scores[7, column] = value
        with pytest.raises(CzslError, match=rf"scores\[7, {column}\] is {word}"):
            evaluate_scores(**problem | {"scores": scores}, topk=topk)
