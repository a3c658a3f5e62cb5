"""The names of a dataset and the pairs of each split. Shapes: A attributes, O objects, P pairs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

SPLITS = ("train", "val", "test")
World = Literal["closed", "open"]
WORLDS: tuple[World, ...] = ("closed", "open")


def as_words(name: str) -> str:
    """A label as a prompt spells it: `Shoes.Boat_Shoes` -> `shoes boat shoes`."""
    return " ".join(name.replace(".", " ").replace("_", " ").lower().split()) or name


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The attributes and objects, whose positions are their indices everywhere, and the pairs of each split."""

    attributes: tuple[str, ...]
    objects: tuple[str, ...]
    pairs: Mapping[str, np.ndarray]  # split -> int64 [P, 2] of (attribute, object) indices, sorted
    # With several attribute columns: each kind's attributes, such as "colour" -> ("blue", "red").
    kinds: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @classmethod
    def from_names(cls, pairs: Mapping[str, Iterable[tuple[str, str]]]) -> "Vocabulary":
        """Attributes and objects are the sorted union over the three splits."""
        named = {split: sorted(set(pairs[split])) for split in SPLITS}
        attributes = sorted({attribute for split in SPLITS for attribute, _ in named[split]})
        objects = sorted({obj for split in SPLITS for _, obj in named[split]})
        attribute_index = {name: index for index, name in enumerate(attributes)}
        object_index = {name: index for index, name in enumerate(objects)}
        indexed = {split: [(attribute_index[a], object_index[o]) for a, o in named[split]] for split in SPLITS}
        return cls.from_dict({"attributes": attributes, "objects": objects, "pairs": indexed})

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Vocabulary":
        """The inverse of `to_dict`."""
        pairs = {split: np.array(content["pairs"][split], dtype=np.int64).reshape(-1, 2) for split in SPLITS}
        return cls(tuple(content["attributes"]), tuple(content["objects"]), pairs, content.get("kinds", {}))

    def to_dict(self) -> dict[str, Any]:
        """Plain lists, as a checkpoint stores them."""
        pairs = {split: self.pairs[split].tolist() for split in SPLITS}
        kinds = {"kinds": {kind: list(names) for kind, names in self.kinds.items()}} if self.kinds else {}
        return {"attributes": list(self.attributes), "objects": list(self.objects), "pairs": pairs, **kinds}

    @property
    def shape(self) -> tuple[int, int]:
        """(A, O)."""
        return len(self.attributes), len(self.objects)

    @cached_property
    def seen(self) -> np.ndarray:
        """bool [A, O]: the training pairs."""
        return self.grid("train")

    def grid(self, *splits: str) -> np.ndarray:
        """bool [A, O]: the pairs listed for any of `splits`."""
        grid = np.zeros(self.shape, dtype=bool)
        for split in splits:
            grid[self.pairs[split][:, 0], self.pairs[split][:, 1]] = True
        return grid

    def candidates(self, world: World, *splits: str) -> np.ndarray:
        """[P, 2]: what may be predicted for images of `splits`."""
        return np.argwhere(self.grid("train", *splits) if world == "closed" else np.ones(self.shape, dtype=bool))

    def attributes_of(self, kind: str | None) -> np.ndarray:
        """bool [A]: the attributes of a kind. None stands for all."""
        return np.isin(self.attributes, self.attributes if kind is None else list(self.kinds[kind]))

    def is_of(self, kind: str | None, pairs: np.ndarray) -> np.ndarray:
        """bool [P]: whether the attribute of each of `pairs` [P, 2] is of a kind."""
        return self.attributes_of(kind)[pairs[:, 0]]

    def objects_by_kind(self, pairs: np.ndarray) -> np.ndarray:
        """`pairs` [P, 2] with an object numbered apart for each kind, so that partners are drawn within a kind."""
        apart = pairs.copy()
        for number, kind in enumerate(self.kinds):
            apart[self.is_of(kind, pairs), 1] += number * len(self.objects)
        return apart

    def kind_of(self, attribute: str) -> str | None:
        """None where there are no kinds."""
        return self._kind_by_attribute.get(attribute)

    @cached_property
    def _kind_by_attribute(self) -> dict[str, str]:
        return {attribute: kind for kind, attributes in self.kinds.items() for attribute in attributes}

    def pair_name(self, attribute: int, obj: int) -> str:
        """Such as `red shoes`, from the two indices."""
        return f"{self.attributes[attribute]} {self.objects[obj]}"
