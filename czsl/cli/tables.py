"""results.json as a table for the terminal."""

from collections.abc import Mapping
from typing import Any

from czsl.evaluation.results import interval_of
from czsl.output import as_table

COLUMNS = {
    "auc": "AUC",
    "hm": "HM",
    "seen": "Seen",
    "unseen": "Unseen",
    "attr_acc": "Attr",
    "obj_acc": "Obj",
    "exact_auc": "Exact AUC",
}


def format_metrics(rows: Mapping[str, Mapping[str, Any]]) -> str:
    lines = []
    for name, metrics in rows.items():
        interval = "{:.2f} to {:.2f}".format(*ends) if (ends := interval_of(metrics, "auc")) else "-"
        lines.append([name, *("-" if metrics[key] is None else f"{metrics[key]:.2f}" for key in COLUMNS), interval])
    return as_table(["", *COLUMNS.values(), "AUC, 95% interval"], lines)


def format_results(results: Mapping[str, Mapping[str, Any]]) -> str:
    return format_metrics({f"{split} {world}": row for split in results for world, row in results[split].items()})
