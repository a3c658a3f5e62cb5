"""RAPR: Jing et al., Retrieval-Augmented Primitive Representations for Compositional Zero-Shot Learning, 2024."""

from czsl.models.rapr.model import Rapr

__all__ = ["Rapr"]
