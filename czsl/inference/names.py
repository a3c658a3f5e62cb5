"""From names as a user types them, in a query or a list of pairs, to a model's vocabulary."""

from collections.abc import Iterable, Mapping, Set
from difflib import SequenceMatcher, get_close_matches
from pathlib import Path
from statistics import mean

import numpy as np

from czsl.data.text import as_label
from czsl.data.vocabulary import Vocabulary, as_words
from czsl.errors import CzslError
from czsl.inference.pair_lists import read_pair_list
from czsl.output import printable

Concept = dict[str, int]  # "attribute", "object" or both -> its index
Reading = Mapping[str, str]  # the same, with the words taken for each

MOST_PROBLEMS_SHOWN = 5


class Names:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.spellings = {"attribute": vocabulary.attributes, "object": vocabulary.objects}
        self.indices = {kind: _indices(names) for kind, names in self.spellings.items()}

    def concepts(self, text: str) -> list[Concept]:
        """Every way to read `text` as a pair, an attribute or an object: `orange` may be either."""
        words = [word for word in as_label(text).split("_") if word]
        if not words:
            raise CzslError("The text is empty. Give an attribute, an object, or both with the attribute first.")
        cuts = [("_".join(words[:cut]), "_".join(words[cut:])) for cut in range(1, len(words))]
        readings = [{"attribute": attribute, "object": obj} for attribute, obj in cuts]
        readings += [{kind: "_".join(words)} for kind in self.indices]
        if known := list(filter(self._knows, readings)):
            return [{kind: self.indices[kind][word] for kind, word in reading.items()} for reading in known]
        for obj, attribute in cuts:
            if self._knows({"attribute": attribute, "object": obj}):
                raise CzslError(f"'{text}' has the object first. Write: {attribute} {obj}.")
        raise CzslError("\n".join(self._problems(max(readings, key=self._likeness))))

    def spelled(self, concept: Concept) -> dict[str, str]:
        return {kind: self.spellings[kind][index] for kind, index in concept.items()}

    def pair(self, text: str) -> tuple[str, str]:
        """The attribute and object that `text` names, as the vocabulary spells them."""
        pairs = [self.spelled(concept) for concept in self.concepts(text) if len(concept) == 2]
        if len(pairs) != 1:
            raise CzslError(
                f"'{text}' does not name one pair. Give an attribute and an object, with underscores inside names: "
                "navy_blue casual_shoes."
            )
        return pairs[0]["attribute"], pairs[0]["object"]

    def pairs(self, listed: str | Path | Iterable[tuple[str, str]]) -> np.ndarray:
        """[P, 2], each once, from a file or from (attribute, object) names."""
        source = "The list of pairs"
        if isinstance(listed, str | Path):
            source = str(listed)
            listed = read_pair_list(Path(listed).expanduser(), *(known.keys() for known in self.indices.values()))
        readings = []
        for pair in listed if isinstance(listed, Iterable) else [listed]:
            names = list(pair) if isinstance(pair, Iterable) and not isinstance(pair, str | Set | Mapping) else []
            if len(names) != 2 or not all(isinstance(name, str) for name in names):
                raise CzslError(f"{source} holds {pair!r}. Give each pair as (attribute, object): two names, as text.")
            readings.append({"attribute": as_label(names[0]), "object": as_label(names[1])})
        if not readings:
            raise CzslError(f"{source} is empty. Give at least one (attribute, object).")
        if unknown := [reading for reading in readings if not self._knows(reading)]:
            problems = dict.fromkeys(text for bad in unknown[:MOST_PROBLEMS_SHOWN] for text in self._problems(bad))
            heading = f"{source} has pairs that the model cannot score ({len(unknown):,}). Correct or remove them."
            raise CzslError("\n".join([heading, *problems]))
        return np.unique([[self.indices[kind][word] for kind, word in pair.items()] for pair in readings], axis=0)

    def _knows(self, reading: Reading) -> bool:
        return all(word in self.indices[kind] for kind, word in reading.items())

    def _nearest(self, kind: str, word: str) -> list[str]:
        return get_close_matches(word, self.indices[kind], n=3, cutoff=0)

    def _likeness(self, reading: Reading) -> float:
        return mean(SequenceMatcher(None, word, self._nearest(kind, word)[0]).ratio() for kind, word in reading.items())

    def _problems(self, reading: Reading) -> list[str]:
        problems = []
        for kind, word in reading.items():
            if word not in self.indices[kind]:
                nearest = dict.fromkeys(self.spellings[kind][self.indices[kind][n]] for n in self._nearest(kind, word))
                problem = f"The model knows no {kind} '{word[:80]}'. The nearest are: {', '.join(nearest)}."
                problems.append(printable(problem))
        return problems


def _indices(names: Iterable[str]) -> dict[str, int]:
    """`Faux.Fur` answers to `faux fur` as well, unless that is another name's own spelling."""
    numbered = list(enumerate(names))
    return {as_label(as_words(name)): i for i, name in numbered} | {as_label(name): i for i, name in numbered}
