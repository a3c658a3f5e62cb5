"""Troika: Huang et al., Multi-Path Cross-Modal Traction for Compositional Zero-Shot Learning, 2024."""

from czsl.models.troika.model import Troika

__all__ = ["Troika"]
