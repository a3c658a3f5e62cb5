"""How well each of a batch of images fits a pair, an attribute or an object. Shapes: B images."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from czsl.evaluation.calibration import Calibration
from czsl.inference.embedding import embed
from czsl.inference.names import Concept
from czsl.inference.ranking import PairRanker
from czsl.labels.base import PRIMITIVES
from czsl.models.fusion import Fusion
from czsl.runs.load import LoadedModel
from czsl.utils.errors import CzslError


class Query(NamedTuple):
    measure: str  # what the scores are
    scores: Callable[[Tensor], Tensor]  # tokens [B, T, D] -> [B]


def query_for(trained: LoadedModel, concept: Concept, fusion: Fusion) -> Query:
    """The embeddings of a model with its own scoring need not lie in the space of its labels."""
    return _own_score(trained, concept, fusion) if trained.model.has_own_scoring else _cosine(trained, concept)


def _cosine(trained: LoadedModel, concept: Concept) -> Query:
    is_pair = len(concept) == len(PRIMITIVES)
    if not is_pair and not concept.keys() <= set(trained.model.paths):
        raise _only_pairs(trained, concept)
    with trained.runtime.autocast():
        tables = trained.model.label_tables(_as_pair(concept))
    if is_pair and tables.pair is not None:
        vectors = {"pair": tables.pair[0]}
    else:
        vectors = {kind: tables.get(kind)[index] for kind, index in concept.items()}

    def cosines(tokens: Tensor) -> Tensor:
        embeddings = embed(trained, tokens)
        return torch.stack([embeddings.get(path) @ vector for path, vector in vectors.items()]).mean(dim=0)

    return Query("cosine" if len(vectors) == 1 else "mean cosine", cosines)


def _own_score(trained: LoadedModel, concept: Concept, fusion: Fusion) -> Query:
    world = trained.model.vocabulary.candidates("closed", "val", "test")
    scorer = PairRanker(trained, "closed", world, Calibration(fusion, None, 0.0), _as_pair(concept)).scorer
    if len(concept) == len(PRIMITIVES):
        return Query("score", lambda tokens: torch.cat([tile for _, tile in scorer.tiles(scorer.images(tokens))])[0])
    if (primitives := scorer.scoring.primitives) is None:
        raise _only_pairs(trained, concept)
    ((kind, index),) = concept.items()

    @torch.no_grad()
    def of_primitive(tokens: Tensor) -> Tensor:
        images = scorer.images(tokens)
        with trained.runtime.autocast():
            scores = primitives(images.state)[PRIMITIVES.index(kind)].T.float()
        return fusion.score(scores, fusion.log_total(scores) if fusion.rule == "probability" else None)[index]

    return Query("score", of_primitive)


def _as_pair(concept: Concept) -> np.ndarray:
    return np.array([[concept.get(kind, 0) for kind in PRIMITIVES]])


def _only_pairs(trained: LoadedModel, concept: Concept) -> CzslError:
    return CzslError(
        f"model={trained.settings.model_name} embeds only whole pairs, not an {next(iter(concept))} "
        "alone. Give an attribute and an object, or use a model such as RAPR or ADE."
    )
