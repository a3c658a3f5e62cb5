"""Prediction with a checkpoint and its pretrained backbone. No dataset is read.

The file follows a prediction from top to bottom. `Predictor` opens the checkpoint, chooses the calibration and loads
the model. For each batch, `read_batches` decodes the images, `LoadedModel.tokens` runs the backbone, and
`PairRanker.rank` scores the candidates and keeps the best. predictions.py writes those to predictions.csv.
"""

import logging
import os
import shlex
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from io import TextIOBase
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple, TypeVar, cast, overload

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from czsl.backbones.features import FeatureBackbone
from czsl.config.composition import given_values
from czsl.config.schema import Precision, Workers
from czsl.data.images import BadImage, load_image
from czsl.data.vocabulary import Vocabulary, World
from czsl.evaluation.calibration import Calibration
from czsl.evaluation.metrics import merge
from czsl.evaluation.scorer import Best, Candidates, Images, Scorer, require_numbers
from czsl.inference.arguments import NewNames, check_ranking
from czsl.inference.names import NameDisplay, Names, UnknownNames, by_kind
from czsl.inference.predictions import Prediction
from czsl.runs.folder import RunFolder
from czsl.runs.stored_run import LoadedModel, StoredRun, open_run
from czsl.runs.vocabulary_resize import new_names, with_pairs
from czsl.utils.device import CPU_BATCH, MOST_AUTO_WORKERS
from czsl.utils.errors import CzslError, first_few
from czsl.utils.output import printable

log = logging.getLogger(__name__)


T = TypeVar("T")
ImageSource = str | Path | bytes | BinaryIO | Image.Image

BATCH_IMAGES = CPU_BATCH  # as in the evaluator, whose rounding a different batch size could change


class Predictor:
    """Labels any images with a trained model: ranks the attribute-object pairs that each may show.

    The constructor loads the model, so make one and keep it.

    Args:
        checkpoint: a run folder or a checkpoint file.
        world: `closed` ranks the pairs that the dataset lists, and `open` every attribute with every object.
            `auto` is `closed` for a benchmark and with `split` or `pairs`, and otherwise `open`.
        split: narrows the closed world to the seen pairs and this split's, as the evaluator does.
        pairs: a file of pairs, or (attribute, object) names. Only they are ranked, with the world's scores.
        new_names: whether `pairs` may hold names that the model was not trained on; `auto` refuses likely typos.
        bias: added to the score of unseen pairs; by default the one chosen on validation for `world`.
        backbone: where the pretrained backbone is now, if it has moved.
        second_backbone: the same for the second network of `backbone=pooled`.
        pretrained: the same for a weights file that was given as `backbone.pretrained`.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        precision: `auto`, `fp32`, `bf16` or `fp16`.
        workers: the number of threads that decode images.
        cache_dir: where word vectors for new names are kept; by default `$CZSL_CACHE` or `~/.cache/czsl`.
        trust_code: allows the run to import code that lies in its own folder.

    Raises:
        CzslError: if the checkpoint or its backbone cannot be loaded, or `pairs` holds a name that it cannot score.

    Example:
        predictor = Predictor("outputs/my_run")
        best = predictor.predict("photo.jpg", topk=3)[0]
        print(best.attribute, best.object, best.probability)
    """

    def __init__(
        self,
        checkpoint: str | Path,
        *,
        world: World | Literal["auto"] = "auto",
        split: Literal["val", "test"] | None = None,
        pairs: str | Path | Iterable[tuple[str, str]] | None = None,
        new_names: NewNames = "auto",
        bias: float | None = None,
        backbone: str | None = None,
        second_backbone: str | None = None,
        pretrained: str | None = None,
        device: str = "auto",
        precision: Precision = "auto",
        workers: Workers = "auto",
        cache_dir: str | Path | None = None,
        trust_code: bool = False,
    ) -> None:
        check_ranking(world, split, pairs, new_names, bias)
        changes = {"device": device, "precision": precision, "workers": workers, "trust_code": trust_code}
        moved = {"name": backbone or None, "second": second_backbone, "pretrained": pretrained}
        changes |= given_values({"backbone": moved, "cache_dir": cache_dir})
        run = open_run(Path(checkpoint), changes)

        if world == "auto" and (split is not None or pairs is not None):
            world = "closed"
        world, calibration = choose_calibration(run, world, bias)
        candidates = run.checkpoint.vocabulary.candidates(world, *([split] if split else ["val", "test"]))

        if pairs is None:
            self.loaded = run.load_model()
            listed = None
        else:
            given = list(pairs) if isinstance(pairs, Iterator) else pairs  # it is read again if it has new names
            self.loaded, listed = load_model_for_names(run, lambda names: names.pairs(given), new_names)
        self.vocabulary = self.loaded.model.vocabulary
        self.display = name_display(run, self.vocabulary)
        self.rankers = rankers_by_kind(self.loaded, world, candidates, calibration, listed, self.display)
        self.familiarity = run.checkpoint.familiarity
        if self.familiarity is None:
            log.warning("This checkpoint cannot tell whether an image is familiar. %s", _remedy(run))
        else:
            self.familiarity = self.familiarity.to(self.loaded.runtime.device)
        if unvalidated := next(filter(None, (ranker.unvalidated for ranker in self.rankers)), None):
            log.warning("No probabilities are given: the candidates hold %s, and validation had none.", unvalidated)
        elif any(ranker.calibration.confidence is None for ranker in self.rankers):
            log.warning("This checkpoint holds no calibrated probability, so that is left empty. %s", _remedy(run))

    @overload
    def predict(self, images: ImageSource, topk: int = 5) -> list[Prediction]: ...  # type: ignore[overload-overlap]
    @overload
    def predict(self, images: Iterable[ImageSource], topk: int = 5) -> list[list[Prediction]]: ...

    def predict(
        self, images: ImageSource | Iterable[ImageSource], topk: int = 5
    ) -> list[Prediction] | list[list[Prediction]]:
        """Ranks the candidate pairs for one image, or for each of several.

        Args:
            images: one image or an iterable of them. An image is a path, the bytes of an image file, a file opened in
                binary mode, or a PIL image.
            topk: the number of pairs for each image; fewer where the candidates run out.

        Returns:
            For one image, its predictions, best first. With several kinds of attribute, `topk` for one kind after
            another. For an iterable, such a list for each image.

        Raises:
            CzslError: if an image cannot be read. `stream` goes on past those.
        """
        ranked = []
        for _, outcome in self.stream(images, topk):
            if isinstance(outcome, BadImage):
                raise outcome
            ranked.append(outcome)
        return ranked[0] if is_one_image(images) else ranked

    def stream(
        self, images: ImageSource | Iterable[ImageSource], topk: int = 5
    ) -> Iterator[tuple[ImageSource, list[Prediction] | BadImage]]:
        """As `predict`, for any number of images: yields each with its predictions, or with its read error.

        Only one batch is in memory at a time.
        """
        several = cast(Iterable[ImageSource], [images] if is_one_image(images) else images)
        for batch in read_batches(self.loaded, several):
            ranked: Iterator[list[Prediction]] = iter(())
            if batch.pixels is not None:
                ranked = self._rank(self.loaded.tokens(batch.pixels), topk)
            for image, error in zip(batch.images, batch.errors, strict=True):
                yield image, error or next(ranked)

    def _rank(self, tokens: Tensor, topk: int) -> Iterator[list[Prediction]]:
        ranked = zip(*(ranker.rank(tokens, topk) for ranker in self.rankers), strict=True)
        verdicts: list[dict[str, Any]] = [{}] * len(tokens)
        if (known := self.familiarity) is not None:
            verdicts = [{"familiarity": x, "familiar": x >= known.threshold} for x in known.of(tokens).tolist()]
        for of_kinds, verdict in zip(ranked, verdicts, strict=True):
            yield [replace(prediction, **verdict) for prediction in chain(*of_kinds)]


def choose_calibration(
    run: StoredRun, wanted: World | Literal["auto"], bias: float | None
) -> tuple[World, Calibration]:
    """The world to rank, and what validation chose for it, with the user's `bias` if there is one.

    `auto` is the open world, as a new photo may show a pair that the dataset lacks. A benchmark's pairs are fixed.
    """
    stored = run.checkpoint.calibration
    vocabulary = run.checkpoint.vocabulary
    published = run.settings.dataset.published  # a benchmark's experiment can be pointed at a user's own dataset
    is_benchmark = published is not None and (published.attributes, published.objects) == vocabulary.shape
    default: World = "closed" if is_benchmark else "open"
    world = default if wanted == "auto" else wanted
    if world in stored:
        return world, stored[world] if bias is None else stored[world].with_bias(bias)
    if bias is None and wanted == "auto" and stored:  # until a run ends, only the world that picks the epoch has one
        other, validated = next(iter(stored.items()))
        bias = validated.bias
        log.warning("The run has not finished, so the bias is that of the %s world.", other)
    if bias is None:
        others = "".join(f"world={other}, " for other in stored)
        raise CzslError(
            f"This checkpoint has no calibration for the {world} world: only the best checkpoint of a finished run "
            f"has both worlds'. Use {others}a bias= of your own, or let the run finish."
        )
    log.warning("Nothing was validated for the %s world, so fusion and feasibility are the config's.", world)
    threshold = run.settings.feasibility.threshold if world == "open" else None
    return world, Calibration(run.load_model().model.fusions()[0], threshold, bias)


def load_model_for_names(run: StoredRun, parse: Callable[[Names], T], allow_new: NewNames) -> tuple[LoadedModel, T]:
    """Loads the model for a query or a list of pairs, with its vocabulary resized if they hold new names.

    Args:
        run: the opened checkpoint.
        parse: reads the user's names, as `Names.pairs` and `Names.concepts` do.
        allow_new: whether an unknown name is taken as new; `auto` refuses a likely typo.

    Returns:
        The model, and what `parse` returns in that model's vocabulary.
    """
    known = run.checkpoint.vocabulary
    try:
        parsed = parse(Names(known))
    except UnknownNames as error:
        if allow_new is False:
            raise
        unknown = error
    else:
        return run.load_model(), parsed
    if allow_new == "auto" and unknown.has_typo:
        raise CzslError(f"{unknown}\nIf that is a new name and not a typo, add new_names=true.")

    vocabulary = with_pairs(known, unknown.pairs)
    try:
        loaded = run.load_resized_model(vocabulary, filtered=False)
    except CzslError as error:
        raise CzslError(f"{unknown}\n{error}") from error
    new = new_names(vocabulary, known)
    names = printable(first_few([f"{name} ({kind})" for kind in new for name in new[kind]]))
    log.warning("The model was not trained on %s. It goes by the words alone, and marks them as new.", names)
    return loaded, parse(Names(vocabulary))


def name_display(run: StoredRun, vocabulary: Vocabulary) -> NameDisplay:
    """Shows the names of `vocabulary` in the run's spellings, and marks those that the run was not trained on."""
    new = new_names(vocabulary, run.checkpoint.vocabulary)
    return NameDisplay(run.checkpoint.spellings, {kind: set(names) for kind, names in new.items()})


class PixelBatch(NamedTuple):
    """A batch of decoded images."""

    images: list[ImageSource]
    errors: list[BadImage | None]  # one per image
    pixels: Tensor | None  # uint8 [B, 3, H, W] of the images without an error, if there are any


def read_batches(loaded: LoadedModel, images: Iterable[ImageSource]) -> Iterator[PixelBatch]:
    """Decodes and crops `images` in threads, a batch at a time. An unreadable image keeps its place, with its error."""

    def read(image: ImageSource) -> Tensor | BadImage:
        try:
            return read_pixels(loaded, image)
        except BadImage as error:
            return error

    # An open file or a PIL image is decoded as it arrives: its owner may close it, and threads may not share it.
    sources = ((image, None if isinstance(image, str | os.PathLike | bytes) else read(image)) for image in images)
    size = loaded.runtime.evaluation_batch(BATCH_IMAGES, loaded.model.token_sets)
    # The model waits while a batch is decoded, so on a CPU its threads' cores are free for that.
    with ThreadPoolExecutor(loaded.runtime.workers or min(torch.get_num_threads(), MOST_AUTO_WORKERS)) as pool:
        while batch := list(islice(sources, size)):
            outcomes = list(pool.map(lambda source: read(source[0]) if source[1] is None else source[1], batch))
            pixels = [outcome for outcome in outcomes if isinstance(outcome, Tensor)]
            errors = [outcome if isinstance(outcome, BadImage) else None for outcome in outcomes]
            yield PixelBatch([image for image, _ in batch], errors, torch.stack(pixels) if pixels else None)


def read_pixels(loaded: LoadedModel, image: ImageSource) -> Tensor:
    """uint8 [3, H, W]: one image, decoded and cropped for the model's backbone."""
    source = image.read() if hasattr(image, "read") and not isinstance(image, TextIOBase) else image
    if not isinstance(source, str | os.PathLike | bytes | Image.Image):
        raise CzslError(
            f"Cannot label a {type(source).__name__}. Give a path or a PIL image, bytes, or a file opened with 'rb'."
        )
    if isinstance(loaded.model.backbone, FeatureBackbone):
        loaded.model.backbone.refuse_images()
    preprocessing = loaded.model.backbone.preprocessing
    return preprocessing.pixels(load_image(source, preprocessing.resize))


def is_one_image(value: object) -> bool:
    """Tells one image from an iterable of images."""
    return isinstance(value, str | os.PathLike | bytes | Image.Image) or hasattr(value, "read")


class PairRanker:
    """Scores images against the candidate pairs with the evaluator's own `Scorer`, and keeps each image's best.

    Args:
        loaded: the model.
        world: the one whose scoring the model uses.
        pairs: [P, 2], the world's attribute and object indices, before its feasibility filter.
        calibration: the fusion, filter, bias and probabilities that validation chose.
        listed: [L, 2], pairs to rank in place of the world's, unfiltered.
        display: the spellings, and which names are new.
        kind: the kind of attribute of all those pairs, if there are several.
    """

    def __init__(
        self,
        loaded: LoadedModel,
        world: World,
        pairs: np.ndarray,
        calibration: Calibration,
        listed: np.ndarray | None = None,
        display: NameDisplay | None = None,
        kind: str | None = None,
    ) -> None:
        self.vocabulary = loaded.model.vocabulary
        self.kind = kind
        self.display = display or NameDisplay()
        self.calibration = calibration if listed is None else replace(calibration, threshold=None)
        feasibility = loaded.feasibility.scores if loaded.feasibility else None
        self.candidates = Candidates.of(
            pairs if listed is None else listed, self.vocabulary.seen, feasibility, self.calibration.thresholds
        )
        if listed is not None and calibration.fusion.rule == "probability":
            # The bias fits a softmax over the whole world. Pairs past the last end count in it, but are not ranked.
            is_other = np.zeros(self.vocabulary.shape, dtype=bool)
            is_other[tuple(pairs.T)] = True
            is_other[tuple(listed.T)] = False
            self.candidates = replace(self.candidates, pairs=np.vstack([self.candidates.pairs, np.argwhere(is_other)]))
        with torch.no_grad(), loaded.runtime.autocast():
            scoring = loaded.model.scoring(world).among(self.vocabulary.attributes_of(kind))
            self.scorer = Scorer(scoring, self.candidates, [calibration.fusion], loaded.runtime)

    @cached_property
    def unvalidated(self) -> str | None:
        """The kind of candidates that validation had no image of, if any. Then no probability can be trusted."""
        if any(self.display.new.values()):
            return "new names"
        seen, kept = self.candidates.ends
        pairs = self.vocabulary.pairs["val"]
        in_validation = self.vocabulary.seen[tuple(pairs[self.vocabulary.is_of(self.kind, pairs)].T)]
        if kept > seen and in_validation.all():
            return "unseen pairs"
        # A seen pair need not be listed for validation. Without an image of one, the evaluator fits nothing.
        return "seen pairs" if self.calibration.confidence is None and not in_validation.any() else None

    def describe(self) -> str:
        """The numbers of candidates and the bias, for a log line."""
        seen, kept = self.candidates.ends
        removed = 0 if self.calibration.threshold is None else len(self.candidates.pairs) - kept
        filtered = f" ({removed:,} more are filtered out as infeasible)" if removed else ""
        of_kind = f" of {printable(self.kind)}" if self.kind else ""
        return f"{seen:,} seen and {kept - seen:,} unseen pairs{of_kind}{filtered}, bias {self.calibration.bias:.4g}"

    def rank(self, tokens: Tensor, topk: int) -> list[list[Prediction]]:
        """Tokens [B, T, D] -> each image's predictions, best first. Fewer than `topk` where the candidates run out."""
        if topk < 1:
            raise CzslError(f"topk must be at least 1, not {topk}.")
        topk = min(topk, self.candidates.ends[-1])
        images = self.scorer.images(tokens)
        best = self.scorer.best(images, topk)  # the best seen pairs, and the best unseen ones
        require_numbers(best.scores)
        ranking = merge(*best.rankings(), self.calibration.bias)
        scores = ranking.scores[:, :topk]
        ids = ranking.pairs[:, :topk]
        probabilities = self._probabilities(images, best, ids)
        rows = zip(ids.tolist(), scores.tolist(), probabilities.tolist(), strict=True)
        return [list(map(self._prediction, *row)) for row in rows]

    def _probabilities(self, images: Images, best: Best, ids: np.ndarray) -> np.ndarray:
        """[B, K, 3]: of the attribute, the object and the pair, for `ids` [B, K]. [B, K, 0] if uncalibrated."""
        confidence = self.calibration.confidence
        if confidence is None or self.unvalidated:
            return np.empty((*ids.shape, 0))
        totals, *marginals = confidence.marginals(self.scorer, images)
        names = np.divmod(ids, len(self.vocabulary.objects))
        of_names = [np.take_along_axis(*both, axis=1) for both in zip(marginals, names, strict=True)]
        of_pairs = confidence.of_ranking(*best.rankings(), self.calibration.bias, totals)[:, : ids.shape[1]]
        # A pair's cannot exceed those of its names, but for rounding.
        return np.stack([*np.maximum(of_names, of_pairs), of_pairs], axis=-1)

    def _prediction(self, pair_id: int, score: float, probabilities: list[float]) -> Prediction:
        vocabulary = self.vocabulary
        attribute, obj = divmod(pair_id, len(vocabulary.objects))
        pair = vocabulary.attributes[attribute], vocabulary.objects[obj]
        seen = bool(vocabulary.seen[attribute, obj])
        new = self.display.new_among(by_kind(pair))
        of_attribute, of_object, of_pair = probabilities or (None, None, None)
        spelt = self.display.spelt(pair)
        return Prediction(*pair, score, seen, *spelt, new, of_attribute, of_object, of_pair, kind=self.kind)


def rankers_by_kind(
    loaded: LoadedModel,
    world: World,
    pairs: np.ndarray,
    calibration: Calibration,
    listed: np.ndarray | None = None,
    display: NameDisplay | None = None,
) -> list[PairRanker]:
    """A `PairRanker` for each kind of attribute that has a candidate. Without kinds, one for all pairs."""
    vocabulary = loaded.model.vocabulary
    if vocabulary.kinds and (new := [name for name in vocabulary.attributes if vocabulary.kind_of(name) is None]):
        raise CzslError(f"The model cannot tell which kind of attribute {printable(first_few(new))} is. Train with it.")
    rankers = []
    for kind in vocabulary.kinds or [None]:
        own = None if listed is None else listed[vocabulary.is_of(kind, listed)]
        if own is None or len(own):
            candidates = pairs[vocabulary.is_of(kind, pairs)]
            rankers.append(PairRanker(loaded, world, candidates, calibration.of(kind), own, display, kind))
    return rankers


def _remedy(run: StoredRun) -> str:
    folder = RunFolder(run.folder)
    if folder.is_finished and run.file.name == folder.last_checkpoint.name:
        return "Give the run's folder: only its best checkpoint is calibrated."
    place = shlex.quote(str(folder.path)) if folder.is_training_run else "RUN_DIR"
    return f"To add it, resume the run, which for a finished one trains nothing: czsl train resume={place}"
