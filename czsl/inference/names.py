"""Names between a user and a model: read from a query or a list of pairs, and shown. Nothing here imports torch."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from difflib import SequenceMatcher, get_close_matches
from pathlib import Path
from statistics import mean

import numpy as np

from czsl.data.pair_files import Pair, is_comment, read_pairs
from czsl.data.text import as_label
from czsl.data.vocabulary import Vocabulary, as_words
from czsl.preparation.config import TableSettings
from czsl.preparation.sheets import open_sheet
from czsl.utils.errors import CzslError
from czsl.utils.output import printable

Concept = dict[str, int]  # "attribute", "object" or both -> its index
Reading = Mapping[str, str]  # the same, with the words taken for each

MOST_PROBLEMS_SHOWN = 5
TYPO_SIMILARITY = 0.75  # a word this like a known name is more probably that name, mistyped

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")


class UnknownNames(CzslError):
    """Names that the vocabulary lacks. `pairs` hold them all, so that the vocabulary can be resized for them."""

    def __init__(self, message: str, pairs: Sequence[tuple[str, str]] = (), has_typo: bool = False) -> None:
        super().__init__(message)
        self.pairs = pairs
        self.has_typo = has_typo


class Names:
    """Looks up names as a user types them in a vocabulary, whatever their letter case and separators."""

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
        likeliest = max(readings, key=self._similarity)
        message = "\n".join(self._problems(likeliest))
        if not (new := self._with_new_names(text.split(), readings[: len(cuts)])):
            raise CzslError(f"{message}\nFor new names, join the words of each: navy_blue casual_shoes.")
        raise self._unknown(message, new, [likeliest, *new])

    def spelled(self, concept: Concept) -> dict[str, str]:
        """The names of a concept's indices, as the vocabulary spells them."""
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
            listed = _read_pair_list(Path(listed).expanduser(), *(known.keys() for known in self.indices.values()))
        readings = []
        for pair in listed if isinstance(listed, Iterable) else [listed]:
            names = list(pair) if isinstance(pair, Iterable) and not isinstance(pair, str | Set | Mapping) else []
            if len(names) != 2 or not all(isinstance(name, str) for name in names):
                raise CzslError(f"{source} holds {pair!r}. Give each pair as (attribute, object): two names, as text.")
            readings.append({"attribute": as_label(names[0]), "object": as_label(names[1])})
            if not all(readings[-1].values()):
                raise CzslError(f"{source} holds {pair!r}, in which a name is empty. Fill or remove it.")
        if not readings:
            raise CzslError(f"{source} is empty. Give at least one (attribute, object).")
        if unknown := [reading for reading in readings if not self._knows(reading)]:
            problems = dict.fromkeys(text for bad in unknown[:MOST_PROBLEMS_SHOWN] for text in self._problems(bad))
            heading = f"{source} has pairs that the model cannot score ({len(unknown):,}). Correct or remove them."
            raise self._unknown("\n".join([heading, *problems]), unknown, unknown)
        return np.unique([[self.indices[kind][word] for kind, word in pair.items()] for pair in readings], axis=0)

    def _with_new_names(self, words: Sequence[str], cuts: Sequence[Reading]) -> list[Reading]:
        """The cut with the longest known name, or else the words as they were typed. One word may be of either kind."""

        def known_length(cut: Reading) -> int:
            return sum(len(word) for kind, word in cut.items() if word in self.indices[kind])

        labels = list(filter(None, map(as_label, words)))
        if len(labels) == 1:
            return [{kind: labels[0]} for kind in self.indices]
        if len(labels) == 2:
            return [dict(zip(self.indices, labels, strict=True))]
        return [max(cuts, key=known_length)] if any(map(known_length, cuts)) else []

    def _unknown(self, message: str, readings: Sequence[Reading], suspects: Iterable[Reading]) -> UnknownNames:
        def name(reading: Reading, kind: str) -> str:
            word = reading.get(kind, self.spellings[kind][0])  # a lone name gets any partner
            return self.spellings[kind][self.indices[kind][word]] if word in self.indices[kind] else word

        words = {word for reading in suspects for kind, word in reading.items() if word not in self.indices[kind]}
        pairs = [(name(reading, "attribute"), name(reading, "object")) for reading in readings]
        return UnknownNames(message, pairs, any(map(self._is_typo, words)))

    def _is_typo(self, word: str) -> bool:
        """A name of the other kind counts too: the two may have been swapped."""
        known = [name for names in self.indices.values() for name in names]
        is_shuffled = sorted(word) in map(sorted, known)
        return is_shuffled or bool(get_close_matches(word, known, n=1, cutoff=TYPO_SIMILARITY))

    def _knows(self, reading: Reading) -> bool:
        return all(word in self.indices[kind] for kind, word in reading.items())

    def _nearest(self, kind: str, word: str) -> list[str]:
        return get_close_matches(word, self.indices[kind], n=3, cutoff=0)

    def _similarity(self, reading: Reading) -> float:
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


@dataclass(frozen=True)
class NameDisplay:
    """How names are shown: in the user's spelling, and marked if new. Both fields are by "attribute" or "object"."""

    spellings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # as `Dataset.spellings`
    new: Mapping[str, Set[str]] = field(default_factory=dict)  # the names that the model was not trained on

    def spelt(self, pair: Pair) -> Pair:
        """The pair in the user's spelling."""
        attribute, obj = self._spelt(by_kind(pair))
        return attribute, obj

    def new_among(self, names: Mapping[str, str]) -> tuple[str, ...]:
        """Those of `names`, by kind, that the model was not trained on."""
        return tuple(name for kind, name in names.items() if name in self.new.get(kind, ()))

    def text(self, names: Mapping[str, str]) -> str:
        """`Navy Blue Shoes (navy_blue shoes)`, and `[new: navy_blue]` after it where that applies."""
        stored = " ".join(names.values())
        spelt = " ".join(self._spelt(names))
        new = self.new_among(names)
        return (stored if spelt == stored else f"{spelt} ({stored})") + (f" [new: {', '.join(new)}]" if new else "")

    def pair_text(self, pair: Pair | None) -> str:
        """As `text`, for a pair."""
        return self.text(by_kind(pair))

    def _spelt(self, names: Mapping[str, str]) -> list[str]:
        return [self.spellings.get(kind, {}).get(name, name) for kind, name in names.items()]


def by_kind(pair: Pair | None, path: str = "pair") -> dict[str, str]:
    """The names of `pair` under "attribute" and "object", or only the one that `path` names."""
    whole = dict(zip(("attribute", "object"), pair, strict=True)) if pair else {}
    return {kind: name for kind, name in whole.items() if path in (kind, "pair")}


def _read_pair_list(path: Path, attributes: Set[str], objects: Set[str]) -> list[Pair]:
    """As the file spells them. `attributes` and `objects` are the known names, after `as_label`."""
    if path.suffix.lower() in TABLE_SUFFIXES and path.is_file() and path.stat().st_size:
        with open_sheet(path, TableSettings()) as (header, rows):
            columns = header.matches["attribute"], header.matches["object"]
            if all(len(found) == 1 for found in columns):
                (attribute,), (obj,) = columns
                filled = (row for row in rows if "".join(row[1]).strip() and row[1] != header.cells)
                names = attributes | objects
                listed = (
                    row for row in filled if not is_comment(row[1][0], names) or _is_numbered(row[1], attribute, obj)
                )
                return [_pair(path, *row, attribute, obj) for row in listed]
        if path.suffix.lower() == ".xlsx":
            raise CzslError(f"{path} needs a header row with one column called attribute and one called object.")
    return read_pairs(path, attributes, objects, titles=False)


def _is_numbered(cells: list[str], *columns: int) -> bool:
    """A first cell such as #1 is the row's number if a pair stands beside it."""
    return 0 not in columns and any(cell.strip() for column, cell in enumerate(cells) if column in columns)


def _pair(path: Path, number: int, cells: list[str], *columns: int) -> Pair:
    attribute, obj = (cells[column].strip() if column < len(cells) else "" for column in columns)
    if not (attribute and obj):
        raise CzslError(f"{path}, row {number} lacks its {'object' if attribute else 'attribute'}. Fill or remove it.")
    return attribute, obj
