"""ADE: cross-attention between images that share a primitive, held to that primitive by a regulariser."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.base import Backbone
from czsl.config.validation import Count, Dropout, Positive, Weight
from czsl.labels.base import PRIMITIVES, Labels, Paths
from czsl.models.ade.attention import Disentangler, partner_maps, unit_tokens
from czsl.models.ade.chunked_emd import can_chunk, chunked_emds
from czsl.models.ade.emd import Solver, Transport
from czsl.models.base import Batch, Losses, Model
from czsl.models.fusion import Fusion
from czsl.models.parts import Negatives, PairClasses, cosine_cross_entropy, embedder
from czsl.utils.errors import CzslError

BETAS = [step / 10 for step in range(10, -1, -1)]  # 1.0 first: it is the one used during training
PARTNER_VIEW = {"attribute": 1, "object": 2}
SIGNS = {"attribute": (-1, 1), "object": (1, -1)}  # Eq. 13: of a block's similarity with each of the two partners


class Ade(Model):
    """ADE: Hao et al., "Learning Attention as Disentangler for Compositional Zero-shot Learning", CVPR 2023.

    Each training image gets a partner with its attribute and one with its object. Cross-attention between their tokens
    [B, T, D] draws out what the two share, and an MLP embeds it [B, E]. A regulariser on the earth mover's distance
    (EMD) rewards each attention block for matching the right partner. At test time an image attends to itself.

    Args:
        pair_attention: the pair path's block (CA in Table 4). With `none`, the global token goes straight to the MLP.
        primitive_attention: the attribute and the object path's blocks (AA and OA in Table 4).
        hidden_width: the hidden layer of the pair's and the attribute's MLP.
        object_hidden_width: the hidden layer of the object's MLP.
        dropout: in the three MLPs.
        logit_scale: the factor on the cosines (1 / tau, Eq. 4).
        negatives: the pairs among which the pair loss chooses.
        regulariser: the similarity in Eq. 13 (Table 7). `cosine` and `euclidean` compare the class tokens' outputs.
        regulariser_weight: its weight in the loss.
        emd_images: how many of a batch's images the EMD is averaged over, or None for all. A batch is in random order,
            so fewer give the same gradient on average, with more noise. The EMD is most of a step's work.
        emd: the solver: `exact`, on the CPU, or `sinkhorn`, an approximation that stays on the GPU.
        fusion: Eq. 15 on each path's `probability`, or on its raw `cosine`, as in the authors' code.
        inference: the score (Table 5): the `pair` path, the `primitives`' product, their `sum`, or a sum whose weight
            beta is `validated` for each world.
    """

    needs_partners = True

    def __init__(
        self,
        backbone: Backbone,
        labels: Labels,
        *,
        pair_attention: Literal["self", "none"] = "self",
        primitive_attention: Literal["cross", "self", "none"] = "cross",
        hidden_width: Count = 768,
        object_hidden_width: Count = 768,
        dropout: Dropout = 0.5,
        logit_scale: Positive = 50.0,
        negatives: Negatives = "seen",
        regulariser: Literal["emd", "cosine", "euclidean", "none"] = "emd",
        regulariser_weight: Weight = 1.0,
        emd_images: Count | None = None,
        emd: Solver = "exact",
        fusion: Literal["probability", "cosine"] = "probability",
        inference: Literal["validated", "pair", "primitives", "sum"] = "validated",
    ) -> None:
        super().__init__(backbone, labels)
        if regulariser != "none" and primitive_attention != "cross":
            raise CzslError(
                f"model.regulariser={regulariser} compares cross-attention, which "
                f"model.primitive_attention={primitive_attention} turns off. Add model.regulariser=none."
            )
        attention = {"pair": pair_attention} | dict.fromkeys(PRIMITIVES, primitive_attention)
        self.blocks = nn.ModuleDict(
            {path: Disentangler(backbone.width) for path in self.paths if attention[path] != "none"}
        )
        hidden_widths = {"pair": hidden_width, "attribute": hidden_width, "object": object_hidden_width}
        self.embedders = nn.ModuleDict(
            {path: embedder(backbone.width, hidden_widths[path], labels.width, dropout) for path in self.paths}
        )
        self.classes = PairClasses(self.vocabulary, negatives)
        self.reads_patches = len(self.blocks) > 0
        self.crosses = primitive_attention == "cross"
        self.scale = logit_scale
        self.regulariser = regulariser
        self.regulariser_weight = regulariser_weight
        self.emd_images = emd_images
        self.solver = emd
        self.fusion = fusion
        self.inference = inference
        self.syncs_in_step = regulariser == "emd" and emd == "exact"  # that solver runs on the processor

    def embed(self, tokens: Tensor) -> Paths:
        """Algorithm 2: every block attends within the image."""
        unit = unit_tokens(tokens)
        return Paths(*(self.embedders[path](self._attend(path, tokens[:, 0], unit)) for path in self.paths))

    def losses(self, batch: Batch) -> Losses:
        """Algorithm 1."""
        class_tokens = batch.views[:, :, 0]
        unit = unit_tokens(batch.views)
        regularises = self.regulariser != "none" and self.regulariser_weight
        # Started first, so that the solver works while the rest is computed.
        sample = unit[:, : self.emd_images]
        emds = [self._start_emds(path, sample) for path in PRIMITIVES if regularises and self.regulariser == "emd"]
        tables = self.labels(self.classes.pairs)
        pair = self.embedders["pair"](self._attend("pair", class_tokens[0], unit[0]))
        terms = {"pair": cosine_cross_entropy(pair, tables.pair, self.classes.targets(batch.pairs), self.scale)}

        outputs = {}
        for path, labels in zip(PRIMITIVES, batch.pairs.T, strict=True):
            outputs[path] = self._attend_with_partner(path, PARTNER_VIEW[path], class_tokens, unit)
            # Eq. 6 adds the image's and the partner's cross-entropy: twice the mean over both.
            embeddings = self.embedders[path](outputs[path])
            terms[path] = 2 * cosine_cross_entropy(embeddings, tables.get(path), labels.repeat(2), self.scale)

        if regularises:
            signed = [finish() for finish in emds] or self._output_similarities(outputs, class_tokens, unit)
            terms["regulariser"] = self.regulariser_weight * torch.stack(signed).sum()
        return Losses(terms)

    def fusions(self) -> list[Fusion]:
        """Eq. 15."""
        weights = {
            "validated": [(1.0, beta) for beta in BETAS],
            "pair": [(1.0, 0.0)],
            "primitives": [(0.0, 1.0)],
            "sum": [(1.0, 1.0)],
        }[self.inference]
        if self.fusion == "probability":
            return [Fusion("probability", self.scale, *pair_and_primitive) for pair_and_primitive in weights]
        return [Fusion("product", 1.0, *pair_and_primitive) for pair_and_primitive in weights]

    @staticmethod
    def idle_options(options: Mapping[str, Any]) -> dict[str, str]:
        idle = {} if options["regulariser"] == "emd" else dict.fromkeys(("emd", "emd_images"), "model.regulariser=emd")
        return idle | ({"regulariser_weight": "a model.regulariser"} if options["regulariser"] == "none" else {})

    def attention(self, tokens: Tensor) -> dict[str, Tensor]:
        unit = unit_tokens(tokens)
        side = math.isqrt(tokens.shape[1] - 1)
        return {
            path: block.class_attention(tokens[:, 0], unit).mean(dim=1)[:, 1:].unflatten(1, (side, side))
            for path, block in self._blocks().items()
        }

    def _blocks(self) -> dict[str, Disentangler]:
        return {path: block for path, block in self.blocks.items() if isinstance(block, Disentangler)}

    def _attend(self, path: str, token: Tensor, *units: Tensor) -> Tensor:
        return self.blocks[path](token, *units) if path in self.blocks else token

    def _attend_with_partner(self, path: str, partner: int, class_tokens: Tensor, unit: Tensor) -> Tensor:
        """[2B, D]: the output for the images as query, then for their partners (query-key swapping)."""
        queries = torch.cat([class_tokens[0], class_tokens[partner]])
        views = (partner, 0) if self.crosses else (0, partner)
        return self._attend(path, queries, *(unit[view] for view in views))

    def _start_emds(self, path: str, unit: Tensor) -> Callable[[], Tensor]:
        """A function that gives a block's part of Eq. 13, from Eq. 12 with each partner."""
        block = self._blocks()[path]
        signs = SIGNS[path]
        if can_chunk(unit):
            return lambda: chunked_emds(block, unit, signs, self.solver)
        forward, backward = partner_maps(block, unit)
        transport = Transport(forward, backward, self.solver)
        return lambda: torch.stack(list(map(torch.mul, transport.similarity().mean(dim=1), signs))).sum()

    def _output_similarities(self, outputs: dict[str, Tensor], class_tokens: Tensor, unit: Tensor) -> list[Tensor]:
        """Table 7: Eq. 13's four terms, with the cosine or the negative distance between two class-token outputs."""
        signed = []
        for path in PRIMITIVES:
            for (shared, partner), sign in zip(PARTNER_VIEW.items(), SIGNS[path], strict=True):
                both = outputs[path] if shared == path else self._attend_with_partner(path, partner, class_tokens, unit)
                own, other = both.chunk(2)
                alike = F.cosine_similarity(own, other) if self.regulariser == "cosine" else -(own - other).norm(dim=1)
                signed.append(sign * alike.mean())
        return signed
