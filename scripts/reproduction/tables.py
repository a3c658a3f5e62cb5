"""Which runs make up each table of the papers. A row has the name that published.csv gives it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from czsl.reporting.tables import PaperTable
from czsl.utils.errors import CzslError

from .rows import ALL_PAIRS, FROZEN, Row, on_dino, on_frozen_resnet, on_resnet, open_form, row_of


@dataclass(frozen=True)
class Table:
    source: PaperTable | None  # None for our own leaderboard
    subject: str
    datasets: Sequence[str]
    rows: Sequence[Row]

    @property
    def name(self) -> str:
        return f"{self.source.paper}-{self.source.number}" if self.source else "zappos"

    def with_rows(self, numbers: Sequence[int]) -> "Table":
        """Only those rows, counted from 1."""
        if unknown := [number for number in numbers if not 1 <= number <= len(self.rows)]:
            raise CzslError(f"{self.name} has no row {unknown[0]}. Its rows are 1 to {len(self.rows)}.")
        return replace(self, rows=[row for number, row in enumerate(self.rows, start=1) if number in numbers])


def _rapr_without(name: str, *parts: str) -> Row:
    off = {
        "RM": ("model.retrieval", "false"),
        "Lde": ("model.debias_weight", "0.0"),
        "Lre": ("model.retrieval_loss_weight", "0.0"),
    }
    return Row(name, "rapr", dict(off[part] for part in parts))


def _ade_with(name: str, pair: str = "self", primitive: str = "cross", regulariser: str = "none") -> Row:
    switches = {"model.pair_attention": pair, "model.primitive_attention": primitive, "model.regulariser": regulariser}
    return Row(name, "ade", switches, open_world=True, benchmark_defaults=ALL_PAIRS)


def _ade_inference(name: str, rule: str | None) -> Row:
    return Row(name, "ade", {"model.inference": "validated"}, at_inference={"model.inference": rule} if rule else {})


_RAPR_DATASETS = ("mit_states", "cgqa", "ut_zappos")
_ADE_DATASETS = ("clothing16k", "ut_zappos", "cgqa")

_COMPCOS, _ADE = row_of("compcos"), row_of("ade")
# The same weights serve both worlds.
_CLIP_ROWS = list(map(row_of, ("clip_zero_shot", "coop", "csp", "dfsp", "drpt", "troika", "plid", "cams", "rapr")))
_ADE_PARTS = (
    _ade_with("(0) no attention", "none", "none"),
    _ade_with("(1) CA", primitive="none"),
    _ade_with("(2) CA + self AA, OA", primitive="self"),
    _ade_with("(3) CA + cross AA, OA"),
    _ade_with("(4) CA + cross AA, OA + Reg", regulariser="emd"),
)

_TABLES = (
    Table(
        PaperTable("rapr", 1),
        "closed world",
        _RAPR_DATASETS,
        (*on_resnet("compcos", "oadis", "cge", "co_cge", "canet", "cape"), *_CLIP_ROWS),
    ),
    Table(
        PaperTable("rapr", 3),
        "open world",
        _RAPR_DATASETS,
        (
            open_form(row_of("compcos", "resnet18")),
            open_form(row_of("cge", "resnet18")),
            *on_resnet("kg_sp"),
            Row("Co-CGE (CW)", "co_cge", backbone="resnet18"),
            open_form(row_of("co_cge", "resnet18"), "Co-CGE (open)"),
            *_CLIP_ROWS,
        ),
    ),
    Table(
        PaperTable("rapr", 4),
        "retrieval and the two losses",
        ["ut_zappos"],
        (
            _rapr_without("(1) baseline", "RM", "Lde", "Lre"),
            _rapr_without("(2) RM", "Lde", "Lre"),
            _rapr_without("(3) Lde", "RM", "Lre"),
            _rapr_without("(4) RM + Lde", "Lre"),
            _rapr_without("(5) RM + Lre", "Lde"),
            _rapr_without("(6) RM + Lde + Lre"),
        ),
    ),
    Table(
        PaperTable("ade", 2),
        "closed world",
        _ADE_DATASETS,
        (*on_dino("symnet"), _COMPCOS, *on_dino("cge", "co_cge", "scen", "ivr", "oadis"), _ADE),
    ),
    Table(
        PaperTable("ade", 3),
        "open world",
        _ADE_DATASETS,
        (
            *on_dino("symnet"),
            open_form(_COMPCOS),
            *map(open_form, on_dino("cge", "co_cge")),
            *on_dino("scen", "ivr", "oadis"),
            replace(_ADE, open_world=True, benchmark_defaults=ALL_PAIRS),
        ),
    ),
    Table(PaperTable("ade", 4), "attention and the regulariser", ["ut_zappos"], _ADE_PARTS),
    Table(
        PaperTable("ade", 5),
        "inference rules",
        ["cgqa", "clothing16k"],
        (
            _ade_inference("(0) p(c)", "pair"),
            _ade_inference("(1) p(a) p(o)", "primitives"),
            _ade_inference("(2) p(c) + p(a) p(o)", "sum"),
            _ade_inference("(3) p(c) + beta p(a) p(o)", None),
        ),
    ),
    Table(
        PaperTable("ade", 6),
        "backbones",
        _ADE_DATASETS,
        (
            row_of("protoprop", "resnet18"),  # of ADE's Table 11, which adds it to the rows on ResNet-18
            Row("OADis, ResNet-18", "oadis", backbone="resnet18"),
            Row("ADE, ResNet-18", "ade", backbone="resnet18"),
            Row("OADis, DINO ViT-B/16", "oadis", FROZEN, backbone="dino"),
            Row("ADE, DINO ViT-B/16", "ade", backbone="dino"),
        ),
    ),
    Table(
        PaperTable("ade", 7),
        "regularisers",
        ["ut_zappos"],
        [_ade_with(name, regulariser=name.lower()) for name in ("Cosine", "Euclidean", "EMD")],
    ),
    Table(
        PaperTable("ade", 9),
        "attention and the regulariser, on both backbones",
        ["clothing16k"],
        [
            replace(row, name=f"{row.name}, {title}", backbone=backbone)
            for title, backbone in (("ViT", "dino"), ("ResNet-18", "resnet18"))
            for row in _ADE_PARTS
        ],
    ),
    Table(
        PaperTable("ade", 12),
        "closed world",
        ["vaw_czsl"],
        (
            *on_dino("symnet"),
            _COMPCOS,
            *on_dino("cge", "scen", "ivr"),
            Row("OADis, ResNet-18", "oadis", backbone="resnet18"),
            *on_dino("oadis"),
            _ADE,
        ),
    ),
    Table(
        None,
        "a leaderboard on the frozen ResNet-18, in both worlds",
        ["ut_zappos"],
        (
            *on_resnet("primitives", "compcos"),
            open_form(row_of("compcos", "resnet18"), "CompCos (open)"),
            replace(row_of("ade", "resnet18"), defaults={"model.emd_images": "null"}),  # 49 patches are affordable
            *on_frozen_resnet("cge", "co_cge"),
            open_form(row_of("co_cge", "resnet18", FROZEN), "Co-CGE (open)"),
            *on_frozen_resnet("kg_sp"),
            *on_resnet("symnet", "oadis", "scen", "ivr", "canet"),  # frozen in their own papers
            *on_frozen_resnet("cape", "protoprop"),
        ),
    ),
)

TABLES = {table.name: table for table in _TABLES}
