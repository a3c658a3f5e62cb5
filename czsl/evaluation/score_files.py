"""The protocol for any model's [N, P] scores, as arrays or in an .npz file, with NumPy alone."""

import logging
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from czsl.evaluation.metrics import Ranking, Summary, compute_metrics
from czsl.utils.errors import CzslError, brief

log = logging.getLogger(__name__)

CHUNK_SCORES = 2**18  # small enough to stay in the processor's cache, with its masked copy
THREADS = 2  # NumPy releases the interpreter lock during each pass over a chunk
MOST_ARGMAX_PASSES = 16  # up to here, repeated argmax beats a partial sort

REQUIRED = ("scores", "pairs", "seen", "labels")
OPTIONAL = ("candidates",)
_HOW = "Write it with numpy.savez(FILE, scores=..., pairs=..., seen=..., labels=...)."


def evaluate_scores(
    scores: ArrayLike,
    pairs: ArrayLike,
    seen: ArrayLike,
    labels: ArrayLike,
    candidates: ArrayLike | None = None,
    *,
    topk: int = 1,
    intervals: bool = True,
) -> dict[str, Any]:
    """Evaluates any model's scores of N images and P pairs, by the protocol of Purushwalkam et al. (2019).

    A bias is added to the unseen pairs' scores and swept, which gives a curve of seen against unseen accuracy.

    Args:
        scores: float [N, P], higher is better. Read in chunks, so a memory-mapped array works.
        pairs: int [P, 2], the attribute and object index of each column.
        seen: bool [P], whether a column is a training pair.
        labels: int [N], each image's true column.
        candidates: bool [P], the columns that may be predicted; by default all.
        topk: an image is right if its true pair is among this many best.
        intervals: whether to add bootstrap intervals for AUC and HM. They need 20 seen and 20 unseen images.

    Returns:
        In percent: `auc`, the area under that curve; `hm`, `seen` and `unseen`, the best harmonic mean and the best
        accuracies on it; `attr_acc`, `obj_acc` and `accuracy`, at bias 0; and the other keys of `Metrics`.
        `auc` and `hm` are None unless there are images of both seen and unseen pairs.

    Raises:
        CzslError: if the shapes disagree, an index is out of range, or a score is NaN or +inf.

    Example:
        scores = [[0.9, 0.1], [0.4, 0.6]]
        evaluate_scores(scores, pairs=[[0, 0], [0, 1]], seen=[True, False], labels=[0, 1])["accuracy"]  # 100.0
    """
    return compute_metrics(summarise(scores, pairs, seen, labels, candidates, topk=topk), intervals=intervals)


def summarise(
    scores: ArrayLike,
    pairs: ArrayLike,
    seen: ArrayLike,
    labels: ArrayLike,
    candidates: ArrayLike | None = None,
    *,
    topk: int,
) -> Summary:
    """Checks the arguments of `evaluate_scores`, and ranks each image's pairs."""
    scores = np.asarray(scores)
    if scores.ndim != 2 or scores.dtype.kind not in "fiu" or 0 in scores.shape:
        raise CzslError(f"scores must be numbers of shape [images, pairs], not {scores.dtype} {list(scores.shape)}.")
    images, columns = scores.shape
    if not 1 <= topk <= columns:
        raise CzslError(f"topk must be from 1 to the number of pairs, {columns}, not {topk}.")
    pairs = _whole_numbers("pairs", pairs, (columns, 2))
    labels = _whole_numbers("labels", labels, (images,), below=columns)
    seen = _whole_numbers("seen", seen, (columns,), below=2).astype(bool)
    candidates = np.ones(columns, dtype=bool) if candidates is None else candidates
    candidates = _whole_numbers("candidates", candidates, (columns,), below=2).astype(bool)
    if not candidates.any():
        raise CzslError("candidates is false everywhere. Mark the columns that may be predicted, or leave it out.")

    objects = int(pairs[:, 1].max()) + 1
    ids = pairs[:, 0] * objects + pairs[:, 1]
    repeated = np.flatnonzero(np.diff(np.sort(ids)) == 0)
    if len(repeated):
        pair = divmod(int(np.sort(ids)[repeated[0]]), objects)
        raise CzslError(f"pairs lists {pair} twice. Give each pair one column.")

    best_seen, best_unseen = _rank(scores, ids, seen & candidates, ~seen & candidates, topk + 1)
    true_scores = np.where(candidates[labels], scores[np.arange(images), labels], -np.inf)
    if ruled_out := int((~candidates[labels]).sum()):
        log.warning("The true pair of %d of %d images is not in candidates, so they count as wrong.", ruled_out, images)
    return Summary(best_seen, best_unseen, true_scores, ids[labels], seen[labels], objects)


def _whole_numbers(name: str, values: ArrayLike, shape: tuple[int, ...], below: int = 2**31) -> np.ndarray:
    array = np.asarray(values)
    if array.shape != shape:
        raise CzslError(f"{name} must have shape {list(shape)} to match scores, not {list(array.shape)}.")
    if array.dtype.kind not in "biuf" or (array.dtype.kind == "f" and not np.array_equal(array, np.round(array))):
        raise CzslError(f"{name} must hold {'booleans' if name in ('seen', 'candidates') else 'whole numbers'}.")
    wrong = array[(array < 0) | (array >= below)]
    if len(wrong):
        raise CzslError(f"{name} holds {wrong[0]}; its values must lie from 0 to {below - 1}.")
    return array.astype(np.int64)


def _rank(
    scores: np.ndarray, ids: np.ndarray, seen: np.ndarray, unseen: np.ndarray, count: int
) -> tuple[Ranking, Ranking]:
    """Each row's `count` best scores among the `seen` columns, and among the `unseen` ones."""
    dtype = np.result_type(scores.dtype, np.float32)
    shape = (len(scores), count)
    best_seen, best_unseen = (Ranking(np.full(shape, -np.inf, dtype), np.full(shape, -1)) for _ in range(2))
    seen_columns = np.flatnonzero(seen)
    mask = np.where(unseen, 0, -np.inf).astype(dtype)
    seen_ids = ids[seen_columns]
    step = max(CHUNK_SCORES // scores.shape[1], 1)
    # The seen columns are few, so those of many chunks are ranked together.
    long_step = step * max(scores.shape[1] // max(len(seen_columns), 1), 1)

    def rank_block(first: int) -> None:
        block = scores[first : first + long_step]
        buffer = np.empty((step, scores.shape[1]), dtype)
        gathered = np.empty((len(block), len(seen_columns)), dtype)
        with np.errstate(invalid="ignore"):
            for start in range(0, len(block), step):
                chunk = block[start : start + step]
                rows = slice(first + start, first + start + step)
                masked = np.add(chunk, mask, out=buffer[: len(chunk)])  # cheaper than gathering the unseen columns
                _take_best(masked, ids, best_unseen.scores[rows], best_unseen.pairs[rows])
                gathered[start : start + len(chunk)] = chunk.take(seen_columns, axis=1, mode="clip")  # skips a check
        rows = slice(first, first + long_step)
        _take_best(gathered, seen_ids, best_seen.scores[rows], best_seen.pairs[rows])

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(rank_block, range(0, len(scores), long_step)))

    # A NaN or +inf in any column survives the mask and ranks first, so no pass over the scores need look for one.
    for row in np.flatnonzero(~(best_unseen.scores < np.inf).all(axis=1)):
        column = np.argmin(scores[row] < np.inf)
        value = "NaN" if np.isnan(scores[row, column]) else "infinite"
        raise CzslError(f"scores[{row}, {column}] is {value}. Check the model that gave these scores.")
    return best_seen, best_unseen


def _take_best(chunk: np.ndarray, ids: np.ndarray, scores_out: np.ndarray, pairs_out: np.ndarray) -> None:
    """Writes each row's best scores and their pairs, in order. Destroys `chunk`."""
    count = min(scores_out.shape[1], chunk.shape[1])
    rows = np.arange(len(chunk))
    if count > MOST_ARGMAX_PASSES:
        columns = np.argpartition(chunk, -count, axis=1)[:, -count:]
        columns = np.take_along_axis(columns, np.argsort(-chunk[rows[:, None], columns], axis=1), axis=1)
        scores_out[:, :count] = chunk[rows[:, None], columns]
        pairs_out[:, :count] = ids[columns]
        return
    for place in range(count):
        columns = chunk.argmax(axis=1)
        scores_out[:, place] = chunk[rows, columns]
        pairs_out[:, place] = ids[columns]
        chunk[rows, columns] = -np.inf


def evaluate_score_file(path: Path, topk: int) -> dict[str, Any]:
    """`evaluate_scores` for an .npz file that holds its arguments."""
    with reading_score_file(path) as arrays:
        return evaluate_scores(**arrays, topk=topk)


@contextmanager
def reading_score_file(path: Path) -> Iterator[dict[str, Any]]:
    """Yields its arrays. An error in the block names the file."""
    if not path.is_file():
        raise CzslError(f"There is no score file at {path}. Check scores=.")
    if not zipfile.is_zipfile(path):
        raise CzslError(f"{path} is not an .npz file, or is cut off. {_HOW}")
    try:
        with np.load(path, allow_pickle=False) as content:
            _check_keys(content.files)
            arrays = {name: content[name] for name in content.files}
        yield arrays
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise CzslError(f"{path} is damaged or holds more than plain arrays ({brief(error)}). {_HOW}") from error
    except CzslError as error:
        raise CzslError(f"{path}: {error}") from None


def _check_keys(keys: list[str]) -> None:
    if missing := [name for name in REQUIRED if name not in keys]:
        raise CzslError(f"it has no array called {' or '.join(missing)}. {_HOW}")
    # A misspelt `candidates` would otherwise turn a closed world into an open one.
    if unknown := [name for name in keys if name not in REQUIRED + OPTIONAL]:
        raise CzslError(f"{', '.join(unknown)} is not one of {', '.join(REQUIRED + OPTIONAL)}. Rename or remove it.")
