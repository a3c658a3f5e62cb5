"""Zero-shot CLIP."""

from torch import Tensor

from czsl.backbones.base import TextBackbone, text_backbone
from czsl.labels.base import Paths
from czsl.models.base import Model
from czsl.models.fusion import Fusion


class ClipZeroShot(Model):
    """Zero-shot CLIP: Radford et al., "Learning Transferable Visual Models From Natural Language Supervision", 2021.

    A pair's score is CLIP's logit for the image and "a photo of {attribute} {object}". Nothing is trained.
    """

    paths = ("pair",)
    needs_prompts = True

    @property
    def clip(self) -> TextBackbone:
        """The backbone, with its text tower, image projection and logit scale."""
        return text_backbone(self.backbone)

    def embed(self, tokens: Tensor) -> Paths:
        return Paths(pair=self.clip.project(tokens[:, 0]))

    def fusions(self) -> list[Fusion]:
        return [Fusion(scale=self.clip.logit_scale)]
