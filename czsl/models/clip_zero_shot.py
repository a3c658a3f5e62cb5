"""CLIP as it comes: the image embedding against each pair's prompt."""

from torch import Tensor

from czsl.backbones.base import TextBackbone, text_backbone
from czsl.labels.base import Paths
from czsl.models.base import Model
from czsl.models.fusion import Fusion


class ClipZeroShot(Model):
    paths = ("pair",)
    needs_prompts = True

    @property
    def clip(self) -> TextBackbone:
        return text_backbone(self.backbone)

    def embed(self, tokens: Tensor) -> Paths:
        return Paths(pair=self.clip.project(tokens[:, 0]))

    def fusions(self) -> list[Fusion]:
        return [Fusion(scale=self.clip.logit_scale)]
