"""ADE: Hao et al., Learning Attention as Disentangler for Compositional Zero-shot Learning, 2023."""

from czsl.models.ade.model import Ade

__all__ = ["Ade"]
