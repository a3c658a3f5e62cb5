"""DFSP: the prompts' states, averaged per primitive, are cross-attended with the image's tokens.

Shapes: B images, T tokens, D image width, L prompt positions, W text width, E embedding width, P pairs, A + O
primitives.
"""

from functools import partial
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.base import Backbone
from czsl.config.validation import Dropout, Fraction, Weight
from czsl.data.vocabulary import World
from czsl.labels.base import PRIMITIVES, Labels
from czsl.models.base import Batch, Losses
from czsl.models.layers.pair_lists import means_from_sums, primitive_means, primitive_sums, reusing
from czsl.models.layers.transformer import CrossBlock, SelfBlock
from czsl.models.parts import Negatives, cosines, in_chunks
from czsl.models.prompted import Prompted, own_cosines, unit
from czsl.models.scoring import Scoring, dot_products

POOLED_AT_ONCE = 2**14  # pairs


class Dfsp(Prompted):
    """DFSP: Lu et al., CVPR 2023.

    "Decomposed Soft Prompt Guided Fusion Enhancing for Compositional Zero-Shot Learning". The text tower's states are
    averaged into one sequence per attribute and object, [A + O, L, W], and cross-attended with the image's tokens [B,
    T, D]. The averages are over the pair loss's classes in training, and over the world's pairs in evaluation. The
    layers tie a checkpoint to its vocabulary and image size.

    Args:
        form: in `t2i` the image attends to the prompts, in `i2t` the prompts attend to the image, and `bif` does both.
            The last two compose each pair anew for each image, so their open world is slower.
        plain_share: the share of CLIP's own embeddings in the mix on both sides.
        dropout: in the self-attention blocks, and on the sequence that passes to the other side.
        plain_weight: the weight of the loss on CLIP's own pair scores.
        primitive_weight: the weight of the losses on those scores' means per attribute and per object.
        negatives: the pairs among which the pair losses choose.
    """

    reads_patches = True

    def __init__(
        self,
        backbone: Backbone,
        labels: Labels,
        *,
        form: Literal["t2i", "i2t", "bif"] = "t2i",
        plain_share: Fraction = 0.8,
        dropout: Dropout = 0.3,
        plain_weight: Weight = 0.1,
        primitive_weight: Weight = 0.01,
        negatives: Negatives = "seen",
    ) -> None:
        super().__init__(backbone, labels, negatives=negatives)
        self.plain_share = plain_share
        self.plain_weight = plain_weight
        self.primitive_weight = primitive_weight
        self.fuses_image = form != "i2t"
        self.fuses_text = form != "t2i"
        self.end = self.labels.end_position
        with torch.no_grad():
            image = backbone.tuned_tokens(backbone.encode(backbone.test_pattern())).shape[1], backbone.width
        text = sum(self.vocabulary.shape) * (self.end + 2), self.labels.tower.width
        self.image_self = SelfBlock(image[1], dropout)
        self.text_self = SelfBlock(text[1], dropout)
        if self.fuses_image:
            self.to_image = Bridge(text, image, dropout)
            self.image_cross = CrossBlock(image[1])
        if self.fuses_text:
            self.to_text = Bridge(image, text, dropout)
            self.text_cross = CrossBlock(text[1])
            self.composer = nn.Linear(text[1], text[1])

    def losses(self, batch: Batch) -> Losses:
        pairs = self.classes.pairs
        shape = self.vocabulary.shape
        scale = self.clip.logit_scale
        plain_table, table, sums = self._read_prompts(pairs)
        pooled = means_from_sums(sums, pairs, shape)
        images = self._images(batch.tokens, pooled)
        if self.fuses_text:

            def against_own_tables(images: Tensor, tokens: Tensor) -> Tensor:
                return self._composed_cosines((images, self._primitives(tokens, pooled)), (table, pairs))

            size = max(pooled.numel(), table.numel())
            scores = in_chunks(against_own_tables, images, batch.tokens, row_size=size)
        else:
            scores = cosines(images, table)

        plain = scale * cosines(self.embed(batch.tokens).get("pair"), plain_table)
        targets = self.classes.targets(batch.pairs)
        terms = {
            "pair": F.cross_entropy(scale * scores, targets),
            "plain": self.plain_weight * F.cross_entropy(plain, targets),
        }
        primitives = primitive_means(plain.T, pairs, shape).split(list(shape))
        for name, logits, names in zip(PRIMITIVES, primitives, batch.pairs.T, strict=True):
            terms[name] = self.primitive_weight * F.cross_entropy(logits.T, names)
        return Losses(terms)

    def scoring(self, world: World) -> Scoring:
        listed = self.world_pairs(world)
        shape = self.vocabulary.shape
        tables, sums = zip(*(self._read_prompts(part)[1:] for part in listed.split(POOLED_AT_ONCE)), strict=True)
        pooled = means_from_sums(torch.stack(sums).sum(dim=0), listed, shape)
        table = reusing(torch.cat(tables), listed, shape, lambda pairs: self._read_prompts(pairs)[1])
        if not self.fuses_text:
            return Scoring(lambda tokens: unit(self._images(tokens, pooled)), dot_products, lambda p: unit(table(p)))

        def images(tokens: Tensor) -> tuple[Tensor, Tensor]:
            primitives = in_chunks(partial(self._primitives, pooled=pooled), tokens, row_size=pooled.numel())
            return self._images(tokens, pooled), primitives

        cost = 4 * self.labels.tower.width + 2 * self.labels.width
        return Scoring(images, self._composed_cosines, lambda pairs: (table(pairs), pairs), cost=cost)

    @property
    def trains_on_held_out_names(self) -> bool:
        """No training step does, but the scores that choose the epoch pool over the test split's pairs too."""
        return True

    def _read_prompts(self, pairs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """t_c [P, E]; the part of the text side [P, E] that no image changes; the states' sums [A + O, L, W]."""
        read = self.labels.tower.read

        def use(states: Tensor, chunk: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            table = plain = read(states[:, self.end]).to(states.dtype)
            if not self.fuses_text:
                table = self._mixed(plain, read(self.text_self.at(states, self.end)))
            return plain, table, primitive_sums(states, chunk, self.vocabulary.shape)

        plain, table, sums = zip(*self.labels.map_pair_states(pairs, use), strict=True)
        return torch.cat(plain), torch.cat(table), torch.stack(sums).sum(dim=0)

    def _images(self, tokens: Tensor, pooled: Tensor) -> Tensor:
        """The image side [B, E], from G [A + O, L, W]."""
        fused = tokens
        if self.fuses_image:  # all images have the same keys, so their tokens can be one long run of queries
            keys = self.to_image(pooled.flatten(0, 1))
            fused = self.image_cross(tokens.flatten(0, 1)[None], keys[None]).view_as(tokens)
        plain = self.clip.project(tokens[:, 0]).to(tokens.dtype)
        return self._mixed(plain, self.clip.project(self.image_self.at(fused, 0)))

    def _primitives(self, tokens: Tensor, pooled: Tensor) -> Tensor:
        """g [B, A + O, W]."""
        keys = self.to_text(tokens).unflatten(1, pooled.shape[:2])
        return self.text_self.at(self.text_cross(pooled, keys), self.end)

    def _composed_cosines(self, images: tuple[Tensor, Tensor], labels: tuple[Tensor, Tensor]) -> Tensor:
        """[B, P] from the image side and g, and from t_c and its pairs."""
        embeddings, primitives = images
        table, pairs = labels
        attributes, objects = primitives.split(list(self.vocabulary.shape), dim=1)
        composed = self.composer(attributes[:, pairs[:, 0]] * objects[:, pairs[:, 1]])
        return own_cosines(embeddings, self._mixed(table, self.labels.tower.read(composed)))

    def _mixed(self, plain: Tensor, fused: Tensor) -> Tensor:
        return torch.add(self.plain_share * plain, fused, alpha=1 - self.plain_share)


class Bridge(nn.Module):
    """From one side's sequence to the other's: a Linear across the width, then one along the sequence."""

    def __init__(self, source: tuple[int, int], target: tuple[int, int], dropout: float) -> None:
        super().__init__()
        self.across = nn.Linear(source[1], target[1])
        self.along = nn.Linear(source[0], target[0])
        self.dropout = nn.Dropout(dropout)

    def forward(self, sequence: Tensor) -> Tensor:
        return self.dropout(self.along(self.across(sequence).mT).mT)
