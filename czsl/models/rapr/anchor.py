"""Keeps what CLIP knows of unseen pairs, which training on the seen ones wears away. It is not part of the paper."""

from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.base import Backbone, text_backbone
from czsl.labels.base import Labels
from czsl.labels.plain_prompts import encode_prompts, name_ids
from czsl.models.parts import cosines
from czsl.utils.errors import CzslError

PROMPTS_AT_A_TIME = 512


class Anchor(nn.Module):
    """A loss that holds the pair embeddings of unseen pairs to zero-shot CLIP.

    Args:
        backbone: a frozen CLIP.
        labels: its prompts.
        most_pairs: how many pairs outside training are drawn, at most.
    """

    pairs: Tensor  # [P, 2]: drawn from all pairs outside training, so it says nothing of which are in val or test

    def __init__(self, backbone: Backbone, labels: Labels, most_pairs: int) -> None:
        super().__init__()
        if not labels.uses_text_tower:
            raise CzslError("model.anchor_weight needs CLIP's prompts. Set it to 0, or use labels=soft_prompts.")
        if backbone.is_tuned:
            raise CzslError(
                "model.anchor_weight needs the untuned CLIP's embeddings. "
                "Set backbone.lora_blocks=0, and likewise tuned_blocks and adapter_blocks."
            )
        unseen = np.random.default_rng(0).permutation(np.argwhere(~labels.vocabulary.seen))[:most_pairs]
        if not len(unseen):
            raise CzslError("Every pair is a training pair, so there is none to anchor. Set model.anchor_weight=0.")
        self.register_buffer("pairs", torch.from_numpy(unseen), persistent=False)
        clip = text_backbone(backbone)
        self.vocabulary = labels.vocabulary
        self.tower = clip.text_tower
        self.scale = clip.logit_scale

    @cached_property
    def zero_shot_table(self) -> Tensor:
        """Made at the first training step, so that loading a checkpoint does not pay for it."""
        names = self.vocabulary.attributes, self.vocabulary.objects
        ids = [name_ids(self.tower, names[column]).to(self.pairs.device)[self.pairs[:, column]] for column in (0, 1)]
        return encode_prompts(self.tower, "a photo of", ids, PROMPTS_AT_A_TIME)

    def forward(self, embeddings: Tensor, table: Tensor, plain_embeddings: Tensor) -> Tensor:
        """The cross-entropy of the model's choice among `pairs`, with zero-shot CLIP's as the target."""
        targets = (self.scale * cosines(plain_embeddings.detach(), self.zero_shot_table)).softmax(dim=1)
        return F.cross_entropy(self.scale * cosines(embeddings, table), targets)
