"""A model's scores and embeddings of a whole split, as arrays. Shapes: N images, P pairs, E embedding width."""

import numpy as np
import torch

from czsl.data.vocabulary import World
from czsl.evaluation.calibration import Calibration
from czsl.evaluation.evaluator import Evaluator
from czsl.evaluation.scorer import require_numbers


def split_scores(evaluator: Evaluator, split: str, world: World, calibration: Calibration) -> dict[str, np.ndarray]:
    """The arrays of a score file, with the pairs in the vocabulary's order. No bias is added.

    With several kinds of attribute there is a row for each label, in which the pairs of other kinds score -inf.
    """
    parts = {kind: _scores(own, split, world, calibration.of(kind)) for kind, own in evaluator.by_kind.items()}
    if None in parts:
        return parts[None]
    vocabulary = evaluator.dataset.vocabulary
    pairs = vocabulary.candidates(world, split)
    true_pairs = evaluator.dataset.splits[split].pairs
    scores = np.full((len(true_pairs), len(pairs)), -np.inf, np.float32)
    labels = np.empty(len(true_pairs), np.int64)
    candidates = np.empty(len(pairs), bool)
    for kind, part in parts.items():
        rows, columns = (np.flatnonzero(vocabulary.is_of(kind, these)) for these in (true_pairs, pairs))
        scores[np.ix_(rows, columns)] = part["scores"]
        labels[rows] = columns[part["labels"]]
        candidates[columns] = part["candidates"]
    seen = evaluator.seen[tuple(pairs.T)]
    return {"scores": scores, "pairs": pairs, "seen": seen, "labels": labels, "candidates": candidates}


def _scores(evaluator: Evaluator, split: str, world: World, calibration: Calibration) -> dict[str, np.ndarray]:
    scorer = evaluator.scorer(split, world, [calibration.fusion], calibration.thresholds)
    order = np.argsort(scorer.ids[:-1])
    pairs = scorer.candidates.pairs[order]
    true_pairs = evaluator.dataset.splits[split].pairs
    batches = evaluator.each_batch(split, lambda _, tokens: scorer.dense(scorer.images(tokens)).cpu().numpy()[:, order])
    scores = np.empty((len(true_pairs), len(pairs)), np.float32)
    end = len(true_pairs)
    while batches:  # each is freed once it is copied, as the whole can take gigabytes
        batch = batches.pop()
        require_numbers(batch)
        scores[end - len(batch) : end] = batch
        end = end - len(batch)
    return {
        "scores": scores,
        "pairs": pairs,
        "seen": evaluator.seen[tuple(pairs.T)],
        "labels": np.argsort(order)[scorer.row_of[tuple(true_pairs.T)]],
        "candidates": order < scorer.candidates.ends[-1],
    }


def split_embeddings(evaluator: Evaluator, split: str) -> dict[str, np.ndarray]:
    """`images` [N], their `true` pairs [N, 2] as indices of `attributes` and `objects`, and [N, E] for each path."""
    model = evaluator.model
    samples = evaluator.dataset.splits[split]

    def embed(_: np.ndarray, tokens: torch.Tensor) -> dict[str, np.ndarray]:
        with evaluator.loader.runtime.autocast():
            paths = model.embed(tokens)._asdict()
        return {path: tensor.float().cpu().numpy() for path, tensor in paths.items() if tensor is not None}

    batches = evaluator.each_batch(split, embed)
    embeddings = {path: np.concatenate([batch[path] for batch in batches]) for path in batches[0]}
    for vectors in embeddings.values():
        require_numbers(vectors, "embeddings")
    return {
        "images": np.array(samples.names),
        "attributes": np.array(evaluator.dataset.vocabulary.attributes),
        "objects": np.array(evaluator.dataset.vocabulary.objects),
        "true": samples.pairs,
        **embeddings,
    }
