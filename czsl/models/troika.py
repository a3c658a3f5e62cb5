"""Troika: pair, attribute and object paths, whose labels are pulled towards the patches of each image.

Shapes: B images, T tokens, N labels of a path, P pairs, K shortlisted pairs, E embedding width.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.base import Backbone
from czsl.config.validation import Count, Dropout, Weight
from czsl.data.vocabulary import Vocabulary, World
from czsl.labels.base import PRIMITIVES, Labels, Paths
from czsl.models.base import Batch, Losses
from czsl.models.fusion import Fusion
from czsl.models.layers.pair_lists import reusing
from czsl.models.layers.transformer import attention, heads_for, mlp
from czsl.models.parts import BatchNorm, Negatives, in_chunks
from czsl.models.prompted import Prompted, own_cosines, unit
from czsl.models.scoring import Scoring, dot_products

INITIAL_STRENGTH = 0.1
WORKSPACE = 16  # vectors that the traction holds at once for an image and a label


class Chosen(NamedTuple):
    """The shortlisted pairs of a batch of images."""

    images: Tensor  # [B, E], unit vectors
    ids: Tensor  # [B, K]: attribute * objects + object
    cosines: Tensor  # [B, K], exact
    shifts: Tensor  # [B, 2]: what the exact score adds on average, for unseen and for seen pairs


class Images(NamedTuple):
    """What Troika's scores need of a batch of images."""

    embeddings: Paths
    memory: Tensor
    chosen: Chosen | None = None


class Troika(Prompted):
    """Troika: Huang et al., CVPR 2024.

    "Troika: Multi-Path Cross-Modal Traction for Compositional Zero-Shot Learning". CLIP's image embedding, and two
    heads on it, are compared with pair, attribute and object prompts. The traction first lets each prompt's embedding
    [N, E] attend to the image's tokens [B, T, E], so it runs for every image and label.

    Args:
        layers: the depth of the traction.
        traction_dropout: in the traction.
        head_dropout: on the attribute and object embeddings.
        primitive_weight: the weight of the attribute and object losses (w).
        fusion: `logit` scores a pair's logit + p(attribute) p(object), as the authors' code does. `probability` takes
            p(pair) in place of the logit.
        shortlist: an approximation for large worlds, which runs the traction only for so many seen and so many unseen
            pairs per image (see `Shortlist`). None is exact.
        negatives: the pairs among which the pair loss chooses.
    """

    paths = Paths._fields
    reads_patches = True

    def __init__(
        self,
        backbone: Backbone,
        labels: Labels,
        *,
        layers: Count = 3,
        traction_dropout: Dropout = 0.1,
        head_dropout: Dropout = 0.5,
        primitive_weight: Weight = 1.0,
        fusion: Literal["logit", "probability"] = "logit",
        shortlist: Count | None = None,
        negatives: Negatives = "seen",
    ) -> None:
        super().__init__(backbone, labels, negatives=negatives)
        self.primitive_weight = primitive_weight
        self.fusion = fusion
        self.shortlist = shortlist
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
        images = self._images(batch.tokens)
        tables = self.labels(self.classes.pairs)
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
        scale = self.clip.logit_scale
        primitive_tables = Paths(None, *map(unit, self.labels.primitive_tables()))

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


class TractionLayer(nn.Module):
    """Cross-attention from labels [..., N, E] to an image's keys and values [B, T, 2E], then an MLP."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads_for(width)
        self.query = nn.Linear(width, width, bias=False)
        self.keys_and_values = nn.Linear(width, 2 * width, bias=False)
        self.out = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout))
        self.mlp = nn.Sequential(nn.LayerNorm(width), *mlp(width, dropout), nn.Dropout(dropout))

    def forward(self, labels: Tensor, memory: Tensor) -> Tensor:
        keys, values = memory.chunk(2, dim=-1)
        labels = labels + self.out(attention(self.query(labels), keys, values, self.heads))
        return labels + self.mlp(labels)


class Traction(nn.Module):
    """Cross-modal traction: adds to each label's embedding a share of what it finds in the image."""

    def __init__(self, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.layers = nn.ModuleList(TractionLayer(width, dropout) for _ in range(layers))
        self.strength = nn.Parameter(torch.full((width,), INITIAL_STRENGTH))  # lambda

    def memory(self, patches: Tensor) -> Tensor:
        """[B, T, E] -> [B, layers, T, 2E]: each layer's keys and values, which serve all labels of all paths."""
        normed = self.norm(patches)
        return torch.stack([layer.keys_and_values(normed) for layer in self.layers], dim=1)  # type: ignore[operator]

    def forward(self, labels: Tensor, memory: Tensor) -> Tensor:
        """Unit vectors, [N, E] for all images or [B, N, E] -> [B, N, E]."""
        pulled = labels
        for layer, keys_and_values in zip(self.layers, memory.unbind(dim=1), strict=True):
            pulled = layer(pulled, keys_and_values)
        return torch.addcmul(labels, self.strength, pulled)


class Shortlist:
    """Only an image's best `size` seen and `size` unseen pairs by plain cosine get their exact score.

    The two groups are kept apart, since calibration needs the best of each. Any other pair keeps its plain cosine plus
    its group's shift, so it never beats the best of the shortlist, yet has a rank if a filter removes all of those.
    """

    def __init__(self, size: int, vocabulary: Vocabulary, pairs: Tensor, table: Tensor) -> None:
        """`table` [P, E] holds the unit embeddings of a world's `pairs`."""
        self.size = size
        self.objects = len(vocabulary.objects)
        self.seen = torch.from_numpy(vocabulary.seen).flatten().long().to(pairs.device)
        ids = self._ids(pairs)
        self.groups = [(ids[rows], table[rows]) for rows in (self.seen[ids] == 0, self.seen[ids] == 1)]

    def choose(self, images: Tensor, exact: Callable[[Tensor], Tensor]) -> Chosen:
        """`exact` takes each image's own labels [B, K, E] to their cosines [B, K]."""
        ids = []
        cosines = []
        shifts = []
        for group, table in self.groups:
            plain, rows = dot_products(images, table).topk(min(self.size, len(group)), dim=1)
            ids.append(group[rows])
            cosines.append(exact(table[rows]) if len(group) else plain)
            shifts.append((cosines[-1] - plain).sum(dim=1) / max(rows.shape[1], 1))
        return Chosen(images, torch.cat(ids, dim=1), torch.cat(cosines, dim=1), torch.stack(shifts, dim=1))

    def cosines(self, chosen: Chosen, table: Tensor, pairs: Tensor) -> Tensor:
        """[B, P] for any distinct `pairs` and their unit embeddings."""
        ids = self._ids(pairs)
        count = len(pairs)
        estimates = dot_products(chosen.images, table) + chosen.shifts[:, self.seen[ids]]
        columns = torch.full_like(self.seen, count)  # a spare column takes the shortlisted pairs that are not asked for
        columns[ids] = torch.arange(count, device=ids.device)
        return F.pad(estimates, (0, 1)).scatter(1, columns[chosen.ids], chosen.cosines)[:, :count]

    def _ids(self, pairs: Tensor) -> Tensor:
        return pairs[:, 0] * self.objects + pairs[:, 1]
