"""The evaluation protocol on the dense score matrix: a biased copy and a ranking for each bias."""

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
