"""Troika: pair, attribute and object paths, whose labels are pulled towards the patches of each image."""

from typing import Literal, NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.base import Backbone
from czsl.config.validation import Count, Dropout, Weight
from czsl.data.vocabulary import World
from czsl.labels.base import PRIMITIVES, Labels, Paths
from czsl.models.base import Batch, Losses
from czsl.models.fusion import Fusion
from czsl.models.layers.chunks import in_chunks
from czsl.models.layers.pair_lists import reusing
from czsl.models.parts import BatchNorm, Negatives
from czsl.models.prompted import Prompted, own_cosines, unit
from czsl.models.scoring import Scoring
from czsl.models.troika.shortlist import Chosen, Shortlist
from czsl.models.troika.traction import Traction

WORKSPACE = 16  # vectors that the traction holds at once for an image and a label


class Images(NamedTuple):
    embeddings: Paths
    memory: Tensor
    chosen: Chosen | None = None


class Troika(Prompted):
    paths = Paths._fields
    reads_patches = True

    def __init__(
        self,
        backbone: Backbone,
        labels: Labels,
        *,
        layers: Count = 3,  # N
        traction_dropout: Dropout = 0.1,
        head_dropout: Dropout = 0.5,
        primitive_weight: Weight = 1.0,  # w
        fusion: Literal["logit", "probability"] = "logit",
        shortlist: Count | None = None,  # None scores every pair exactly
        negatives: Negatives = "seen",
    ) -> None:
        super().__init__(backbone, labels, negatives=negatives)
        self.primitive_weight, self.fusion, self.shortlist = primitive_weight, fusion, shortlist
        width = labels.width
        self.heads = nn.ModuleDict(
            {
                path: nn.Sequential(nn.Linear(width, width), BatchNorm(width), nn.ReLU(), nn.Dropout(head_dropout))
                for path in PRIMITIVES
            }
        )
        self.traction = Traction(width, layers, traction_dropout)

    def embed(self, tokens: Tensor) -> Paths:
        plain = self.clip.project(tokens[:, 0])
        return Paths(plain, *(head(plain) for head in self.heads.values()))

    def losses(self, batch: Batch) -> Losses:
        images, tables = self._images(batch.tokens), self.labels(self.classes.pairs)
        targets = Paths(self.classes.targets(batch.pairs), *batch.pairs.T)
        terms = {}
        for path in self.paths:
            logits = self.clip.logit_scale * self._cosines(images, path, unit(tables.get(path)))
            terms[path] = (1 if path == "pair" else self.primitive_weight) * F.cross_entropy(logits, targets.get(path))
        return Losses(terms)

    def fusions(self) -> list[Fusion]:
        """Of logits and probabilities, as `scoring` returns them: Sc + p(a) p(o), or p(c) + p(a) p(o)."""
        return [Fusion("product" if self.fusion == "logit" else "probability", primitive_weight=1.0)]

    def scoring(self, world: World) -> Scoring:
        scale, primitive_tables = self.clip.logit_scale, Paths(None, *map(unit, self.labels.primitive_tables()))

        def primitives(images: Images) -> tuple[Tensor, Tensor]:
            attribute, obj = (scale * self._cosines(images, path, primitive_tables.get(path)) for path in PRIMITIVES)
            return (attribute.softmax(dim=1), obj.softmax(dim=1)) if self.fusion == "logit" else (attribute, obj)

        def exact(images: Images, table: Tensor) -> Tensor:
            return scale * self._cosines(images, "pair", table)

        if self.shortlist is None:
            return Scoring(self._images, exact, self._pair_table, primitives, WORKSPACE * self.labels.width)

        listed = self.world_pairs(world)
        whole = self._pair_table(listed)
        shortlist = Shortlist(self.shortlist, self.vocabulary, listed, whole)
        table = reusing(whole, listed, self.vocabulary.shape, self._pair_table)

        def with_shortlist(tokens: Tensor) -> Images:
            images = self._images(tokens)
            plain = unit(images.embeddings.get("pair"))
            return images._replace(chosen=shortlist.choose(plain, lambda own: self._cosines(images, "pair", own)))

        def approximate(images: Images, labels: tuple[Tensor, Tensor]) -> Tensor:
            assert images.chosen is not None
            return scale * shortlist.cosines(images.chosen, *labels)

        return Scoring(with_shortlist, approximate, lambda pairs: (table(pairs), pairs), primitives)

    def _pair_table(self, pairs: Tensor) -> Tensor:
        return unit(self.labels.pair_table(pairs))

    def _images(self, tokens: Tensor) -> Images:
        return Images(self.embed(tokens), self.traction.memory(self.clip.project(tokens)))

    def _cosines(self, images: Images, path: str, table: Tensor) -> Tensor:
        """[B, N] with unit labels after the traction. They are [N, E], or each image's own, [B, N, E]."""

        def pulled(embeddings: Tensor, memory: Tensor, labels: Tensor = table) -> Tensor:
            return own_cosines(embeddings, self.traction(labels, memory))

        per_image = images.embeddings.get(path), images.memory, *([table] if table.ndim == 3 else [])
        return in_chunks(pulled, *per_image, row_size=table.shape[-2:].numel())
