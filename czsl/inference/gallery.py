"""Embedded images to search among, and the training images that a model retrieves by itself."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from czsl.data.dataset import Dataset, Samples
from czsl.data.images import BadImage
from czsl.data.vocabulary import Vocabulary
from czsl.evaluation.scorer import require_numbers
from czsl.inference.embedding import embed, read_batches, tokens_of
from czsl.inference.matches import Match, Matches, Pair, Truth, as_truth, is_right
from czsl.labels.base import PRIMITIVES, Paths
from czsl.runs.load import LoadedModel
from czsl.utils.errors import CzslError

Describe = Callable[[Tensor], Mapping[str, Tensor]]  # tokens [B, T, D] -> what is kept of each image


class Entry(NamedTuple):
    name: str
    file: str
    pair: Pair | None


def pair_names(vocabulary: Vocabulary, pair: Sequence[int]) -> Pair:
    return vocabulary.attributes[pair[0]], vocabulary.objects[pair[1]]


def entries_of(samples: Samples, vocabulary: Vocabulary) -> list[Entry]:
    pairs = [pair_names(vocabulary, pair) for pair in samples.pairs.tolist()]
    return list(map(Entry, samples.names, samples.files, pairs))


@dataclass(frozen=True, eq=False)
class Gallery:
    entries: Sequence[Entry]
    embeddings: Mapping[str, Tensor]  # on the CPU: per path, unit vectors [N, E], unless `describe` gave others
    unreadable: Sequence[BadImage] = ()  # of the images that it lacks

    @classmethod
    def of_split(
        cls, trained: LoadedModel, dataset: Dataset, split: str, describe: Describe | None = None
    ) -> "Gallery":
        """Through the token cache, so that only the first search runs the backbone."""
        loader, samples = trained.loader(), dataset.splits[split]
        batches = loader.in_order(loader.source(samples.files, split), np.arange(len(samples)), f"Embedding {split}")
        parts = [_described(trained, inputs, describe) for _, inputs in batches]
        return cls(entries_of(samples, dataset.vocabulary), _joined(parts))

    @classmethod
    def of_files(cls, trained: LoadedModel, entries: Sequence[Entry], describe: Describe | None = None) -> "Gallery":
        files = tqdm([entry.file for entry in entries], "Embedding", leave=False, unit="image", disable=None)
        parts, errors = [], []
        for batch in read_batches(trained, files):
            errors += batch.errors
            if batch.pixels is not None:
                parts.append(_described(trained, batch.pixels, describe))
        readable = [entry for entry, error in zip(entries, errors, strict=True) if error is None]
        return cls(readable, _joined(parts), [error for error in errors if error])

    def best(self, scores: Tensor, truth: Truth, topk: int, but: str | None = None) -> list[Match]:
        """By `scores` [N]. `but` is a file to leave out."""
        require_numbers(scores.numpy())
        matches: list[Match] = []
        for row in scores.argsort(descending=True, stable=True).tolist():
            name, file, pair = self.entries[row]
            if but is None or not os.path.samefile(file, but):
                matches.append(Match(name, file, pair, float(scores[row]), is_right(pair, truth)))
            if len(matches) == topk:
                break
        return matches

    def alike(self, image: Paths, pair: Pair | None, topk: int, but: str | None = None) -> dict[str, list[Match]]:
        """Per primitive, the entries nearest to one embedded image; per pair, for a model without primitive paths."""
        paths = [path for path in PRIMITIVES if path in self.embeddings] or ["pair"]
        cosines = {path: self.embeddings[path] @ image.get(path)[0].cpu() for path in paths}
        return {path: self.best(cosines[path], as_truth(pair, path), topk, but) for path in paths}


@torch.no_grad()
def database_neighbours(
    trained: LoadedModel, tokens: Tensor, pair: Pair | None, topk: int, files: Mapping[str, str]
) -> list[Matches]:
    """Behind the prediction for one image; none for a model that retrieves nothing. `files` is by image name."""
    with trained.runtime.autocast():
        neighbours = trained.model.neighbours(tokens)
    if not isinstance(neighbours, Mapping) or not all(_are_neighbours(*item) for item in neighbours.items()):
        raise CzslError(
            f"{type(trained.model).__name__}.neighbours must return a dict from 'pair', 'attribute' or 'object' to "
            "Neighbours(names, pairs, weights): B lists of K image names, a tensor [B, K, 2] and a tensor [B, K]."
        )
    found = []
    for path, (names, pairs, weights) in neighbours.items():
        labels = [pair_names(trained.model.vocabulary, indices) for indices in pairs[0].tolist()]
        matches = [
            Match(name, files.get(name), label, weight, is_right(label, as_truth(pair, path)))
            for name, label, weight in zip(names[0], labels, weights[0].tolist(), strict=True)
        ]
        title = f"Retrieved for the {path}: {min(topk, len(matches))} of {len(matches)} neighbours"
        found.append(Matches(title, "weight", matches[:topk]))
    return found


def _are_neighbours(path: object, found: object) -> bool:
    """Of one image."""
    match found:
        case ([[*names]], Tensor() as pairs, Tensor() as weights):
            return path in Paths._fields and pairs.shape == (1, len(names), 2) and weights.shape == (1, len(names))
    return False


def _described(trained: LoadedModel, inputs: Tensor, describe: Describe | None) -> dict[str, Tensor]:
    tokens = tokens_of(trained, inputs)
    described = describe(tokens) if describe else embed(trained, tokens)._asdict()
    return {key: tensor.cpu() for key, tensor in described.items() if tensor is not None}


def _joined(parts: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    return {path: torch.cat([part[path] for part in parts]) for path in parts[0]} if parts else {}
