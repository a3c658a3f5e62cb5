"""OADis: Saini et al., Disentangling Visual Embeddings for Attributes and Objects, 2022."""

from czsl.models.oadis.model import Oadis

__all__ = ["Oadis"]
