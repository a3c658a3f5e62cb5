"""The figures that papers print. published.csv holds them digit for digit; none is our measurement."""

import csv
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple


class Paper(NamedTuple):
    """A source of published figures."""

    name: str
    citation: str


PAPERS = {
    "rapr": Paper(
        "RAPR", "Jing et al., Retrieval-Augmented Primitive Representations for Compositional Zero-Shot Learning, 2024"
    ),
    "ade": Paper("ADE", "Hao et al., Learning Attention as Disentangler for Compositional Zero-shot Learning, 2023"),
    "csp": Paper("CSP", "Nayak et al., ICLR 2023"),
    "cams": Paper("CAMS", "Yang et al., arXiv 2511.16378, 2025, Tables 1 and 2"),
    "tomcat": Paper("TOMCAT", "Yan and Feng, NeurIPS 2025, Tables 1, 17 and 18"),
    "dscnet": Paper("DSCNet", "TPAMI 2025, from the README of wqshmzh/DSCNet-CZSL"),
    "vp_cmjl": Paper("VP-CMJL", "the VP-CMJL paper, ICCV 2025"),
    "dranet": Paper("DRANet", "the DRANet paper, ICCV 2023"),
    "cluspro": Paper("ClusPro", "the ClusPro paper, ICLR 2025"),
}
# A paper prints the figures of its own method, quotes those of another, or runs another again.
_ORIGINS = {"own": "", "quoted": ", second hand", "re-run": ", re-run"}


class PaperTable(NamedTuple):
    """A numbered table of a paper."""

    paper: str  # a key of PAPERS
    number: int | None  # None where the citation names the tables

    def __str__(self) -> str:
        return PAPERS[self.paper].name + (f" Table {self.number}" if self.number else "")


_ABLATIONS = (PaperTable("rapr", 4), *(PaperTable("ade", number) for number in (4, 5, 7, 9)))


@dataclass(frozen=True)
class PublishedRow:
    """One method's figures on one dataset and world, as a paper prints them."""

    table: PaperTable
    dataset: str
    world: str
    name: str
    backbone: str
    tuning: str  # starts with "frozen" or "tuned"
    origin: str  # a key of _ORIGINS
    note: str
    misprinted: tuple[str, ...]  # keys of `figures`
    figures: dict[str, str]  # test metrics under their names in results.json; text, to keep the printed digits

    @property
    def method(self) -> str:
        """The name, without the backbone that some tables add to it."""
        return self.name.removesuffix(f", {self.backbone}")

    @property
    def follows_protocol(self) -> bool:
        return not self.tuning.endswith("at test time")

    @property
    def source(self) -> str:
        return f"{self.table}{_ORIGINS[self.origin]}"


@cache
def published_rows() -> tuple[PublishedRow, ...]:
    """All rows of published.csv."""
    with Path(__file__).with_name("published.csv").open(encoding="utf-8", newline="") as file:
        return tuple(_row(record) for record in csv.DictReader(file))


def compared_methods() -> list[PublishedRow]:
    """Without the ablations, and with a measurement that two tables print only once."""
    rows: dict[tuple[str, ...], PublishedRow] = {}
    for row in published_rows():
        if row.table not in _ABLATIONS:
            rows.setdefault((row.dataset, row.world, row.method, row.backbone, row.figures["auc"]), row)
    return list(rows.values())


def rows_of_table(table: PaperTable, our_names: set[str]) -> list[PublishedRow]:
    """With other papers' rows for those of ours that this table does not have."""
    own = [row for row in published_rows() if row.table == table]
    lacking = our_names - {row.name for row in own}
    return own + [row for row in compared_methods() if row.name in lacking and row.world == own[0].world]


def _row(record: dict[str, str]) -> PublishedRow:
    paper = record.pop("paper")
    number = record.pop("table")
    texts = {key: record.pop(key) for key in ("dataset", "world", "backbone", "tuning", "origin", "note")}
    return PublishedRow(
        table=PaperTable(paper, int(number) if number else None),
        name=record.pop("row"),
        misprinted=tuple(record.pop("misprinted").split()),
        figures={metric: text for metric, text in record.items() if text},
        **texts,
    )
