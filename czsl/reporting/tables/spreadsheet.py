"""A comparison as CSV, unrounded: a line per group and world, published row, and run left out."""

import csv
import io
from collections.abc import Iterable, Mapping
from decimal import Decimal

from czsl.evaluation.paired import PAIRED_METRICS, Difference
from czsl.reporting.tables.groups import Group, LeftOut
from czsl.reporting.tables.naming import as_override
from czsl.reporting.tables.notes import departure_of
from czsl.reporting.tables.published import PublishedRow
from czsl.reporting.tables.reading import METRICS_IN_FILES
from czsl.utils.output import as_cell

Record = Mapping[str, object]

_FIGURES = {"val_auc": ("val", "auc")} | {metric: ("test", metric) for metric in METRICS_IN_FILES}
_INTERVAL_ENDS = ("auc_low", "auc_high", "hm_low", "hm_high")
_COLUMNS = (
    *("source", "label", "dataset", "split_fingerprint", "topk", "world", "seeds"),
    *(f"{name}{suffix}" for name in _FIGURES for suffix in ("", "_std")),
    *(*_INTERVAL_ENDS, "settings", "runs", "budget", "held_out_names", "backbone", "tuning", "origin", "note"),
)
_DIFFERENCE_COLUMNS = {metric: [f"{metric}_diff{end}" for end in ("", "_low", "_high")] for metric in PAIRED_METRICS}


def our_record(group: Group, world: str, differences: Mapping[str, Difference]) -> Record:
    record: dict[str, object] = {"source": "ours", "label": group.label, **group.protocol._asdict(), "world": world}
    for name, (split, metric) in _FIGURES.items():
        record[name], record[f"{name}_std"] = group.spread(split, world, metric) or (None, None)
    for end in _INTERVAL_ENDS:
        record[end], _ = group.spread("test", world, end) or (None, None)
    for metric, difference in differences.items():
        record |= zip(_DIFFERENCE_COLUMNS[metric], difference, strict=True)
    return record | {
        "seeds": len(group.members),
        "settings": " ".join(f"{key}={as_override(value)}" for key, value in group.differences.items()),
        "runs": ";".join(str(run.path) for run in group.runs),
        "budget": group.budget,
        "held_out_names": group.saw_held_out_names,
        "backbone": group.name.usual_backbone,
        "note": f"{departure.note}." if (departure := departure_of(group, world)) else "",
    }


def published_record(row: PublishedRow) -> Record:
    identity = {"source": f"published, {row.table}", "label": row.name, "dataset": row.dataset, "world": row.world}
    figures = {metric: Decimal(text) for metric, text in row.figures.items()}
    note = f"Misprinted: {', '.join(row.misprinted)}. " * bool(row.misprinted) + row.note
    details = {"backbone": row.backbone, "tuning": row.tuning, "origin": row.origin, "note": note}
    return {**identity, "topk": 1, **figures, "settings": row.backbone, **details}


def left_out_record(left_out: LeftOut) -> Record:
    return {"source": "left out", "label": left_out.reason, "runs": str(left_out.run.path)}


def as_csv(records: Iterable[Record], with_differences: bool) -> str:
    differences = [column for columns in _DIFFERENCE_COLUMNS.values() for column in columns if with_differences]
    text = io.StringIO()
    writer = csv.DictWriter(text, [*_COLUMNS, *differences], lineterminator="\n")
    writer.writeheader()
    for record in records:
        writer.writerow({key: as_cell(value) if isinstance(value, str) else value for key, value in record.items()})
    content = text.getvalue()
    return content if content.isascii() else f"\ufeff{content}"  # without that mark, Excel reads a local code page
