"""From the `backbone`, `labels` and `model` sections of a config to a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from czsl.backbones.base import Backbone, TextBackbone
from czsl.cache.digests import digest_of, file_digests, named_files
from czsl.cache.source_digests import class_digests
from czsl.config.composition import class_of, flatten
from czsl.config.schema import RunSettings
from czsl.config.validation import parse_options
from czsl.data.vocabulary import Vocabulary
from czsl.labels.base import LabelContext, Labels, WordSources
from czsl.labels.feasibility import Feasibility, feasibility_scores, relatedness_scores
from czsl.labels.word_tables import WordLookup
from czsl.models.base import Model
from czsl.utils.errors import CzslError

T = TypeVar("T")


@dataclass(frozen=True)
class Part(Generic[T]):
    """The class that a config section's `_target_` names, with its checked options."""

    kind: type[T]
    options: dict[str, Any]

    @classmethod
    def of(cls, section: str, values: Mapping[str, Any], base: type[T]) -> "Part[T]":
        """Reads the `values` of the config's `section`, whose class must derive from `base`."""
        options = dict(values)
        target = str(options.pop("_target_", ""))
        kind = class_of(target, f"{section}._target_")
        if not (isinstance(kind, type) and issubclass(kind, base)):
            raise CzslError(f"{section}._target_={target} is not a subclass of {base.__name__}.")
        return cls(kind, parse_options(kind, options, section))

    def build(self, *arguments: object) -> T:
        """An instance, from the positional `arguments` and the options."""
        return self.kind(*arguments, **self.options)


class ModelBuilder:
    """Builds the model of a run's `settings`, with its backbone and labels.

    The constructor checks every option, and that the three parts fit, before any weights or data are loaded.
    """

    def __init__(self, settings: RunSettings) -> None:
        self.settings = settings
        self.backbone = Part.of("backbone", settings.backbone, Backbone)
        self.labels = Part.of("labels", settings.labels, Labels)
        self.model = Part.of("model", settings.model, Model)
        reads_text = issubclass(self.backbone.kind, TextBackbone)
        if self.model.kind.needs_prompts and not (reads_text and self.labels.kind.uses_text_tower):
            raise CzslError(
                f"model={settings.model_name} compares CLIP's image embedding with prompts. "
                "Use backbone=clip and the model's own labels."
            )
        if self.labels.kind.uses_text_tower and not reads_text:
            raise CzslError(
                f"Prompts need CLIP's text tower, and {settings.backbone.get('name')} has none. "
                "Use labels=word_tables or backbone=clip."
            )

    def idle_model_options(self) -> dict[str, str]:
        """`Model.idle_options`, unless a subclass's own constructor has replaced the options that it speaks of."""
        kind = self.model.kind
        nearest = next(vars(base) for base in kind.__mro__ if vars(base).keys() & {"__init__", "idle_options"})
        return kind.idle_options(self.model.options) if "idle_options" in nearest else {}

    def build_new(self, vocabulary: Vocabulary) -> tuple[Model, Feasibility | None]:
        """A model to train, on the CPU, and the open world's filter."""
        self._check_topk(vocabulary)
        backbone = self._build_backbone()
        feasibility = self.feasibility(vocabulary, backbone)
        return self._assemble(vocabulary, backbone, self._words(vocabulary, backbone)), feasibility

    def feasibility(self, vocabulary: Vocabulary, backbone: Backbone) -> Feasibility | None:
        wanted = self.settings.feasibility
        if wanted.vectors is None:
            return None
        attributes, objects = self._words(vocabulary, backbone)(wanted.vectors).split(list(vocabulary.shape))
        if wanted.measure == "relatedness":
            scores = relatedness_scores(attributes, objects)
        else:
            scores = feasibility_scores(attributes, objects, torch.from_numpy(vocabulary.pairs["train"]))
        return Feasibility(scores.numpy(), wanted.threshold)

    def build_blank(self, vocabulary: Vocabulary, label_width: int, backbone: Backbone | None = None) -> Model:
        """A model to load a checkpoint into, so it needs no word vectors."""
        blank = torch.zeros(sum(vocabulary.shape), label_width)
        with torch.random.fork_rng(devices=[]):
            if backbone is None:
                self._check_topk(vocabulary)
                backbone = self._build_backbone()
            return self._assemble(vocabulary, backbone, lambda sources: blank)

    def build_twins(self, vocabulary: Vocabulary, backbone: Backbone) -> tuple[Model, Model]:
        """Two new models on one backbone. The weights in which they differ are those initialised at random."""
        look_up = cache(self._words(vocabulary, backbone).__call__)

        def words(sources: WordSources) -> Tensor:
            return look_up(sources if isinstance(sources, str) else tuple(sources)).clone()

        with torch.random.fork_rng(devices=[]):
            return self._assemble(vocabulary, backbone, words), self._assemble(vocabulary, backbone, words)

    def _build_backbone(self) -> Backbone:
        backbone = self.backbone.build()
        backbone.own_digest = _own_backbone_digest(self.settings)
        return backbone

    def _words(self, vocabulary: Vocabulary, backbone: Backbone) -> WordLookup:
        settings, vectors = self.settings, self.settings.word_vectors
        aliases = settings.dataset.aliases
        return WordLookup(vocabulary, aliases, backbone, vectors.files, vectors.text_encoder, settings.cache_dir)

    def _check_topk(self, vocabulary: Vocabulary) -> None:
        if self.settings.topk > (pairs := len(vocabulary.candidates("closed", "val", "test"))):
            raise CzslError(f"topk={self.settings.topk}, but the dataset has only {pairs} pairs. Lower topk.")

    def _assemble(self, vocabulary: Vocabulary, backbone: Backbone, words: Callable[[WordSources], Tensor]) -> Model:
        labels = self.labels.build(LabelContext(vocabulary, backbone, self.model.kind.paths, words))
        return self.model.build(backbone, labels)


def _own_backbone_digest(settings: RunSettings) -> str:
    """Of the options, files and code of a backbone of the user's, for its cache key. Empty for one of czsl's."""
    if not (sources := class_digests(settings.backbone)):
        return ""
    options = flatten({"backbone": settings.backbone})
    for key, path in named_files({"backbone": settings.backbone}).items():
        if key in options:
            options[key] = file_digests(key, path, settings.cache_dir)
    return digest_of([sorted(options.items()), sources])
