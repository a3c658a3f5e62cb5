"""A comparison as CSV, unrounded: a line per group and world, published row, and run left out."""

import csv
import io
from collections.abc import Iterable, Mapping

from czsl.reporting.tables.groups import Group, LeftOut
from czsl.reporting.tables.naming import as_override
from czsl.reporting.tables.published import PublishedRow
from czsl.reporting.tables.reading import METRICS_IN_FILES

Record = Mapping[str, object]

_FIGURES = {"val_auc": ("val", "auc")} | {metric: ("test", metric) for metric in METRICS_IN_FILES}
_INTERVAL_ENDS = ("auc_low", "auc_high", "hm_low", "hm_high")
_COLUMNS = (
    *("source", "label", "dataset", "split_fingerprint", "topk", "world", "seeds"),
    *(f"{name}{suffix}" for name in _FIGURES for suffix in ("", "_std")),
    *(*_INTERVAL_ENDS, "settings", "runs"),
)


def our_record(group: Group, world: str) -> Record:
    record: dict[str, object] = {"source": "ours", "label": group.label, **group.protocol._asdict(), "world": world}
    for name, (split, metric) in _FIGURES.items():
        record[name], record[f"{name}_std"] = group.spread(split, world, metric) or (None, None)
    for end in _INTERVAL_ENDS:
        record[end], _ = group.spread("test", world, end) or (None, None)
    return record | {
        "seeds": len(group.members),
        "settings": " ".join(f"{key}={as_override(value)}" for key, value in group.differences.items()),
        "runs": ";".join(str(run.path) for run in group.runs),
    }


def published_record(row: PublishedRow) -> Record:
    identity = {"source": f"published, {row.table}", "label": row.name, "dataset": row.dataset, "world": row.world}
    return {**identity, "topk": 1, **row.figures, "settings": row.backbone}


def left_out_record(left_out: LeftOut) -> Record:
    return {"source": "left out", "label": left_out.reason, "runs": left_out.run.path}


def as_csv(records: Iterable[Record]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()
