"""The searches of `czsl retrieve`: from a text to images, and from an image to pairs and to other images.

Shapes: B images in a batch, N in a gallery.
"""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from czsl.backbones.features import FeatureBackbone
from czsl.data.dataset import Dataset, Samples
from czsl.data.images import BadImage
from czsl.data.layout import read_layout
from czsl.data.pair_files import Pair
from czsl.data.vocabulary import SPLITS, Vocabulary, World
from czsl.evaluation.calibration import Calibration
from czsl.evaluation.scorer import require_numbers
from czsl.inference import predictor
from czsl.inference.arguments import ImageFiles, NewNames
from czsl.inference.names import Concept, NameDisplay, Names, by_kind
from czsl.inference.predictor import PairRanker
from czsl.labels.base import PRIMITIVES, Paths
from czsl.models.fusion import Fusion
from czsl.runs.stored_run import LoadedModel, open_run
from czsl.utils.errors import CzslError
from czsl.utils.output import printable

log = logging.getLogger(__name__)


Among = str | ImageFiles  # a split of the dataset, or any images

Truth = Mapping[str, str]  # "attribute", "object" or both -> the name that a match should have

Features = Callable[[Tensor], Mapping[str, Tensor]]  # tokens [B, T, D] -> what is kept of each image


@dataclass(frozen=True)
class Match:
    """One result of a search: an image, or a pair if `image` is None."""

    image: str | None  # its name in the dataset or the folder
    file: str | None  # None where the dataset is not on disk
    pair: Pair | None  # None for an image without a label
    score: float
    right: bool | None  # None where the query or the match has no label


@dataclass(frozen=True)
class Matches:
    """The results of one search."""

    title: str
    measure: str  # what the scores are
    best_first: Sequence[Match]

    def spelt(self, display: NameDisplay) -> "Matches":
        """With the pairs in the user's spelling alone, as a picture has room for one form only."""
        matches = [replace(match, pair=match.pair and display.spelt(match.pair)) for match in self.best_first]
        return replace(self, best_first=matches)


class Retriever:
    """Searches with a run folder or a checkpoint. `changes` maps dotted keys to values that replace the stored ones."""

    def __init__(self, checkpoint: Path, changes: Mapping[str, Any]) -> None:
        self.run = open_run(checkpoint, changes)
        self.vocabulary = self.run.checkpoint.vocabulary
        self.names = Names(self.vocabulary)
        self.display = NameDisplay(self.run.checkpoint.spellings)

    def by_text(self, text: str, among: Among, topk: int, new_names: NewNames = "auto") -> list[Matches]:
        """The `topk` images that fit `text` best (ADE Fig. 5a), for each way to read it as a pair or a primitive."""
        loaded, concepts = predictor.load_model_for_names(self.run, lambda names: names.concepts(text), new_names)
        display = predictor.name_display(self.run, loaded.model.vocabulary)
        closed = self.run.checkpoint.calibration.get("closed")
        fusion = closed.fusion if closed else loaded.model.fusions()[0]
        truths = {}
        queries = {}
        for concept in concepts:
            truth = Names(loaded.model.vocabulary).spelled(concept)
            kind = next(iter(truth)) if len(truth) == 1 else "pair"
            title = f"Nearest {_described(among)} to the {kind} '{display.text(truth)}'"
            truths[title] = truth
            queries[title] = _build_query(loaded, concept, fusion)
        gallery = self._gallery(loaded, among, lambda tokens: {title: q.scores(tokens) for title, q in queries.items()})
        found = []
        for title, truth in truths.items():
            if display.new_among(truth) and not any(_is_right(entry.pair, truth) for entry in gallery.entries):
                truth = {}  # no label has the new name, so the labels cannot say what is wrong
            found.append(Matches(title, queries[title].measure, gallery.best(gallery.embeddings[title], truth, topk)))
        return found

    def by_image(
        self,
        image: Path,
        label: str | None,
        among: Among,
        topk: int,
        world: World | Literal["auto"],
        bias: float | None,
    ) -> tuple[Pair | None, list[Matches]]:
        """Returns the image's true pair, if that is known, and what is nearest to the image.

        Those are its best pairs (ADE Fig. 5b), the most similar images (ADE Fig. 5c), and the training images that the
        model itself retrieves (RAPR Fig. 4).
        """
        truth = self.names.pair(label) if label is not None else None
        loaded = self.run.load_model()
        tokens = loaded.tokens(predictor.read_pixels(loaded, image)[None])
        embeddings = loaded.embed(tokens)
        world, calibration = predictor.choose_calibration(self.run, world, bias)
        candidates = self.vocabulary.candidates(world, "val", "test")
        rankers = predictor.rankers_by_kind(loaded, world, candidates, calibration)

        known = self._dataset_entries()
        truth = truth or _label_of(image, known)
        if truth is None:
            log.info('The image has no known label, so nothing is marked. Add label="ATTRIBUTE OBJECT" for that.')
        found = []
        for ranker in rankers:
            own = by_kind(truth) if truth and self.vocabulary.kind_of(truth[0]) == ranker.kind else {}
            scores = {(best.attribute, best.object): best.score for best in ranker.rank(tokens, topk)[0]}
            pairs = [Match(None, None, pair, score, _is_right(pair, own)) for pair, score in scores.items()]
            found.append(
                Matches(f"Best pairs{f' of {ranker.kind}' * bool(ranker.kind)}, {world} world", "score", pairs)
            )
        if gallery := self._gallery_if_on_disk(among, known):
            if loaded.model.paths == ("pair",):
                log.warning("This model has no attribute or object embedding, so images are compared as whole pairs.")
            for path, matches in gallery.alike(embeddings, truth, topk, but=str(image)).items():
                found.append(Matches(f"Nearest {_described(among)} by {path}", "cosine", matches))
        files = {entry.name: entry.file for entry in known}
        return truth, found + database_neighbours(loaded, tokens, truth, topk, files)

    def _dataset_entries(self) -> "list[Entry]":
        try:
            dataset = read_layout(self.run.settings.dataset)
        except CzslError as error:
            if "dataset.root" in self.run.changes:
                raise
            log.warning("Going on without the dataset's images and labels. %s", error)
            return []
        return [entry for split in SPLITS for entry in entries_of(dataset.splits[split], dataset.vocabulary)]

    def _gallery_if_on_disk(self, among: Among, known: "list[Entry]") -> "Gallery | None":
        if isinstance(among, str) and not any(os.path.exists(entry.file) for entry in known):
            log.warning("Left out: the nearest %s, as they are not on disk. Set dataset.root.", _described(among))
            return None
        return self._gallery(self.run.load_model(), among)

    def _gallery(self, loaded: LoadedModel, among: Among, features: Features | None = None) -> "Gallery":
        if isinstance(among, str):
            return Gallery.of_split(loaded, self.run.open_dataset([among]), among, features)
        gallery = Gallery.of_files(loaded, [Entry(among.name_of(file), str(file), None) for file in among], features)
        for error in gallery.unreadable:
            log.warning("%s", printable(str(error)))
        if not gallery.entries:
            raise CzslError(f"No image in {among.path} can be read. The warnings above give the causes.")
        return gallery


class Entry(NamedTuple):
    """An image of a gallery, with its true pair if it has one."""

    name: str
    file: str
    pair: Pair | None
    kind: str | None = None  # of its attribute. An image has an entry for each kind.


@dataclass(frozen=True, eq=False)
class Gallery:
    """Embedded images to search among."""

    entries: Sequence[Entry]
    embeddings: Mapping[str, Tensor]  # on the CPU: per path, unit vectors [N, E], unless `features` gave others
    unreadable: Sequence[BadImage] = ()  # of the images that it lacks

    @classmethod
    def of_split(cls, loaded: LoadedModel, dataset: Dataset, split: str, features: Features | None = None) -> "Gallery":
        """Embeds a split through the token cache, so that only the first search runs the backbone."""
        loader = loaded.loader(dataset)
        samples = dataset.splits[split]
        batches = loader.in_order(loader.source(samples.files, split), np.arange(len(samples)), f"Embedding {split}")
        parts = [_features(loaded, inputs, features) for _, inputs in batches]
        return cls(entries_of(samples, dataset.vocabulary), _joined(parts))

    @classmethod
    def of_files(cls, loaded: LoadedModel, entries: Sequence[Entry], features: Features | None = None) -> "Gallery":
        """Embeds any files, and leaves out those that cannot be read."""
        if isinstance(backbone := loaded.model.backbone, FeatureBackbone):
            tokens = backbone.file.tokens([entry.name for entry in entries], loaded.model.reads_patches)
            return cls(entries, _features(loaded, torch.from_numpy(tokens), features))
        files = tqdm([entry.file for entry in entries], "Embedding", leave=False, unit="image", disable=None)
        parts = []
        errors = []
        for batch in predictor.read_batches(loaded, files):
            errors += batch.errors
            if batch.pixels is not None:
                parts.append(_features(loaded, batch.pixels, features))
        readable = [entry for entry, error in zip(entries, errors, strict=True) if error is None]
        return cls(readable, _joined(parts), [error for error in errors if error])

    def best(self, scores: Tensor, truth: Truth, topk: int, but: str | None = None) -> list[Match]:
        """The `topk` entries with the highest `scores` [N], marked by `truth`. `but` is a file to leave out."""
        require_numbers(scores.numpy())
        wanted = next((e.kind for e in self.entries if e.pair and e.pair[0] == truth.get("attribute")), None)
        labelled = {entry.name for entry in self.entries if entry.kind == wanted}
        matches: list[Match] = []
        for row in scores.argsort(descending=True, stable=True).tolist():
            name, file, pair, kind = self.entries[row]
            if wanted and kind != wanted:  # its label says nothing of the query
                pair = None
            is_repeat = kind and ((pair is None and name in labelled) or any(name == m.image for m in matches))
            if not is_repeat and (but is None or not os.path.samefile(file, but)):
                matches.append(Match(name, file, pair, float(scores[row]), _is_right(pair, truth)))
            if len(matches) == topk:
                break
        return matches

    def alike(self, image: Paths, pair: Pair | None, topk: int, but: str | None = None) -> dict[str, list[Match]]:
        """Per primitive, the entries nearest to one embedded image; per pair, for a model without primitive paths."""
        paths = [path for path in PRIMITIVES if path in self.embeddings] or ["pair"]
        cosines = {path: self.embeddings[path] @ image.get(path)[0].cpu() for path in paths}
        return {path: self.best(cosines[path], by_kind(pair, path), topk, but) for path in paths}


def entries_of(samples: Samples, vocabulary: Vocabulary) -> list[Entry]:
    """An entry for each image of a split."""
    pairs = [_pair_names(vocabulary, pair) for pair in samples.pairs.tolist()]
    return list(map(Entry, samples.names, samples.files, pairs, (vocabulary.kind_of(pair[0]) for pair in pairs)))


@torch.no_grad()
def database_neighbours(
    loaded: LoadedModel, tokens: Tensor, pair: Pair | None, topk: int, files: Mapping[str, str]
) -> list[Matches]:
    """The training images that the model retrieves for one image's tokens, if any. `files` is by image name."""
    with loaded.runtime.autocast():
        neighbours = loaded.model.neighbours(tokens)
    if not isinstance(neighbours, Mapping) or not all(_are_neighbours(*item) for item in neighbours.items()):
        raise CzslError(
            f"{type(loaded.model).__name__}.neighbours must return a dict from 'pair', 'attribute' or 'object' to "
            "Neighbours(names, pairs, weights): B lists of K image names, a tensor [B, K, 2] and a tensor [B, K]."
        )
    kind_of = loaded.model.vocabulary.kind_of

    def truth(label: Pair, path: str) -> Truth:
        """An attribute of another kind is neither right nor wrong."""
        return by_kind(pair, path) if path == "object" or not pair or kind_of(label[0]) == kind_of(pair[0]) else {}

    found = []
    for path, (names, pairs, weights) in neighbours.items():
        labels = [_pair_names(loaded.model.vocabulary, indices) for indices in pairs[0].tolist()]
        matches = [
            Match(name, files.get(name), label, weight, _is_right(label, truth(label, path)))
            for name, label, weight in zip(names[0], labels, weights[0].tolist(), strict=True)
        ]
        title = f"Retrieved for the {path}: {min(topk, len(matches))} of {len(matches)} neighbours"
        found.append(Matches(title, "weight", matches[:topk]))
    return found


def as_lines(matches: Matches, pair_text: Callable[[Pair], str] = " ".join) -> str:
    """The matches as a table for a terminal."""
    pairs = [printable(pair_text(match.pair)) if match.pair else "" for match in matches.best_first]
    width = max(map(len, pairs), default=0)
    lines = [f"{printable(matches.title)} ({matches.measure})"]
    for rank, (pair, match) in enumerate(zip(pairs, matches.best_first, strict=True), start=1):
        verdict = {True: "right", False: "wrong", None: ""}[match.right]
        cells = f"{rank:>4}", f"{match.score:>8.4f}", verdict, pair.ljust(width), printable(match.image or "")
        lines.append("  ".join(filter(None, cells)).rstrip())
    return "\n".join(lines)


class _Query(NamedTuple):
    measure: str  # what the scores are
    scores: Callable[[Tensor], Tensor]  # tokens [B, T, D] -> [B]


def _build_query(loaded: LoadedModel, concept: Concept, fusion: Fusion) -> _Query:
    """The embeddings of a model with its own scoring need not lie in the space of its labels."""
    return _own_score(loaded, concept, fusion) if loaded.model.has_own_scoring else _cosine(loaded, concept)


def _cosine(loaded: LoadedModel, concept: Concept) -> _Query:
    is_pair = len(concept) == len(PRIMITIVES)
    if not is_pair and not concept.keys() <= set(loaded.model.paths):
        raise _only_pairs(loaded, concept)
    with loaded.runtime.autocast():
        tables = loaded.model.label_tables(_as_pair(concept))
    if is_pair and tables.pair is not None:
        vectors = {"pair": tables.pair[0]}
    else:
        vectors = {kind: tables.get(kind)[index] for kind, index in concept.items()}

    def cosines(tokens: Tensor) -> Tensor:
        embeddings = loaded.embed(tokens)
        return torch.stack([embeddings.get(path) @ vector for path, vector in vectors.items()]).mean(dim=0)

    return _Query("cosine" if len(vectors) == 1 else "mean cosine", cosines)


def _own_score(loaded: LoadedModel, concept: Concept, fusion: Fusion) -> _Query:
    world = loaded.model.vocabulary.candidates("closed", "val", "test")
    scorer = PairRanker(loaded, "closed", world, Calibration(fusion, None, 0.0), _as_pair(concept)).scorer
    if len(concept) == len(PRIMITIVES):
        return _Query("score", lambda tokens: torch.cat([tile for _, tile in scorer.tiles(scorer.images(tokens))])[0])
    if (primitives := scorer.scoring.primitives) is None:
        raise _only_pairs(loaded, concept)
    ((kind, index),) = concept.items()

    @torch.no_grad()
    def of_primitive(tokens: Tensor) -> Tensor:
        images = scorer.images(tokens)
        with loaded.runtime.autocast():
            scores = primitives(images.state)[PRIMITIVES.index(kind)].T.float()
        return fusion.score(scores, fusion.log_total(scores) if fusion.rule == "probability" else None)[index]

    return _Query("score", of_primitive)


def _as_pair(concept: Concept) -> np.ndarray:
    return np.array([[concept.get(kind, 0) for kind in PRIMITIVES]])


def _only_pairs(loaded: LoadedModel, concept: Concept) -> CzslError:
    return CzslError(
        f"model={loaded.settings.model_name} embeds only whole pairs, not an {next(iter(concept))} "
        "alone. Give an attribute and an object, or use a model such as RAPR or ADE."
    )


def _described(among: Among) -> str:
    return f"{among} images" if isinstance(among, str) else f"images in {among.path.name}"


def _label_of(image: Path, known: list[Entry]) -> Pair | None:
    namesakes = (entry for entry in known if os.path.basename(entry.file) == image.name)
    return next((entry.pair for entry in namesakes if os.path.exists(entry.file) and image.samefile(entry.file)), None)


def _is_right(pair: Pair | None, truth: Truth) -> bool | None:
    return truth.items() <= by_kind(pair).items() if pair and truth else None


def _pair_names(vocabulary: Vocabulary, pair: Sequence[int]) -> Pair:
    return vocabulary.attributes[pair[0]], vocabulary.objects[pair[1]]


def _are_neighbours(path: object, found: object) -> bool:
    """Of one image."""
    match found:
        case ([[*names]], Tensor() as pairs, Tensor() as weights):
            return path in Paths._fields and pairs.shape == (1, len(names), 2) and weights.shape == (1, len(names))
    return False


def _features(loaded: LoadedModel, inputs: Tensor, features: Features | None) -> dict[str, Tensor]:
    tokens = loaded.tokens(inputs)
    described = features(tokens) if features else loaded.embed(tokens)._asdict()
    return {key: tensor.cpu() for key, tensor in described.items() if tensor is not None}


def _joined(parts: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    return {path: torch.cat([part[path] for part in parts]) for path in parts[0]} if parts else {}
