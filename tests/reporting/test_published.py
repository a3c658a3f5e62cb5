"""published.csv against the text of the papers."""

import re

import pytest

from czsl.reporting.tables import PaperTable
from czsl.reporting.tables.published import published_rows
from tests.helpers import SHARED, needs_shared

pytestmark = needs_shared

RAPR = ("mit_states", "cgqa", "ut_zappos")
ADE = ("clothing16k", "ut_zappos", "cgqa")
# paper, table, world, the column blocks from left to right, figures per block, rows
LAYOUTS = [
    ("rapr", 1, "closed", RAPR, 4, 12),
    ("rapr", 3, "open", RAPR, 4, 10),
    ("rapr", 4, "closed", ("ut_zappos",), 4, 6),
    ("ade", 2, "closed", ADE, 6, 8),
    ("ade", 3, "open", ADE, 6, 8),
    ("ade", 4, "open", ("ut_zappos",), 4, 5),
    ("ade", 5, "closed", ("cgqa", "clothing16k"), 4, 4),
    ("ade", 6, "closed", ADE, 2, 4),
    ("ade", 7, "open", ("ut_zappos",), 4, 3),
    ("ade", 9, "open", ("clothing16k", "clothing16k"), 4, 5),
    ("ade", 12, "closed", ("vaw_czsl",), 6, 8),
]
COLUMNS = ("auc", "hm", "seen", "unseen", "attr_acc_unseen_bias", "obj_acc_unseen_bias")


def printed_lines(paper, number, figures, rows):
    """The last lines of figures above the caption: what stands before the figures, and the figures."""
    text = (SHARED / "papers" / f"{paper}.txt").read_text(encoding="utf-8")
    above = re.split(rf"^Table {number}[.:] ", text, flags=re.MULTILINE)[0]
    lines = re.findall(rf"^(.*?)((?:[ \t]+(?:\d+\.\d+|-)){{{figures}}})\s*$", above, flags=re.MULTILINE)
    return [(start, cells.split()) for start, cells in lines[-rows:]]


@pytest.mark.parametrize(("paper", "number", "world", "blocks", "width", "rows"), LAYOUTS)
def test_a_table_has_the_papers_figures_digit_for_digit(paper, number, world, blocks, width, rows):
    if (paper, number) == ("ade", 6):  # the text has two rows in each line, their figures interleaved
        doubled = printed_lines(paper, number, 2 * width * len(blocks), rows // 2)
        lines = [(name, cells[row::2]) for _, cells in doubled for row, name in enumerate(("OADis", "ADE"))]
    else:
        lines = printed_lines(paper, number, width * len(blocks), rows)
    assert len(lines) == rows
    printed = {}
    for block, dataset in enumerate(blocks):
        cut = [(start, cells[block * width : (block + 1) * width]) for start, cells in lines]
        printed.setdefault(dataset, []).extend(line for line in cut if "-" not in line[1])

    stored = [row for row in published_rows() if row.table == PaperTable(paper, number)]
    assert {(row.dataset, row.world) for row in stored} == {(dataset, world) for dataset in blocks}
    for dataset, expected in printed.items():
        ours = [row for row in stored if row.dataset == dataset]
        assert [row.figures for row in ours] == [dict(zip(COLUMNS, cells, strict=False)) for _, cells in expected]
        for row, (start, _) in zip(ours, expected, strict=True):
            # RAPR calls itself "Ours", and misspells PLID in Table 3.
            start = start.replace("PILD", "PLID").replace("Ours", "RAPR")
            assert re.search(r"[\w-]+", row.name)[0] in start, row


def test_no_table_of_the_two_papers_goes_unchecked():
    checked = {PaperTable(*layout[:2]) for layout in LAYOUTS} | {PaperTable("ade", 11)}
    assert {row.table for row in published_rows() if row.table.paper in ("rapr", "ade")} == checked


def test_ades_table_11_has_protoprops_figures():
    text = (SHARED / "papers" / "ade.txt").read_text(encoding="utf-8")
    (line,) = re.findall(r"^ProtoProp \[†\].*", text, flags=re.MULTILINE)
    firsts = [cell.split()[0] if cell.strip() else None for cell in line.split("\t")[1:]]  # the seconds are OADis's
    stored = {row.dataset: row.figures for row in published_rows() if row.table == PaperTable("ade", 11)}
    for block, dataset in enumerate(ADE):
        assert stored[dataset].items() <= dict(zip(COLUMNS, firsts[6 * block :], strict=False)).items()


def test_rows_from_other_papers_are_in_the_reference_and_none_is_unconfirmed():
    names = "frozen-methods", "clip-methods", "reproduction"
    pages = [(SHARED / "design" / f"{name}.md").read_text(encoding="utf-8") for name in names]
    lines = [line for page in pages for line in page.splitlines()]
    for row in published_rows():
        figures = " / ".join(list(row.figures.values())[:4])
        found = [line for line in lines if line.startswith(f"| {row.method}") and f"| {figures} |" in line]
        assert not any("[unconfirmed]" in line for line in found), row
        if row.table.paper not in ("rapr", "ade", "csp") and row.name != "CompCos (open)":
            assert found, row


def test_the_zero_shot_rows_are_those_of_the_reference():
    closed, opened = (row.figures for row in published_rows() if row.table.paper == "csp")
    line = "(seen {seen}, unseen {unseen}) | ViT-L/14 | {auc} / {hm} | ".format(**closed) + opened["auc"]
    assert f"| Zero-shot CLIP {line} |" in (SHARED / "design" / "reproduction.md").read_text(encoding="utf-8")
