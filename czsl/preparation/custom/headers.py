"""Finding a table's header row, and which column is which."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from czsl.data.text import as_label
from czsl.errors import CzslError, first_few
from czsl.preparation.settings import Columns

ROWS_SEARCHED = 100
REQUIRED = ("image", "attribute", "object")

# Nearest first, so that `attribute` wins over a `colour` column beside it.
_SYNONYMS = {
    "image": (
        "image",
        "imagepath imagefile imagefilename imgpath filepath path",
        "images img imagename file filename photo picture",
    ),
    "attribute": ("attribute", "attr attributes attributename", "state adjective", "colour color material"),
    "object": ("object", "obj objects objectname", "noun", "category class item article articletype product type"),
    "split": ("split",),  # under any other heading, the values decide
}


@dataclass(frozen=True)
class Header:
    row: int
    cells: Sequence[str]
    matches: dict[str, list[int]]  # role -> the columns that could have it

    @property
    def roles_found(self) -> int:
        return sum(bool(self.matches[role]) for role in REQUIRED)

    def positions(self, columns: Columns, source: str) -> dict[str, int]:
        """Role -> its column. Raises where one is lacking or in doubt."""
        headings = first_few([f"'{cell.strip()[:40]}'" for cell in self.cells if cell.strip()], 12)
        lacking = [r for r, found in self.matches.items() if not found and (r in REQUIRED or getattr(columns, r))]
        if lacking:
            keys = " ".join(f"table.columns.{role}=HEADING" for role in lacking)
            raise CzslError(
                f"{source} has no column for the {' or the '.join(lacking)}: row {self.row} holds {headings}. "
                f"Add a header row (image, attribute, object), or name the columns with {keys}."
            )
        for role, found in self.matches.items():
            if len(found) > 1:
                rivals = " and ".join(f"'{self.cells[column].strip()}' (column {column + 1})" for column in found)
                raise CzslError(
                    f"{source}, row {self.row}: {rivals} could each be the {role}. "
                    f"Rename one, or choose with table.columns.{role}=HEADING."
                )
        positions = {role: found[0] for role, found in self.matches.items() if found}
        if len(set(positions.values())) < len(positions):
            raise CzslError(f"table.columns gives one column of {source} two roles. Choose from {headings}.")
        return positions


def find_header(rows: Iterable[tuple[int, Sequence[str]]], columns: Columns) -> Header | None:
    """The first of the rows that look most like a header; None if all are empty."""
    headers = [Header(number, cells, _match(cells, columns)) for number, cells in rows if any(map(str.strip, cells))]
    return best_header(headers)


def best_header(headers: Iterable[Header | None]) -> Header | None:
    def likeness(header: Header) -> tuple[int, bool, int]:
        return header.roles_found, len(header.cells) >= len(REQUIRED), -header.row

    return max(filter(None, headers), key=likeness, default=None)


def _match(cells: Sequence[str], columns: Columns) -> dict[str, list[int]]:
    keys = [heading_key(cell) for cell in cells]
    chosen = {role: heading_key(heading) for role, heading in columns if heading is not None}
    matches = {}
    for role, synonyms in _SYNONYMS.items():
        tiers = [{chosen[role]}] if role in chosen else [set(tier.split()) - set(chosen.values()) for tier in synonyms]
        found = ([column for column, key in enumerate(keys) if key in tier] for tier in tiers)
        matches[role] = next(filter(None, found), [])
    return matches


def heading_key(heading: str) -> str:
    """`Image path:` -> `imagepath`"""
    return re.sub(r"[-_.:*#\"']", "", as_label(heading))
