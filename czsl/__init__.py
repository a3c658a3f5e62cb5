"""Compositional zero-shot learning. The names in `__all__` are the public Python API."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that `--help` and the evaluator start without torch.
_HOMES = {
    "CzslError": "czsl.errors",
    "Predictor": "czsl.inference.predictor",
    "evaluate_scores": "czsl.evaluation.score_matrix",
    # The model contract: docs/adding-a-model.md
    "Batch": "czsl.models.base",
    "Fusion": "czsl.models.fusion",
    "Losses": "czsl.models.base",
    "Model": "czsl.models.base",
    "Paths": "czsl.labels.base",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'czsl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
