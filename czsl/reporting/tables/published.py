"""The figures that the two papers print. published.csv holds them digit for digit; none is our measurement."""

import csv
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

PAPERS = {
    "rapr": "Jing et al., Retrieval-Augmented Primitive Representations for Compositional Zero-Shot Learning, 2024",
    "ade": "Hao et al., Learning Attention as Disentangler for Compositional Zero-shot Learning, 2023",
}


class PaperTable(NamedTuple):
    paper: str  # a key of PAPERS
    number: int

    def __str__(self) -> str:
        return f"{self.paper.upper()} Table {self.number}"


# Those that compare methods; the others are ablations.
MAIN_TABLES = (PaperTable("rapr", 1), PaperTable("rapr", 3), *(PaperTable("ade", number) for number in (2, 3, 12)))


@dataclass(frozen=True)
class PublishedRow:
    table: PaperTable
    dataset: str
    world: str
    name: str
    backbone: str
    figures: dict[str, str]  # test metrics under their names in results.json; text, to keep the printed digits


@cache
def published_rows() -> tuple[PublishedRow, ...]:
    with Path(__file__).with_name("published.csv").open(encoding="utf-8", newline="") as file:
        return tuple(_row(record) for record in csv.DictReader(file))


def _row(record: dict[str, str]) -> PublishedRow:
    table = PaperTable(record.pop("paper"), int(record.pop("table")))
    dataset, world, name, backbone = (record.pop(key) for key in ("dataset", "world", "row", "backbone"))
    return PublishedRow(table, dataset, world, name, backbone, {key: text for key, text in record.items() if text})
