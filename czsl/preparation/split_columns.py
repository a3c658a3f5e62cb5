"""Which columns of a table give the split: one of split names, or flags such as `is_valid`."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from czsl.data.text import SPLIT_SPELLINGS, as_label, splits_hinted
from czsl.preparation.sheets import Header, heading_key
from czsl.utils.errors import CzslError, first_few

log = logging.getLogger(__name__)

_SPLIT_HEADING = re.compile(
    r"(data|dataset|(train|val|valid|test)+)?(splits?|partition)(name|id|type)?|(k|cv)?fold|train(val|valid|test)+"
)
_VAGUE_HEADINGS = frozenset({"set", "subset", "phase", "stage", "usage"})  # a catalogue has other uses for these
_FLAGGED_SPLITS = SPLIT_SPELLINGS | dict.fromkeys(("holdout", "heldout", "eval"), "test")
_FLAG_HEADING = re.compile(rf"(is|in|for|usefor)?({'|'.join(_FLAGGED_SPLITS)})(set|split|data|image|img)?")
_TRUE = frozenset({"true", "t", "yes", "y", "x", "1", "1.0"})
_FALSE = frozenset({"false", "f", "no", "n", "", "0", "0.0"})
_MOST_VALUES = 20  # different ones in a column of splits, typing errors included


class SplitColumns:
    """Keeps the values of each column that could be the split. A table sorted by split shows that only at its end.

    A column that looks like a split is used or refused: to pass it over would put held-out images into training.
    """

    def __init__(self, header: Header, positions: Mapping[str, int], source: str) -> None:
        self.headings = [cell.strip() for cell in header.cells]
        self.keys = [heading_key(cell) for cell in header.cells]
        self.named = positions.get("split")
        self.source = source
        unused = [column for column in range(len(header.cells)) if column not in positions.values()]
        self.values: dict[int, list[str]] = {column: [] for column in (unused if self.named is None else [self.named])}
        self.counts: dict[int, Counter[str]] = {column: Counter() for column in self.values}

    def add(self, cells: Sequence[str]) -> None:
        """Takes the next row."""
        for column in list(self.values):
            value = as_label(cells[column]).strip("_\x1a") if column < len(cells) else ""
            self.values[column].append(value)
            self.counts[column][value] += 1
            if len(self.counts[column]) > _MOST_VALUES and column != self.named:
                del self.values[column]

    def read(self) -> tuple[list[int], list[str]]:
        """The columns that give the split, and each row's split as they spell it. Both empty if there is none."""
        flags = {
            column: _FLAGGED_SPLITS[found[2]]
            for column, counts in self.counts.items()
            if (found := _FLAG_HEADING.fullmatch(self.keys[column])) and counts.keys() <= _TRUE | _FALSE
        }
        column = self._column_of_names() if self.named is None else self.named
        if column is not None and column not in flags:
            return [column], self.values[column]
        if flags := {column: split for column, split in flags.items() if any(self.counts[column])}:
            return list(flags), self._flagged(flags)
        self._refuse_unread()
        return [], []

    def _column_of_names(self) -> int | None:
        found = [column for column in self.values if self._holds_names(column)]
        found = list(filter(self._is_likely, found)) or found
        if len(found) > 1:
            rivals = " and ".join(f"'{self.headings[column]}' (column {column + 1})" for column in found)
            raise CzslError(
                f"{self.source}: {rivals} could each be the split. Choose with table.columns.split=HEADING."
            )
        return found[0] if found else None

    def _is_likely(self, column: int) -> bool:
        return self.keys[column] in _VAGUE_HEADINGS or bool(_SPLIT_HEADING.fullmatch(self.keys[column]))

    def _holds_names(self, column: int) -> bool:
        counts = self.counts[column]
        hinted = splits_hinted(counts)
        if "train" in hinted and len(hinted) > 1:  # `train` alone may be a vehicle
            return True
        if "test" in hinted and counts.keys() <= {"", *SPLIT_SPELLINGS}:  # only the held-out rows are marked
            return True
        named = sum(counts[spelling] for spelling in SPLIT_SPELLINGS)
        return self._is_likely(column) and 2 * named > counts.total() - counts[""]

    def _flagged(self, flags: Mapping[int, str]) -> list[str]:
        for column, split in flags.items():
            marked = sum(self.counts[column][value] for value in _TRUE)
            if split == "val" and self.named is None and 2 * marked > self.counts[column].total():
                heading = self.headings[column]
                raise CzslError(
                    f"{self.source}: '{heading}' marks most rows, so it may not mean validation. If it does, add "
                    f"table.columns.split={heading}. If not, rename the column."
                )
        unmarked = next((split for split in ("train", "test", "val") if split not in flags.values()), "")
        rows = zip(*(self.values[column] for column in flags), strict=True)
        marks = ({split for split, value in zip(flags.values(), row, strict=True) if value in _TRUE} for row in rows)
        return [" and ".join(sorted(splits)) or unmarked for splits in marks]

    def _refuse_unread(self) -> None:
        for column, counts in self.counts.items():
            values = sorted(filter(None, counts))
            key = self.keys[column]
            flag = _FLAG_HEADING.fullmatch(key)
            is_coded = key in _VAGUE_HEADINGS and set(values) <= {"2", "3", *_TRUE, *_FALSE}
            is_flag = flag and (flag[1] or len(values) <= 2)
            if values and (is_coded or is_flag or _SPLIT_HEADING.fullmatch(key)):
                raise CzslError(
                    f"{self.source}: '{self.headings[column]}' looks like a split, but holds {first_few(values)}. "
                    "Write train, val and test in it. If it is no split, rename it, or add split.remake=true."
                )
            if values and key in _VAGUE_HEADINGS:
                heading = self.headings[column]
                log.info(f"{self.source}: '{heading}' does not hold train, val and test, so it is not the split.")
