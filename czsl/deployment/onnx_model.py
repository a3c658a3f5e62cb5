"""A `Predictor` as one ONNX graph, from pixels to each image's best pair. Shapes: B images, P pairs, K kinds."""

import json
import logging
import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from czsl.backbones.tunable import TunableBackbone
from czsl.data.layout import read_layout
from czsl.data.transforms import Squashing
from czsl.inference.predictor import PairRanker, Predictor
from czsl.models.builder import ModelBuilder
from czsl.runs.stored_run import StoredRun
from czsl.utils.errors import CzslError, brief

ONNX_FILES = ("model.onnx", "model.onnx.data", "predict.py")  # the second only beyond ONNX's 2 GB
OUTPUTS = ("attribute", "object", "probability", "familiarity", "familiar")
CHECKED_IMAGES = 12
_USUAL = (".jpg", ".jpeg", ".png", ".webp")  # that Pillow reads without help
TOLERANCE = 0.02  # of a probability. The predictor rounds its tokens to float16, and the graph does not.


def require_exportable(run: StoredRun) -> None:
    """Raises CzslError for a run that cannot become a graph, before its model is loaded."""
    settings = run.settings
    if not ModelBuilder(settings).model.kind.scores_by_tables():
        raise CzslError(
            f"model={settings.model_name} cannot be exported to ONNX, as it does not score by fixed tables of label "
            "embeddings. Models such as blend, csp and rapr can. format=hub takes any model."
        )
    if settings.feature_file:
        raise CzslError("backbone=features cannot be exported to ONNX, as it has no network to read a photo with.")
    if run.checkpoint.familiarity is None:
        raise CzslError(f"{run.file} is not calibrated. Finish or renew its run with: czsl train resume={run.folder}")


def write_onnx(predictor: Predictor, folder: Path) -> None:
    """Writes model.onnx and predict.py, and raises CzslError unless they answer as the predictor does."""
    graph = _Graph(predictor).eval()
    pixels = predictor.loaded.model.backbone.blank_inputs(2)
    try:
        with _quiet_exporter(), torch.no_grad():
            shapes = ({0: torch.export.Dim("images")},)
            names = {"input_names": ["pixels"], "output_names": OUTPUTS}
            program = torch.onnx.export(graph, (pixels,), dynamic_shapes=shapes, dynamo=True, verbose=False, **names)  # type: ignore[arg-type]
    except torch.onnx.OnnxExporterError as error:
        raise CzslError(f"PyTorch cannot export this model to ONNX: {brief(error.__cause__ or error)}") from error
    assert program is not None
    program.model.metadata_props["czsl"] = json.dumps(_about(predictor))
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.save(folder / ONNX_FILES[0])
    shutil.copyfile(Path(__file__).with_name("onnx_predict.py"), folder / "predict.py")
    with tempfile.TemporaryDirectory() as scratch:
        _check(folder / ONNX_FILES[0], predictor, _photos(predictor, Path(scratch)))


class _Graph(nn.Module):
    """uint8 pixels [B, 3, S, S] -> the three first `OUTPUTS` [B, K], and the two last [B]."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        assert predictor.familiarity is not None
        self.model = predictor.loaded.model
        self.familiarity = predictor.familiarity
        self.heads = nn.ModuleList(map(_BestPair, predictor.rankers))

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        backbone = self.model.backbone
        images = backbone.normalise(pixels)
        if isinstance(backbone, TunableBackbone) and backbone.cut:  # the exporter cannot follow a pass that is cut
            tokens = backbone.as_tokens(backbone.features(images))
        else:
            tokens = backbone.tuned_tokens(backbone.encode_views(images))
        best = (torch.stack(output, dim=1) for output in zip(*(head(tokens) for head in self.heads), strict=True))
        familiarity = self.familiarity.of(tokens)
        return *best, familiarity, familiarity >= self.familiarity.threshold


class _BestPair(nn.Module):
    """`PairRanker.rank` for one pair, with all scores at once."""

    def __init__(self, ranker: PairRanker) -> None:
        super().__init__()
        self.scoring = ranker.scorer.scoring
        self.calibration = ranker.calibration
        self.confidence = None if ranker.unvalidated else ranker.calibration.confidence
        self.seen, self.kept = ranker.candidates.ends
        self.pairs = torch.from_numpy(ranker.candidates.pairs)
        with torch.no_grad():
            self.table = self.scoring.table(self.pairs)

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        scores = self._fused(tokens)[: self.kept]  # [P, B]
        is_unseen = torch.arange(self.kept)[:, None] >= self.seen
        best = (scores.double() + is_unseen.double() * self.calibration.bias).argmax(dim=0)
        probability = torch.full_like(scores[0], torch.nan)
        if self.confidence is not None:
            logits = torch.where(is_unseen, self.confidence.logits(scores, False), self.confidence.logits(scores, True))
            probability = logits.softmax(dim=0).gather(0, best[None])[0]
        return self.pairs[:, 0][best], self.pairs[:, 1][best], probability

    def _fused(self, tokens: Tensor) -> Tensor:
        fusion = self.calibration.fusion
        images = self.scoring.images(tokens)

        def scored(of_path: Tensor) -> Tensor:
            return fusion.score(of_path.T, fusion.log_total(of_path.T) if fusion.rule == "probability" else None)

        pair = primitive = None
        if self.scoring.pair is not None:
            pair = scored(self.scoring.pair(images, self.table))
        if self.scoring.primitives is not None:
            attributes, objects = map(scored, self.scoring.primitives(images))
            primitive = fusion.combine(attributes[self.pairs[:, 0]], objects[self.pairs[:, 1]])
        return fusion.mix(pair, primitive)


def _about(predictor: Predictor) -> dict[str, object]:
    """What predict.py reads from the model's metadata."""
    framing = predictor.loaded.model.backbone.preprocessing
    about: dict[str, object] = {"resize": framing.resize, "crop": framing.crop, "interpolation": framing.interpolation}
    about |= {"squash": isinstance(framing, Squashing), "kinds": [ranker.kind for ranker in predictor.rankers]}
    for primitive, names in ("attribute", predictor.vocabulary.attributes), ("object", predictor.vocabulary.objects):
        spellings = predictor.display.spellings.get(primitive, {})
        about[f"{primitive}s"] = [(name, spellings.get(name, name)) for name in names]
    return about


def _photos(predictor: Predictor, scratch: Path) -> list[str]:
    """Validation photos where the dataset is at hand, and always two blurs of colour, a wide and a tall one."""
    photos = []
    with suppress(CzslError):
        files = read_layout(predictor.loaded.settings.dataset).splits["val"].files
        readable = (f for f in files[:: max(len(files) // CHECKED_IMAGES, 1)] if Path(f).suffix.lower() in _USUAL)
        photos = list(dict.fromkeys(filter(os.path.isfile, readable)))[:CHECKED_IMAGES]
    for size in (301, 200), (64, 97):
        photos.append(str(scratch / f"{size[0]}.png"))
        colours = np.random.default_rng(size).integers(256, size=(4, 4, 3), dtype=np.uint8)
        Image.fromarray(colours).resize(size).save(photos[-1])
    return photos


def _check(model: Path, predictor: Predictor, photos: list[str]) -> None:
    from czsl.deployment.onnx_predict import Tagger

    tagger = Tagger(model)
    ranked = dict(zip(photos, predictor.predict(photos, topk=5), strict=True))
    for row in tagger.tag(photos[:1]) + tagger.tag(photos[1:]):  # neither is the size of the example batch
        expected = [found for found in ranked[row["image"]] if found.kind == row.get("kind")]
        spread = expected[0].score - expected[-1].score
        tied = (found for found in expected if expected[0].score - found.score <= TOLERANCE * spread)
        same = next(
            (found for found in tied if (found.attribute, found.object) == (row["attribute"], row["object"])), None
        )
        if not (
            same
            and (same is not expected[0] or abs((same.probability or 0) - (row["probability"] or 0)) <= TOLERANCE)
            and np.isclose(row["familiarity"], same.familiarity or 0, rtol=TOLERANCE, atol=2 * TOLERANCE)
        ):
            raise CzslError(
                f"The exported model does not answer as the run does, so nothing is written. It gives {row}, where "
                f"czsl predict gives {expected[0]}. Use format=hub, and please report this."
            )


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """It logs every pass, and warns of PyTorch's own internals. The check afterwards is what counts."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
