"""Whether a checkpoint's weights can be trusted, and belong to the backbone at hand."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from czsl.backbones.base import Backbone
from czsl.errors import CzslError, first_few
from czsl.models.base import Model
from czsl.runs.checkpoint import Checkpoint

SIGNATURE_TOLERANCE = 0.04  # a share of its norm; devices and library versions differ by far less


def require_backbone(checkpoint: Checkpoint, backbone: Backbone, name: object) -> None:
    signature = backbone.signature()
    for part, stored in checkpoint.backbone_signature.items():
        found = signature.get(part)
        if (
            found is None
            or found.shape != stored.shape
            or not (found - stored).norm() <= SIGNATURE_TOLERANCE * stored.norm()
        ):
            raise CzslError(
                f"{name} is not the backbone that this checkpoint was trained on: its {part} "
                f"differs. Set backbone.name to a copy of the original, {checkpoint.config['backbone'].get('name')}."
            )


def require_sound_weights(state: Mapping[str, Any], model: Model) -> None:
    """A buffer may be a mask, so it may be infinite."""
    parameters = dict(model.named_parameters())
    tensors = {name: value for name, value in state.items() if isinstance(value, Tensor)}
    if broken := [name for name, t in tensors.items() if (~t.isfinite() if name in parameters else t.isnan()).any()]:
        raise CzslError(
            f"The checkpoint's weights are NaN or infinite: {first_few(broken, 3)}. "
            "Use the run's other checkpoint, or train again with a lower trainer.lr."
        )
