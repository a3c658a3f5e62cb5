"""Which column of a table gives the split. Unless it is called `split`, its values decide."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence

from czsl.data.text import SPLIT_SPELLINGS, as_label, splits_hinted
from czsl.errors import CzslError
from czsl.preparation.custom.headers import Header, heading_key

log = logging.getLogger(__name__)

_LIKELY_HEADINGS = frozenset({"set", "subset", "splits", "partition", "datasplit", "phase", "stage", "usage"})
_MOST_VALUES = 20  # different ones in a column of splits, typing errors included


class SplitColumns:
    """Keeps the values of each column that could be the split. A table sorted by split shows that only at its end."""

    def __init__(self, header: Header, positions: Mapping[str, int], source: str) -> None:
        self.headings, self.named, self.source = header.cells, positions.get("split"), source
        unused = [column for column in range(len(header.cells)) if column not in positions.values()]
        self.values: dict[int, list[str]] = {column: [] for column in (unused if self.named is None else [self.named])}
        self.counts: dict[int, Counter[str]] = {column: Counter() for column in self.values}

    def add(self, cells: Sequence[str]) -> None:
        for column in list(self.values):
            value = as_label(cells[column]).strip("_\x1a") if column < len(cells) else ""
            self.values[column].append(value)
            self.counts[column][value] += 1
            if len(self.counts[column]) > _MOST_VALUES and column != self.named:
                del self.values[column]

    def choose(self) -> int | None:
        if self.named is not None:
            return self.named
        likely = [column for column in self.counts if heading_key(self.headings[column]) in _LIKELY_HEADINGS]
        found = [column for column in self.values if self._holds_splits(column, column in likely)]
        found = [column for column in found if column in likely] or found
        if len(found) > 1:
            rivals = " and ".join(f"'{self.headings[column].strip()}' (column {column + 1})" for column in found)
            raise CzslError(
                f"{self.source}: {rivals} could each be the split. Choose with table.columns.split=HEADING."
            )
        if found:
            return found[0]
        for column in likely:
            if any(self.counts[column]):
                heading = self.headings[column].strip()
                log.warning(f"{self.source}: '{heading}' does not hold train, val and test, so it is not the split.")
        return None

    def _holds_splits(self, column: int, is_likely: bool) -> bool:
        counts = self.counts[column]
        hinted = splits_hinted(counts)
        if "train" in hinted and len(hinted) > 1:  # `train` alone may be a vehicle
            return True
        return is_likely and 2 * sum(counts[spelling] for spelling in SPLIT_SPELLINGS) > counts.total() - counts[""]
