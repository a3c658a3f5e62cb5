"""Which runs make up each table of the papers. A row has the name that published.csv gives it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from czsl.reporting.tables import PaperTable

Overrides = Mapping[str, str]

BACKBONES: Mapping[str, Overrides] = {
    "resnet18": {"backbone": "resnet18", "backbone.name": "resnet18.tv_in1k"},
    "dino": {"backbone": "dino", "backbone.name": "vit_base_patch16_224.dino"},
}


@dataclass(frozen=True)
class Row:
    name: str
    model: str
    switches: Overrides = field(default_factory=dict)  # they define the row, so no override changes them
    backbone: str | None = None  # a key of BACKBONES; None is the experiment's own
    open_world: bool = False  # trained for the open world, and its epoch chosen there
    at_inference: Overrides = field(default_factory=dict)  # applied to the trained model


@dataclass(frozen=True)
class Table:
    source: PaperTable
    subject: str
    datasets: Sequence[str]
    rows: Sequence[Row]

    @property
    def name(self) -> str:
        return f"{self.source.paper}-{self.source.number}"


def _rapr_without(name: str, *parts: str) -> Row:
    off = {
        "RM": ("model.retrieval", "false"),
        "Lde": ("model.debias_weight", "0.0"),
        "Lre": ("model.retrieval_loss_weight", "0.0"),
    }
    return Row(name, "rapr", dict(off[part] for part in parts))


def _ade_with(name: str, pair: str = "self", primitive: str = "cross", regulariser: str = "none") -> Row:
    switches = {"model.pair_attention": pair, "model.primitive_attention": primitive, "model.regulariser": regulariser}
    return Row(name, "ade", switches, open_world=True)


def _ade_inference(name: str, rule: str | None) -> Row:
    return Row(name, "ade", {"model.inference": "validated"}, at_inference={"model.inference": rule} if rule else {})


_RAPR_DATASETS = ("mit_states", "cgqa", "ut_zappos")
_ADE_DATASETS = ("clothing16k", "ut_zappos", "cgqa")

_COMPCOS = Row("CompCos", "compcos")
_OPEN_COMPCOS = Row("CompCos", "compcos", {"model.negatives": "open"}, open_world=True)
_CLIP_ROWS = (Row("CSP", "csp"), Row("RAPR", "rapr"))  # the same weights serve both worlds
_ADE = Row("ADE", "ade")
_ADE_PARTS = (
    _ade_with("(0) no attention", "none", "none"),
    _ade_with("(1) CA", primitive="none"),
    _ade_with("(2) CA + self AA, OA", primitive="self"),
    _ade_with("(3) CA + cross AA, OA"),
    _ade_with("(4) CA + cross AA, OA + Reg", regulariser="emd"),
)

_TABLES = (
    Table(PaperTable("rapr", 1), "closed world", _RAPR_DATASETS, (replace(_COMPCOS, backbone="resnet18"), *_CLIP_ROWS)),
    Table(
        PaperTable("rapr", 3), "open world", _RAPR_DATASETS, (replace(_OPEN_COMPCOS, backbone="resnet18"), *_CLIP_ROWS)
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
    Table(PaperTable("ade", 2), "closed world", _ADE_DATASETS, (_COMPCOS, _ADE)),
    Table(PaperTable("ade", 3), "open world", _ADE_DATASETS, (_OPEN_COMPCOS, replace(_ADE, open_world=True))),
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
        (Row("ADE, ResNet-18", "ade", backbone="resnet18"), Row("ADE, DINO ViT-B/16", "ade", backbone="dino")),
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
    Table(PaperTable("ade", 12), "closed world", ["vaw_czsl"], (_COMPCOS, _ADE)),
)

TABLES = {table.name: table for table in _TABLES}
