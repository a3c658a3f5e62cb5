"""CSP: zero-shot CLIP with a trained token for each attribute and object."""

from czsl.backbones.base import Backbone
from czsl.labels.base import Labels
from czsl.models.base import Batch, Losses
from czsl.models.clip_zero_shot import ClipZeroShot
from czsl.models.parts import Negatives, PairClasses, cosine_cross_entropy


class Csp(ClipZeroShot):
    """CSP: Nayak et al., "Learning to Compose Soft Prompts for Compositional Zero-Shot Learning", ICLR 2023.

    In the prompt "a photo of [attribute] [object]", each name is one token, and only those tokens are trained. A pair's
    score is CLIP's logit for the image and that prompt.

    Args:
        negatives: the pairs among which the loss chooses.
    """

    def __init__(self, backbone: Backbone, labels: Labels, *, negatives: Negatives = "seen") -> None:
        super().__init__(backbone, labels)
        self.classes = PairClasses(self.vocabulary, negatives)

    def losses(self, batch: Batch) -> Losses:
        embeddings = self.embed(batch.tokens).get("pair")
        table = self.labels.pair_table(self.classes.pairs)
        targets = self.classes.targets(batch.pairs)
        return Losses({"pair": cosine_cross_entropy(embeddings, table, targets, self.clip.logit_scale)})
