"""The evaluation protocol on the dense score matrix: a biased copy and a ranking for each bias."""

from itertools import pairwise

import numpy as np
from scipy.integrate import trapezoid


def top_columns(scores, seen, candidates, bias, topk):
    biased = scores + np.where(candidates, np.where(seen, 0, bias), -np.inf).astype(scores.dtype)
    if topk == 1:
        return biased.argmax(axis=1)[:, None]
    return np.argsort(-biased, axis=1)[:, :topk]


def dense_metrics(scores, pairs, seen, labels, candidates=None, topk=1):
    candidates = np.ones(len(seen), dtype=bool) if candidates is None else candidates
    image_is_seen = seen[labels]

    def correct(bias):
        return (top_columns(scores, seen, candidates, bias, topk) == labels[:, None]).any(axis=1) & candidates[labels]

    at_large_bias = correct(1000)
    right = np.flatnonzero(at_large_bias & ~image_is_seen)
    kth_seen = np.sort(scores[np.ix_(right, seen & candidates)], axis=1)[:, -topk]
    gaps = np.sort(kth_seen - scores[right, labels[right]] - 1e-4)
    outcomes = [correct(bias) for bias in gaps[:: max(len(gaps) // 20, 1)]] + [at_large_bias]
    seen_accuracy = np.array([outcome[image_is_seen].mean() for outcome in outcomes])
    unseen_accuracy = np.array([outcome[~image_is_seen].mean() for outcome in outcomes])
    means = 2 * seen_accuracy * unseen_accuracy / np.maximum(seen_accuracy + unseen_accuracy, 1e-12)
    predicted = pairs[top_columns(scores, seen, candidates, 0, topk)]
    attribute, obj = (predicted == pairs[labels][:, None]).any(axis=1).mean(axis=0)
    metrics = {"auc": trapezoid(seen_accuracy, unseen_accuracy), "hm": means.max()}
    metrics |= {"seen": seen_accuracy.max(), "unseen": unseen_accuracy.max(), "attr_acc": attribute, "obj_acc": obj}
    return {name: 100 * float(value) for name, value in metrics.items()}


def feasibility(attributes, objects, seen):
    def cosine(u, v):
        return u @ v / (np.linalg.norm(u) * np.linalg.norm(v))

    scores = np.zeros(seen.shape)
    for a, o in np.argwhere(~seen):
        by_object = max((cosine(objects[o], objects[other]) for other in np.flatnonzero(seen[a])), default=-1)
        by_attribute = max((cosine(attributes[a], attributes[b]) for b in np.flatnonzero(seen[:, o])), default=-1)
        scores[a, o] = (by_object + by_attribute) / 2
    return scores


def by_definition(scores, pairs, seen, labels, candidates=None, topk=1):
    """The protocol word for word, an image at a time, on Python's own numbers. A tie counts against the model."""
    scores, pairs, seen, labels = (np.asarray(values).tolist() for values in (scores, pairs, seen, labels))
    columns = [column for column in range(len(pairs)) if candidates is None or candidates[column]]
    images = list(zip(scores, labels, strict=True))
    seen_images = [(row, true) for row, true in images if seen[true]]
    unseen_images = [(row, true) for row, true in images if not seen[true]]

    def top(row, bias):
        biased = {column: row[column] if seen[column] else row[column] + bias for column in columns}
        first_outside = sorted(biased.values(), reverse=True)[topk]
        return [column for column in columns if biased[column] > first_outside]

    def accuracy(some_images, bias):
        return sum(true in top(row, bias) for row, true in some_images) / len(some_images)

    gaps = []
    for row, true in unseen_images:
        if true in top(row, 1000):
            seen_scores = sorted((row[column] for column in columns if seen[column]), reverse=True)
            gaps.append(seen_scores[topk - 1] - row[true] - 1e-4)
    biases = [*sorted(gaps)[:: max(len(gaps) // 20, 1)], 1000]
    points = [(accuracy(unseen_images, bias), accuracy(seen_images, bias)) for bias in biases]

    metrics = {
        "auc": sum((u1 - u0) * (s0 + s1) / 2 for (u0, s0), (u1, s1) in pairwise(points)),
        "hm": max(2 * u * s / (u + s) if u + s else 0 for u, s in points),
        "seen": max(s for _, s in points),
        "unseen": max(u for u, _ in points),
        "accuracy": accuracy(images, 0),
    }
    for suffix, bias in ("", 0), ("_unseen_bias", 1000):
        for part, name in enumerate(("attr", "obj")):
            hits = [pairs[true][part] in [pairs[column][part] for column in top(row, bias)] for row, true in images]
            metrics[f"{name}_acc{suffix}"] = sum(hits) / len(hits)
    return {name: 100 * value for name, value in metrics.items()}
