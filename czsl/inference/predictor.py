"""Labels images with a checkpoint and its pretrained backbone. No dataset is read."""

import logging
import math
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, cast, overload

from czsl.config.compose import given_values
from czsl.config.schema import Precision, Workers
from czsl.data.images import BadImage
from czsl.data.vocabulary import WORLDS, World
from czsl.inference.asking import ask
from czsl.inference.embedding import Picture, is_picture, read_batches, tokens_of
from czsl.inference.predictions import Prediction
from czsl.inference.ranking import PairRanker, calibrated_world
from czsl.inference.settings import NewNames
from czsl.runs.folder import RunFolder
from czsl.runs.load import StoredRun, open_run
from czsl.utils.errors import CzslError

log = logging.getLogger(__name__)


class Predictor:
    """A trained model with its calibration and its candidate pairs.

    Args:
        checkpoint: a run folder or a checkpoint file.
        world: `closed` ranks the pairs that the dataset lists, and `open` every attribute with every object.
            `auto` is `closed` for a benchmark and with `split` or `pairs`, and otherwise `open`.
        split: narrows the closed world to the seen pairs and this split's, as the evaluator does.
        pairs: a file of pairs, or (attribute, object) names. Only they are ranked, with the world's scores.
        new_names: whether `pairs` may hold names that the model was not trained on; `auto` refuses likely slips.
        bias: added to the score of unseen pairs; by default the one chosen on validation for `world`.
        backbone: where the pretrained backbone is now, if it has moved.
        second_backbone: the same for the second network of `backbone=pooled`.
        pretrained: the same for a weights file that was given as `backbone.pretrained`.
        device, precision, workers: as in training.
        cache_dir: where word vectors for new names are kept; by default `$CZSL_CACHE` or `~/.cache/czsl`.
        trust_code: allows the run to import code that lies in its own folder.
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
        if world not in ("auto", *WORLDS) or split not in (None, "val", "test"):
            raise CzslError(f"world must be auto, closed or open, and split val or test; got {world} and {split}.")
        if split is not None and (world == "open" or pairs is not None):
            raise CzslError(f"split={split} narrows the closed world, so it cannot go with world=open or pairs.")
        if new_names not in (True, False, "auto"):
            raise CzslError(f"new_names must be True, False or 'auto', not {new_names!r}.")
        if bias is not None and not math.isfinite(bias):
            raise CzslError(f"bias must be a finite number, not {bias}.")
        changes = {"device": device, "precision": precision, "workers": workers, "trust_code": trust_code}
        moved = {"name": backbone or None, "second": second_backbone, "pretrained": pretrained}
        changes |= given_values({"backbone": moved, "cache_dir": cache_dir})
        run = open_run(Path(checkpoint).expanduser(), changes)
        if world == "auto" and (split is not None or pairs is not None):
            world = "closed"
        world, calibration = calibrated_world(run, world, bias)
        candidates = run.checkpoint.vocabulary.candidates(world, *([split] if split else ["val", "test"]))
        given = list(pairs) if isinstance(pairs, Iterator) else pairs  # it is read again if it has new names
        self.trained, wording, listed = ask(run, lambda names: None if given is None else names.pairs(given), new_names)
        self.vocabulary = self.trained.model.vocabulary
        self.ranker = PairRanker(self.trained, world, candidates, calibration, listed, wording)
        if unvalidated := self.ranker.unvalidated:
            log.warning("No probabilities are given: the candidates hold %s, and validation had none.", unvalidated)
        elif calibration.confidence is None:
            log.warning("This checkpoint holds no calibrated probability, so that is left empty. %s", _remedy(run))

    @overload
    def predict(self, images: Picture, topk: int = 5) -> list[Prediction]: ...  # type: ignore[overload-overlap]
    @overload
    def predict(self, images: Iterable[Picture], topk: int = 5) -> list[list[Prediction]]: ...

    def predict(self, images: Picture | Iterable[Picture], topk: int = 5) -> list[Prediction] | list[list[Prediction]]:
        """The best pairs of one image, or a list of them for each of several. An unreadable image is an error.

        An image is a path, the bytes of an image file, a file opened in binary mode, or a PIL image.
        """
        ranked = []
        for _, outcome in self.stream(images, topk):
            if isinstance(outcome, BadImage):
                raise outcome
            ranked.append(outcome)
        return ranked[0] if is_picture(images) else ranked

    def stream(
        self, images: Picture | Iterable[Picture], topk: int = 5
    ) -> Iterator[tuple[Picture, list[Prediction] | BadImage]]:
        """Each image with its best pairs, or with the error that it gave. Holds one batch at a time."""
        several = cast(Iterable[Picture], [images] if is_picture(images) else images)
        for batch in read_batches(self.trained, several):
            ranked: Iterator[list[Prediction]] = iter(())
            if batch.pixels is not None:
                ranked = iter(self.ranker.rank(tokens_of(self.trained, batch.pixels), topk))
            for image, error in zip(batch.images, batch.errors, strict=True):
                yield image, error or next(ranked)


def _remedy(run: StoredRun) -> str:
    folder = RunFolder(run.folder)
    if folder.is_finished and run.file.name == folder.last_checkpoint.name:
        return "Give the run's folder: only its best checkpoint is calibrated."
    place = shlex.quote(str(folder.path)) if folder.is_training_run else "RUN_DIR"
    return f"To add it, resume the run, which for a finished one trains nothing: python -m czsl.train resume={place}"
