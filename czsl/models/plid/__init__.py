"""PLID: Bao et al., Prompting Language-Informed Distribution for Compositional Zero-Shot Learning, 2024."""

from czsl.models.plid.model import Plid

__all__ = ["Plid"]
