"""A trained model on more names and pairs than it was trained with. Its own names keep their indices."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from czsl.building import Blueprint
from czsl.data.text import as_label
from czsl.data.vocabulary import Vocabulary
from czsl.errors import CzslError, first_few
from czsl.evaluation.candidates import Candidates
from czsl.evaluation.scoring import Scorer
from czsl.models.base import Model
from czsl.output import printable
from czsl.restoring.carrying import carry, new_names
from czsl.runs.checkpoint import Checkpoint
from czsl.runtime import Runtime


def with_pairs(vocabulary: Vocabulary, pairs: Iterable[tuple[str, str]]) -> Vocabulary:
    """They join the test pairs, so the seen pairs stay those that the model was trained on."""
    columns = list(zip(*pairs, strict=True))
    names = list(map(_extended, (vocabulary.attributes, vocabulary.objects), columns))
    added = np.stack(list(map(places_of, columns, names)), axis=1)
    test = np.unique(np.vstack([vocabulary.pairs["test"], added]), axis=0)
    return Vocabulary(names[0], names[1], {**vocabulary.pairs, "test": test})


def _extended(known: Sequence[str], asked: Sequence[str]) -> tuple[str, ...]:
    new = {as_label(name): name for name, place in zip(asked, places_of(asked, known), strict=True) if place < 0}
    return (*known, *new.values())


def places_of(names: Iterable[str], among: Iterable[str]) -> np.ndarray:
    """-1 for a name that is not there."""
    places = {as_label(name): place for place, name in enumerate(among)}
    return np.array([places.get(as_label(name), -1) for name in names], dtype=np.int64)


def widened(
    model: Model, checkpoint: Checkpoint, blueprint: Blueprint, vocabulary: Vocabulary, runtime: Runtime
) -> Model:
    """`model` holds the checkpoint, on the CPU. `vocabulary` is from `with_pairs`.

    What a new name would start with at random, or would have to learn, is set to NaN. So a model that reads any of it
    is found out and refused, and one that needs it only in training can still be used.
    """
    if vocabulary.shape == checkpoint.vocabulary.shape:
        wide = twin = blueprint.build_blank(vocabulary, checkpoint.label_width, model.backbone)
    else:
        wide, twin = blueprint.build_twins(vocabulary, model.backbone)
        if wide.labels.width != checkpoint.label_width:
            raise CzslError(
                f"The word vectors are {wide.labels.width} wide, and the model's were {checkpoint.label_width}. "
                "Restore the files that word_vectors named in training."
            )
    carried, starts, other_starts = carry(checkpoint, wide, blueprint), wide.trained_state(), twin.trained_state()

    def refusal(cause: str, tensors: list[str]) -> CzslError:
        new = [name for names in new_names(vocabulary, checkpoint.vocabulary).values() for name in names]
        what = f"names that it was not trained on ({printable(first_few(new))})" if new else "these pairs"
        return CzslError(
            f"model={blueprint.settings.model_name} cannot score {what}: {cause} ({first_few(tensors, 3)}). "
            "Train it on them, with init_from= to start from this run, or use a model on prompts or word vectors."
        )

    if carried.entangled:
        raise refusal("it has weights that fit only its own vocabulary", carried.entangled)
    of_labels = {tensor.data_ptr() for tensor in wide.labels.state_dict().values() if torch.is_tensor(tensor)}
    parameters, state = dict(wide.named_parameters(remove_duplicate=False)), dict(carried.tensors)
    gaps = dict(carried.gaps)
    for name in carried.unlike:
        if name in checkpoint.model:  # such as stored training images, whose labels still mean the same
            state[name] = checkpoint.model[name]
        elif torch.is_tensor(starts[name]):
            state[name], gaps[name] = starts[name], torch.ones_like(starts[name], dtype=torch.bool)
    random, learnt = list[str](), list[str]()
    for name, unknown in gaps.items():
        is_label = starts[name].data_ptr() in of_labels and twin is not wide
        if is_label:
            unknown = unknown & (starts[name] != other_starts[name])
        if (name in parameters or name in carried.by_name) and state[name].is_floating_point() and unknown.any():
            state[name] = state[name].masked_fill(unknown, torch.nan)
            (random if is_label else learnt).append(name)
    wide.load_trained_state(starts | state)
    if (random or learnt) and _scores_nan(wide.to(runtime.device).eval(), runtime):
        if random:
            raise refusal("its labels have no pretrained vector for a new name, only a random one", random)
        raise refusal("it learns weights of their own for each", learnt)
    return wide


@torch.no_grad()
def _scores_nan(model: Model, runtime: Runtime) -> bool:
    vocabulary, side = model.vocabulary, model.backbone.preprocessing.crop
    candidates = Candidates.of(vocabulary.candidates("closed", "val", "test"), vocabulary.seen)
    with runtime.autocast():
        scorer = Scorer(model.scoring_in("closed"), candidates, model.fusions()[:1], runtime)
        tokens = model.tokens(torch.full((1, 3, side, side), 128, dtype=torch.uint8, device=runtime.device))
    return bool(scorer.dense(scorer.images(tokens)).isnan().any())
