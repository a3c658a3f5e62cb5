"""The figures that run the model on images: examples with their neighbours, attention, and t-SNE of embeddings."""

import os
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.colors import XKCD_COLORS
from matplotlib.figure import Figure
from PIL import Image
from sklearn.manifold import TSNE
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor

from czsl.backbones.features import FeatureBackbone
from czsl.config.composition import given_values
from czsl.data.images import BadImage, load_image
from czsl.data.layout import read_layout
from czsl.data.vocabulary import as_words
from czsl.inference.names import NameDisplay
from czsl.inference.retrieval import Entry, Gallery, Matches, database_neighbours, entries_of
from czsl.labels.base import PRIMITIVES
from czsl.reporting.arguments import ReportSettings
from czsl.reporting.figures.contact_sheets import SIDE, Row, Strip, Tile, contact_sheet, picture_of, strip_of
from czsl.reporting.figures.mistakes import Outcomes
from czsl.reporting.figures.style import COLOURS, DPI, PAGE_INCHES, fitted
from czsl.runs.folder import RunFolder
from czsl.runs.stored_run import LoadedModel, open_run, require_vocabulary
from czsl.utils.errors import CzslError
from czsl.utils.files import file_sha256

EXAMPLES = 4  # right ones, and as many wrong ones
NEIGHBOURS = 4

MARKERS = "osD^vP<>Xdph"
MOST_CLASSES = len(MARKERS)
FEWEST_POINTS = 5
_PALETTE = (*COLOURS, "#ffd23f", "#0b2a5b")


class Example(NamedTuple):
    """A test image that the report shows, with its row in the run's predictions."""

    row: int
    entry: Entry
    frame: Image.Image  # what the model sees
    tokens: Tensor  # [1, T, D]


class Cloud(NamedTuple):
    """The points of one t-SNE plot."""

    embeddings: np.ndarray  # [N, E], unit vectors
    labels: Sequence[str]


class Inspection:
    """Loads a run's model and draws the figures that need it."""

    def __init__(self, run: RunFolder, outcomes: Outcomes, settings: ReportSettings) -> None:
        """The CzslError says what is missing: the checkpoint, the backbone, the dataset or its images."""
        self.outcomes = outcomes
        self.sample_images = settings.sample_images
        self.seed = settings.seed
        opened = open_run(_checkpoint_of(run), _places(run) | settings.changes())
        stored = opened.checkpoint
        if stored.epoch != run.results()["test"][settings.world]["epoch"]:
            raise CzslError(f"The checkpoint has changed since {run.path} was scored. Evaluate it again.")
        dataset = read_layout(opened.settings.dataset)
        require_vocabulary(dataset, stored.vocabulary)
        stored_names = stored.vocabulary.attributes, stored.vocabulary.objects
        spellings = [dict(zip(*both, strict=True)) for both in zip(stored_names, outcomes.names, strict=True)]
        self.display = NameDisplay(dict(zip(PRIMITIVES, spellings, strict=True)))
        self._training_sample: Gallery | None = None
        self.training = entries_of(dataset.splits["train"], stored.vocabulary)
        entries = {(entry.name, entry.kind): entry for entry in entries_of(dataset.splits["test"], stored.vocabulary)}
        kinds = (stored.vocabulary.kind_of(stored.vocabulary.attributes[index]) for index in outcomes.true[:, 0])
        keys = zip(outcomes.images, kinds, strict=True)
        self.tested = {row: entries[key] for row, key in enumerate(keys) if key in entries}
        if not (opened.settings.feature_file or any(Path(entry.file).exists() for entry in self.tested.values())):
            raise CzslError(f"The test images are not in {dataset.root}. Restore them, or set dataset.root.")
        self.loaded = opened.load_model()
        self.unreadable: set[str] = set()  # the messages of the images that had to be passed over
        self.examples = {right: self._draw_examples(right) for right in (True, False)}

    def example_sheet(self, right: bool) -> Figure | None:
        """RAPR Fig. 4, and for a model that retrieves nothing, ADE Fig. 5c. None where there is no such example."""
        rows = []
        outcomes = self.outcomes
        for example in self.examples[right]:
            row = example.row
            entry = example.entry
            kind = "seen" if outcomes.is_seen[row] else "unseen"
            heading = f"{fitted(outcomes.label(outcomes.true[row]), 42)} ({kind} pair)"
            if not right:
                heading += f", taken for {fitted(outcomes.label(outcomes.predicted[row]), 42)}"
            query = Strip("Test image", [Tile(picture_of(entry.file), [Path(entry.name).name])])
            neighbours = [strip_of(matches.spelt(self.display)) for matches in self._neighbours(example)]
            rows.append(Row([query, *neighbours], heading, right))
        return contact_sheet(rows) if rows else None

    def attention_sheet(self) -> Figure | None:
        """None for a model without attention."""
        examples = [*self.examples[True], *self.examples[False]]
        if not examples:
            return None
        maps = attention_maps(self.loaded, torch.cat([example.tokens for example in examples]))
        if not maps:
            return None
        frames = [example.frame for example in examples]
        is_right = self.outcomes.is_right()[[example.row for example in examples]].tolist()
        inputs = [
            Tile(
                frame,
                self.display.spelt(pair) if (pair := example.entry.pair) else (),
                right,
                "right" if right else "wrong",
            )
            for frame, example, right in zip(frames, examples, is_right, strict=True)
        ]
        rows = [Row([Strip("What the model sees, with the true pair", inputs)])]
        for path, weights in maps.items():
            tiles = [Tile(overlay(*both)) for both in zip(frames, weights.float().cpu().numpy(), strict=True)]
            rows.append(Row([Strip(f"Attention for the {path}", tiles)]))
        return contact_sheet(rows)

    def attention_on(self, images: Sequence[str]) -> dict[str, dict[str, Image.Image]]:
        """By path and then by name, the attention over those of the test `images` that can be read."""
        examples = list(filter(None, (self._example(self.outcomes.images.index(image)) for image in images)))
        maps = attention_maps(self.loaded, torch.cat([example.tokens for example in examples])) if examples else {}
        return {
            path: {
                e.entry.name: overlay(e.frame, own)
                for e, own in zip(examples, weights.float().cpu().numpy(), strict=True)
            }
            for path, weights in maps.items()
        }

    def embedding_plots(self) -> Figure | None:
        """None where there are too few images."""
        order = np.random.default_rng(self.seed).permutation(list(self.tested))  # shared, so that the samples overlap
        samples = [sample_rows(classes, order, self.sample_images).tolist() for classes in self.outcomes.true.T]
        gallery = self._gallery([self.tested[row] for row in sorted({*samples[0], *samples[1]})])
        places = {entry.name: place for place, entry in enumerate(gallery.entries)}
        clouds = {}
        for primitive, sample in zip(PRIMITIVES, samples, strict=True):
            rows = [row for row in sample if self.tested[row].name in places]
            if len(rows) < FEWEST_POINTS:
                return None
            path = primitive if primitive in gallery.embeddings else "pair"
            embeddings = gallery.embeddings[path][[places[self.tested[row].name] for row in rows]].numpy()
            labels = [self.outcomes.label(self.outcomes.true[row], primitive) for row in rows]
            title = f"{path.capitalize()} embeddings of {len(rows):,} test images, by {primitive}"
            clouds[title] = Cloud(embeddings, labels)
        return tsne_plots(clouds, self.seed)

    def _draw_examples(self, right: bool) -> list[Example]:
        rows = self.outcomes.examples(right, np.random.default_rng(self.seed))
        return list(islice(filter(None, map(self._example, rows)), EXAMPLES))

    def _example(self, row: int) -> Example | None:
        """None for an image that cannot be read. With features, a blank frame stands in for its photo."""
        if (entry := self.tested.get(row)) is None:
            return None
        backbone = self.loaded.model.backbone
        try:
            frame = backbone.preprocessing.frame(load_image(entry.file, backbone.preprocessing.resize))
        except BadImage as error:
            if not isinstance(backbone, FeatureBackbone):
                self.unreadable.add(str(error))
                return None
            frame = Image.new("RGB", (1, 1), "white")
        if isinstance(backbone, FeatureBackbone):
            inputs = torch.from_numpy(backbone.file.tokens([entry.name]))
        else:
            inputs = pil_to_tensor(frame)[None]
        return Example(row, entry, frame, self.loaded.tokens(inputs))

    def _neighbours(self, example: Example) -> list[Matches]:
        pair = example.entry.pair
        files = {entry.name: entry.file for entry in self.training}
        if retrieved := database_neighbours(self.loaded, example.tokens, pair, NEIGHBOURS, files):
            return retrieved
        gallery = self._embed_training_sample()
        if not gallery.entries:
            return []
        alike = gallery.alike(self.loaded.embed(example.tokens), pair, NEIGHBOURS)
        among = f"{len(gallery.entries):,} training images"
        return [Matches(f"Nearest by {path}, of {among}", "cosine", matches) for path, matches in alike.items()]

    def _embed_training_sample(self) -> Gallery:
        if self._training_sample is None:
            rows = np.random.default_rng(self.seed).permutation(len(self.training))[: self.sample_images]
            self._training_sample = self._gallery([self.training[row] for row in rows])
        return self._training_sample

    def _gallery(self, entries: Sequence[Entry]) -> Gallery:
        gallery = Gallery.of_files(self.loaded, entries)
        self.unreadable.update(map(str, gallery.unreadable))
        return gallery


@torch.no_grad()
def attention_maps(loaded: LoadedModel, tokens: Tensor) -> Mapping[str, Tensor]:
    """Per path, [B, side, side]."""
    with loaded.runtime.autocast():
        maps = loaded.model.attention(tokens)
    if not isinstance(maps, Mapping) or not all(
        isinstance(weights, Tensor) and weights.ndim == 3 and len(weights) == len(tokens) for weights in maps.values()
    ):
        raise CzslError(
            f"{type(loaded.model).__name__}.attention must return a dict from a name, such as 'object', to a tensor "
            "[B, side, side] of weights over each image's patches."
        )
    return maps


def overlay(frame: Image.Image, weights: np.ndarray) -> Image.Image:
    """`weights` [side, side] over a grey copy of the frame, from none to the largest of them."""
    size = (int(SIDE * DPI),) * 2
    relative = Image.fromarray(weights / max(weights.max(), 1e-12)).resize(size, Image.Resampling.BILINEAR)
    heat = Image.fromarray(colormaps["inferno"](np.asarray(relative), bytes=True)).convert("RGB")
    return Image.blend(frame.resize(size).convert("L").convert("RGB"), heat, 0.6)


def _checkpoint_of(run: RunFolder) -> Path:
    """A folder of `czsl evaluate` names the checkpoint that it scored. The two may have been moved together."""
    provenance = run.provenance()
    path = Path(provenance.get("checkpoint", run.best_checkpoint))
    if "checkpoint" in provenance:
        moved = Path(os.path.normpath(run.path / os.path.relpath(path, run.config()["output_dir"])))
        if moved != path and moved.is_file() and file_sha256(moved) == provenance["checkpoint_sha256"]:
            return moved
    if not path.is_file():
        raise CzslError(f"The checkpoint {path} is missing. Put it back, or evaluate it again where it is now.")
    return path


def _places(run: RunFolder) -> dict[str, Any]:
    """The folder's config may be newer than its checkpoint's."""
    config = run.config()
    networks = {key: config["backbone"].get(key) for key in ("name", "second", "pretrained", "file")}
    return given_values({"dataset": {"root": config["dataset"]["root"]}, "backbone": networks})


def sample_rows(classes: np.ndarray, order: np.ndarray, count: int) -> np.ndarray:
    """At most `count` rows of the commonest classes, as evenly as they allow, each class's first in `order`."""
    commonest = np.argsort(-np.bincount(classes), kind="stable")[:MOST_CLASSES]
    per_class = [order[classes[order] == index] for index in commonest]
    turns = np.concatenate([np.arange(len(rows)) for rows in per_class])
    return np.concatenate(per_class)[np.argsort(turns, kind="stable")[:count]]


def tsne_plots(clouds: Mapping[str, Cloud], seed: int) -> Figure:
    """`clouds` is by title."""
    figure = Figure((PAGE_INCHES, 5.6), layout="constrained")
    for (title, (embeddings, labels)), axes in zip(clouds.items(), figure.subplots(1, len(clouds)), strict=True):
        # A random start, as PCA's divides by zero where a model gives every image one embedding.
        tsne = TSNE(perplexity=min(30, (len(labels) - 1) / 3), max_iter=500, init="random", random_state=seed)
        points = tsne.fit_transform(embeddings)
        names = sorted(set(labels))
        dots = []
        for name, marker, colour in zip(names, MARKERS, _PALETTE, strict=False):
            own = points[np.array(labels) == name]
            # Red things drawn in blue would mislead.
            colour = str(XKCD_COLORS.get(f"xkcd:{as_words(name).lower()}", colour))
            dots.append(axes.scatter(*own.T, s=34, color=colour, marker=marker, edgecolors="#333333", lw=0.4))
        axes.set(title=title, xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color="#c9ced4")
        # The space keeps matplotlib from hiding a name that starts with an underscore.
        key = [f" {fitted(name, 18)}" for name in names]
        axes.legend(dots, key, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, handletextpad=0, fontsize=9)
    return figure
