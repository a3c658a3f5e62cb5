"""Remapping a checkpoint's weights to another vocabulary, name by name.

Which axes run over names or pairs is found by building the model on a second vocabulary, and seeing which ones change.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from czsl.data.text import as_label
from czsl.data.vocabulary import SPLITS, Vocabulary
from czsl.evaluation.scorer import Candidates, Scorer
from czsl.models.base import Model
from czsl.models.builder import ModelBuilder
from czsl.runs.checkpoint import Checkpoint
from czsl.utils.device import Runtime
from czsl.utils.errors import CzslError, first_few
from czsl.utils.output import printable

NAME_AXES = ("attributes", "objects", "both")

Entries = Mapping[str, Sequence[Hashable]]  # a kind of axis -> what each place on it stands for
Places = tuple[Tensor, Tensor]  # on one axis: where the shared entries were, and where they are now


@dataclass
class RemappedWeights:
    """A checkpoint's weights in another vocabulary's shapes.

    Each is by the name of an entry of `Model.trained_state`. What the vocabulary alone decides is in none.
    """

    tensors: dict[str, Tensor] = field(default_factory=dict)  # the stored values, over the model's initial ones
    is_new: dict[str, Tensor] = field(default_factory=dict)  # bool: the places that keep their initial value
    by_name: set[str] = field(default_factory=set)  # those with an axis over names
    unmappable: list[str] = field(default_factory=list)  # they depend on the vocabulary, but not name by name
    mismatched: list[str] = field(default_factory=list)  # not in the checkpoint, of another size, or no tensor


def remap_weights(checkpoint: Checkpoint, model: Model, builder: ModelBuilder) -> RemappedWeights:
    """Maps the checkpoint's weights onto `model`, by name.

    `model` is on the CPU and was built by `builder`. It is not changed.
    """
    vocabularies = checkpoint.vocabulary, _probe_beside(checkpoint.vocabulary)
    blank, probed = (builder.build_blank(v, model.labels.width, model.backbone).trained_state() for v in vocabularies)
    axes = _Axes(*map(_entries, (*vocabularies, model.vocabulary)))
    parameters = dict(model.named_parameters(remove_duplicate=False))
    remapped = RemappedWeights()
    for name, initial in model.trained_state().items():
        stored = checkpoint.model.get(name)
        if not _are_alike(stored, blank.get(name)):
            remapped.mismatched.append(name)
            continue
        assert stored is not None
        if name not in parameters and torch.equal(stored, blank[name]):
            continue
        kinds = list(map(axes.kind, stored.shape, probed.get(name, stored).shape))
        if None in kinds:
            remapped.unmappable.append(name)
        elif not any(kinds):
            remapped.tensors[name] = stored
        else:
            old, new = zip(*map(axes.places, kinds, stored.shape), strict=True)
            tensor = initial.clone()
            is_new = torch.ones_like(initial, dtype=torch.bool)
            tensor[_grid(new)] = stored[_grid(old)]
            is_new[_grid(new)] = False
            remapped.tensors[name] = tensor
            remapped.is_new[name] = is_new
            remapped.by_name.update([name] if set(kinds) & set(NAME_AXES) else [])
    return remapped


def new_names(vocabulary: Vocabulary, trained_on: Vocabulary) -> dict[str, list[str]]:
    """The names of `vocabulary` that `trained_on` lacks, under "attribute" and "object"."""

    def beyond(names: Iterable[str], known: Iterable[str]) -> list[str]:
        labels = set(map(as_label, known))
        return [name for name in names if as_label(name) not in labels]

    return {
        "attribute": beyond(vocabulary.attributes, trained_on.attributes),
        "object": beyond(vocabulary.objects, trained_on.objects),
    }


@dataclass(frozen=True)
class _Axes:
    old: Entries
    probe: Entries
    new: Entries

    def kind(self, size: int, probed_size: int) -> str | None:
        """Empty for an axis that stays as it is, and None for one that changes in a way that cannot be followed."""
        if size == probed_size:
            return ""
        sizes = {kind: (len(self.old[kind]), len(self.probe[kind])) for kind in self.old}
        if kind := next((kind for kind, both in sizes.items() if both == (size, probed_size)), None):
            return "" if self.old[kind] == self.new[kind] else kind
        in_step = [kind for kind, (old, probe) in sizes.items() if size * probe == probed_size * old]
        return "" if all(self.old[kind] == self.new[kind] for kind in in_step or sizes) else None

    def places(self, kind: str | None, size: int) -> Places:
        if not kind:
            return torch.arange(size), torch.arange(size)
        before = {entry: place for place, entry in enumerate(self.old[kind])}
        shared = [(before[entry], place) for place, entry in enumerate(self.new[kind]) if entry in before]
        old, new = torch.tensor(shared, dtype=torch.long).view(-1, 2).T
        return old, new


def _entries(vocabulary: Vocabulary) -> Entries:
    attributes = [("attribute", as_label(name)) for name in vocabulary.attributes]
    objects = [("object", as_label(name)) for name in vocabulary.objects]
    pairs = {
        "seen": vocabulary.candidates("closed"),
        "closed": vocabulary.candidates("closed", *SPLITS),
        "open": vocabulary.candidates("open"),
    }
    named = {kind: [(attributes[a], objects[o]) for a, o in rows.tolist()] for kind, rows in pairs.items()}
    return {"attributes": attributes, "objects": objects, "both": attributes + objects, **named}


def _probe_beside(vocabulary: Vocabulary) -> Vocabulary:
    """A small vocabulary, in which each kind of axis has a size that no other has, here or in `vocabulary`."""
    taken = set(map(len, _entries(vocabulary).values()))

    def of_size(side: int) -> Vocabulary:
        grid = np.argwhere(np.ones((side, side + 2)))
        shares = grid.sum(axis=1) % 5
        pairs = {"train": grid[shares < 2], "val": grid[shares == 2], "test": grid[shares == 3]}
        return Vocabulary(tuple(f"a{n}" for n in range(side)), tuple(f"o{n}" for n in range(side + 2)), pairs)

    def is_distinct(probe: Vocabulary) -> bool:
        sizes = list(map(len, _entries(probe).values()))
        return len(set(sizes) - taken) == len(sizes)

    return next(filter(is_distinct, map(of_size, count(7))))


def _are_alike(one: Any, other: Any) -> bool:
    return isinstance(one, Tensor) and isinstance(other, Tensor) and one.shape == other.shape


def _grid(places: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(torch.meshgrid(*places, indexing="ij"))


def with_pairs(vocabulary: Vocabulary, pairs: Iterable[tuple[str, str]]) -> Vocabulary:
    """The vocabulary with more pairs, and any new names after the old ones.

    They join the test pairs, so the seen pairs stay those that the model was trained on.
    """
    columns = list(zip(*pairs, strict=True))
    names = list(map(_extended, (vocabulary.attributes, vocabulary.objects), columns))
    added = np.stack(list(map(places_of, columns, names)), axis=1)
    test = np.unique(np.vstack([vocabulary.pairs["test"], added]), axis=0)
    return Vocabulary(names[0], names[1], {**vocabulary.pairs, "test": test}, vocabulary.kinds)


def _extended(known: Sequence[str], wanted: Sequence[str]) -> tuple[str, ...]:
    new = {as_label(name): name for name, place in zip(wanted, places_of(wanted, known), strict=True) if place < 0}
    return (*known, *new.values())


def places_of(names: Iterable[str], among: Iterable[str]) -> np.ndarray:
    """The index of each name in `among`, or -1 if it is not there."""
    places = {as_label(name): place for place, name in enumerate(among)}
    return np.array([places.get(as_label(name), -1) for name in names], dtype=np.int64)


def resize_vocabulary(
    model: Model, checkpoint: Checkpoint, builder: ModelBuilder, vocabulary: Vocabulary, runtime: Runtime
) -> Model:
    """A copy of `model`, which holds the checkpoint on the CPU, for a larger `vocabulary` from `with_pairs`.

    What a new name would get by random initialisation, or would have to learn, is set to NaN. So a model that reads
    any of it is found out and refused, and one that needs it only in training can still be used.
    """
    if vocabulary.shape == checkpoint.vocabulary.shape:
        resized = builder.build_blank(vocabulary, checkpoint.label_width, model.backbone)
        twin = resized
    else:
        resized, twin = builder.build_twins(vocabulary, model.backbone)
        if resized.labels.width != checkpoint.label_width:
            raise CzslError(
                f"The word vectors are {resized.labels.width} wide, and the model's were {checkpoint.label_width}. "
                "Restore the files that word_vectors named in training."
            )
    remapped = remap_weights(checkpoint, resized, builder)
    initial = resized.trained_state()
    other_initial = twin.trained_state()

    def refusal(cause: str, tensors: list[str]) -> CzslError:
        new = [name for names in new_names(vocabulary, checkpoint.vocabulary).values() for name in names]
        what = f"names that it was not trained on ({printable(first_few(new))})" if new else "these pairs"
        return CzslError(
            f"model={builder.settings.model_name} cannot score {what}: {cause} ({first_few(tensors, 3)}). "
            "Train it on them, with init_from= to start from this run, or use a model on prompts or word vectors."
        )

    if remapped.unmappable:
        raise refusal("it has weights that fit only its own vocabulary", remapped.unmappable)
    of_labels = {tensor.data_ptr() for tensor in resized.labels.state_dict().values() if torch.is_tensor(tensor)}
    parameters = dict(resized.named_parameters(remove_duplicate=False))
    state = dict(remapped.tensors)
    is_new = dict(remapped.is_new)
    for name in remapped.mismatched:
        if name in checkpoint.model:  # such as stored training images, whose labels still mean the same
            state[name] = checkpoint.model[name]
        elif torch.is_tensor(initial[name]):
            state[name] = initial[name]
            is_new[name] = torch.ones_like(initial[name], dtype=torch.bool)
    random = list[str]()
    learned = list[str]()
    for name, unknown in is_new.items():
        is_label = initial[name].data_ptr() in of_labels and twin is not resized
        if is_label:
            unknown = unknown & (initial[name] != other_initial[name])
        if (name in parameters or name in remapped.by_name) and state[name].is_floating_point() and unknown.any():
            state[name] = state[name].masked_fill(unknown, torch.nan)
            (random if is_label else learned).append(name)
    resized.load_trained_state(initial | state)
    if (random or learned) and _scores_nan(resized.to(runtime.device).eval(), runtime):
        if random:
            raise refusal("its labels have no pretrained vector for a new name, only a random one", random)
        raise refusal("it learns weights of their own for each", learned)
    return resized


@torch.no_grad()
def _scores_nan(model: Model, runtime: Runtime) -> bool:
    vocabulary = model.vocabulary
    side = model.backbone.preprocessing.crop
    candidates = Candidates.of(vocabulary.candidates("closed", "val", "test"), vocabulary.seen)
    with runtime.autocast():
        scorer = Scorer(model.scoring("closed"), candidates, model.fusions()[:1], runtime)
        tokens = model.tokens(torch.full((1, 3, side, side), 128, dtype=torch.uint8, device=runtime.device))
    return bool(scorer.dense(scorer.images(tokens)).isnan().any())
