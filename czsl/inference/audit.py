"""Which labels of a dataset are probably wrong. Shapes: N labels, D width, C classes.

The images are dealt into folds, and each fold is judged by classifiers that saw only the others. They read the
pretrained backbone's global token, since a run's own weights have learnt the training labels, wrong ones included.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.data.dataset import Dataset, Samples
from czsl.data.loader import progress
from czsl.data.pair_files import Pair
from czsl.data.sampler import sample_evenly
from czsl.data.vocabulary import SPLITS
from czsl.evaluation.familiarity import global_token
from czsl.inference.names import NameDisplay
from czsl.models.builder import ModelBuilder
from czsl.runs.checkpoint import require_backbone
from czsl.runs.stored_run import LoadedModel, StoredRun
from czsl.utils.output import as_csv

FOLDS = 10
MOST_EXAMPLES = 4096  # that one fold's classifier is fitted to
RIDGE = 1.0
CONFUSION_DECAY = 0.02
PRIOR_DECAY = 0.3
RANDOM_LABELS = 0.06  # the share that the second step need not explain
COLUMNS = ("image", "attribute", "object", "suggested_attribute", "suggested_object", "suspicion", "split")


class Suspect(NamedTuple):
    """One label of one image, as judged by the others."""

    image: str
    file: str
    pair: Pair
    suggested: Pair
    suspicion: float  # 1 - the probability of its attribute or of its object, whichever is lower
    split: str
    kind: str | None


def audit(run: StoredRun) -> tuple[list[Suspect], NameDisplay]:
    """Every label of the dataset at the run's `dataset.root`, the most suspect first, and the names' spellings."""
    dataset = run.open_dataset(SPLITS)
    vocabulary = dataset.vocabulary
    parts = [dataset.splits[split] for split in SPLITS]
    names = [name for part in parts for name in part.names]
    samples = Samples(names, [file for part in parts for file in part.files], np.vstack([p.pairs for p in parts]))
    tokens = _pretrained_tokens(run, dataset, samples.files)
    photos = _photo_numbers(dataset, samples.files)
    folds = np.random.default_rng(0).permutation(photos.max() + 1)[photos] % FOLDS

    suggested = samples.pairs.copy()
    log_probabilities = np.zeros(len(samples))
    of_kinds = [(0, np.flatnonzero(vocabulary.is_of(kind, samples.pairs))) for kind in vocabulary.kinds or [None]]
    for column, rows in *of_kinds, (1, np.arange(len(samples))):
        suggested[rows, column], own = judge(samples.pairs[rows], column, folds[rows], _narrowed(tokens, rows))
        log_probabilities[rows] = np.minimum(log_probabilities[rows], own)

    def named(pair: np.ndarray) -> Pair:
        return vocabulary.attributes[pair[0]], vocabulary.objects[pair[1]]

    splits = np.repeat(SPLITS, list(map(len, parts))).tolist()
    suspects = []
    for row in np.argsort(log_probabilities, kind="stable"):
        pair = named(samples.pairs[row])
        verdict = named(suggested[row]), float(-np.expm1(log_probabilities[row]))
        suspects.append(
            Suspect(names[row], samples.files[row], pair, *verdict, splits[row], vocabulary.kind_of(pair[0]))
        )
    return suspects, NameDisplay(dataset.spellings)


def judge(
    pairs: np.ndarray, column: int, folds: np.ndarray, tokens: Callable[[np.ndarray], Tensor]
) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest label [N] of each image, and the log probability [N] of its own, by the other folds.

    Args:
        pairs: [N, 2], the labels.
        column: 0 judges the attributes, and 1 the objects.
        folds: [N], each image's.
        tokens: rows -> their global tokens [rows, D].

    A label that no other fold has has nothing to speak for it, so it is suspect: it may be a typo.
    """
    names, labels = np.unique(pairs[:, column], return_inverse=True)
    targets = torch.from_numpy(labels)
    turns = [(np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)) for fold in np.unique(folds)]
    turns = [(own, others) for own, others in turns if len(others)]
    votes = torch.zeros(len(labels), len(names))
    for own, others in progress(turns, "Judging labels"):
        if len(others) > MOST_EXAMPLES:
            each = max(MOST_EXAMPLES // len(names), 1)
            others = others[sample_evenly(pairs[others], column, each, np.random.default_rng(0))]
        classify = _kernel_classifier(tokens(others), F.one_hot(targets[others], len(names)).float())
        for rows in np.array_split(own, -(-len(own) // MOST_EXAMPLES)):
            votes[rows] = classify(tokens(rows))

    objects = torch.from_numpy(pairs[:, 1] * (column == 0))  # an object is not judged by its own label
    likeliest = labels.copy()
    of_own = np.zeros(len(labels))
    for own, others in turns:
        few = np.random.default_rng(0).permutation(others)[: 4 * MOST_EXAMPLES]
        logs = _confusions(votes[few], objects[few], targets[few], int(objects.max()) + 1)(votes[own], objects[own])
        likeliest[own] = logs.argmax(dim=1).numpy()
        of_own[own] = logs.gather(1, targets[own, None])[:, 0].numpy()
    return names[likeliest], of_own


def _kernel_classifier(tokens: Tensor, one_hot: Tensor) -> Callable[[Tensor], Tensor]:
    """Kernel ridge regression with a Gaussian kernel: tokens [B, D] -> votes [B, C], on the CPU."""
    one_hot = one_hot.to(tokens.device)
    mean = tokens.mean(dim=0)
    deviation = tokens.std(dim=0, correction=0).clamp(min=1e-6)
    # Few channels tell colours apart. So each counts by the share of its variance that lies between the classes.
    sums = one_hot.T @ ((tokens - mean) / deviation)
    shares = (sums.square() / one_hot.sum(dim=0).clamp(min=1)[:, None]).sum(dim=0)
    scale = (shares / shares.sum().clamp(min=1e-12)).sqrt() / deviation
    examples = (tokens - mean) * scale

    def kernel(points: Tensor) -> Tensor:
        return (-torch.cdist(points, examples).square() / 2).exp()

    gram = kernel(examples)
    gram.diagonal().add_(RIDGE)
    weights = torch.cholesky_solve(one_hot, torch.linalg.cholesky(gram))
    return lambda others: (kernel((others - mean) * scale) @ weights).cpu()


def _confusions(votes: Tensor, objects: Tensor, targets: Tensor, count: int) -> Callable[[Tensor, Tensor], Tensor]:
    """Votes [B, C] and objects [B], of `count` -> log probabilities [B, C].

    It learns which labels pass for each other, so navy for blue is less suspect than red, and which an object has.
    """
    classes = votes.shape[1]
    shapes = (), (classes, classes), (classes,), (count, classes)
    scale, mixing, bias, prior = parameters = [torch.zeros(shape, requires_grad=True) for shape in shapes]

    def log_probabilities(of: Tensor, among: Tensor) -> Tensor:
        return (scale * of + of @ mixing + bias + prior[among]).log_softmax(dim=1)

    def loss() -> Tensor:
        optimizer.zero_grad()
        own = log_probabilities(votes, objects).gather(1, targets[:, None]).exp()
        decay = CONFUSION_DECAY * (mixing.square().sum() + bias.square().sum() + scale.square())
        decay = decay + PRIOR_DECAY * prior.square().sum()
        total = (decay - ((1 - RANDOM_LABELS) * own + RANDOM_LABELS / classes).log().sum()) / len(votes)
        total.backward()
        return total

    optimizer = torch.optim.LBFGS(parameters, max_iter=60, line_search_fn="strong_wolfe")
    optimizer.step(loss)
    return lambda of, among: log_probabilities(of, among).detach()


def _pretrained_tokens(run: StoredRun, dataset: Dataset, files: Sequence[str]) -> Callable[[np.ndarray], Tensor]:
    """Rows -> the global tokens of those `files`, through the run's token cache."""
    checkpoint = run.checkpoint
    runtime = run.choose_runtime()
    model = ModelBuilder(run.settings).build_blank(checkpoint.vocabulary, checkpoint.label_width)
    require_backbone(checkpoint, model.backbone, run.settings.backbone.get("name") or run.settings.feature_file)
    model.reads_patches = model.reads_pixels = False  # only its backbone is used
    loader = LoadedModel(run.settings, model.to(runtime.device).eval(), None, runtime).loader(dataset)
    loader.expect([files])
    table = torch.empty(len(files), model.backbone.width, dtype=torch.float16)
    for rows, inputs in loader.in_order(loader.source(files, "all"), np.arange(len(files)), "Reading tokens"):
        with torch.no_grad(), runtime.autocast():
            table[rows] = global_token(model.backbone.tokens(inputs, patches=False)).to(table)
    return lambda rows: table[rows].to(runtime.device).float()


def _narrowed(tokens: Callable[[np.ndarray], Tensor], rows: np.ndarray) -> Callable[[np.ndarray], Tensor]:
    return lambda places: tokens(rows[places])


def _photo_numbers(dataset: Dataset, files: Sequence[str]) -> np.ndarray:
    """Equal for equal content, which must not vouch for itself from another fold."""
    return np.unique([digest.hex() for digest in dataset.digests_of(files)], return_inverse=True)[1]


def suspects_csv(suspects: Sequence[Suspect]) -> str:
    """The text of suspects.csv."""
    has_kinds = suspects[0].kind is not None
    rows = ([s.image, *s.pair, *s.suggested, round(s.suspicion, 6), s.split, *[s.kind] * has_kinds] for s in suspects)
    return as_csv([*COLUMNS, *["kind"] * has_kinds], rows)
