"""How a model's names are shown to its user. Nothing here imports torch."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace

from czsl.inference.matches import Matches, Pair, as_truth


@dataclass(frozen=True)
class Wording:
    """Both are by kind, "attribute" or "object"."""

    spellings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # as `Dataset.spellings`
    new: Mapping[str, Set[str]] = field(default_factory=dict)  # the names that the model was not trained on

    def spelt(self, pair: Pair) -> Pair:
        attribute, obj = self._spelt(as_truth(pair))
        return attribute, obj

    def new_among(self, names: Mapping[str, str]) -> tuple[str, ...]:
        return tuple(name for kind, name in names.items() if name in self.new.get(kind, ()))

    def of(self, names: Mapping[str, str]) -> str:
        """`Navy Blue Shoes (navy_blue shoes)`, and `[new: navy_blue]` after it where that applies."""
        stored, spelt, new = " ".join(names.values()), " ".join(self._spelt(names)), self.new_among(names)
        return (stored if spelt == stored else f"{spelt} ({stored})") + (f" [new: {', '.join(new)}]" if new else "")

    def of_pair(self, pair: Pair | None) -> str:
        return self.of(as_truth(pair))

    def for_sheet(self, matches: Matches) -> Matches:
        """A picture has room for one form only."""
        spelt = [replace(match, pair=match.pair and self.spelt(match.pair)) for match in matches.best_first]
        return replace(matches, best_first=spelt)

    def _spelt(self, names: Mapping[str, str]) -> list[str]:
        return [self.spellings.get(kind, {}).get(name, name) for kind, name in names.items()]
