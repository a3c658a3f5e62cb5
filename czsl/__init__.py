"""Compositional zero-shot learning. The names in `__all__` are the public Python API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:  # for editors and type checkers
    from czsl.api import Run, fit, list_models, load
    from czsl.backbones.base import Backbone, TextBackbone, loading_weights, text_backbone
    from czsl.backbones.tunable import TunableBackbone, with_global_token
    from czsl.backbones.tuning import Blocks, Tuning
    from czsl.data.transforms import Preprocessing
    from czsl.evaluation.score_files import evaluate_scores
    from czsl.inference.predictor import Predictor
    from czsl.labels.base import LabelContext, Labels, Paths
    from czsl.models.base import Batch, Losses, Model, Neighbours
    from czsl.models.fusion import Fusion
    from czsl.models.parts import BatchNorm, Negatives, PairClasses, cosine_cross_entropy, cosines, embedder
    from czsl.models.scoring import Scoring, dot_products
    from czsl.utils.errors import CzslError

# Imported on first use, so that `--help` and the evaluator start without torch.
_MODULES = {
    "czsl.api": ("Run", "fit", "list_models", "load"),
    "czsl.backbones.base": ("Backbone", "TextBackbone", "loading_weights", "text_backbone"),
    "czsl.backbones.tunable": ("TunableBackbone", "with_global_token"),
    "czsl.backbones.tuning": ("Blocks", "Tuning"),
    "czsl.data.transforms": ("Preprocessing",),
    "czsl.utils.errors": ("CzslError",),
    "czsl.evaluation.score_files": ("evaluate_scores",),
    "czsl.inference.predictor": ("Predictor",),
    "czsl.labels.base": ("LabelContext", "Labels", "Paths"),
    "czsl.models.base": ("Batch", "Losses", "Model", "Neighbours"),
    "czsl.models.fusion": ("Fusion",),
    "czsl.models.parts": ("BatchNorm", "Negatives", "PairClasses", "cosine_cross_entropy", "cosines", "embedder"),
    "czsl.models.scoring": ("Scoring", "dot_products"),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'czsl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
