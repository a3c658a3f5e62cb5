"""results.json as a table for the terminal."""

from collections.abc import Mapping
from typing import Any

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
    width = max(map(len, rows))
    lines = [" " * width + "".join(f"{title:>10}" for title in COLUMNS.values()) + "   AUC, 95% interval"]
    for name, metrics in rows.items():
        cells = ("-" if metrics[key] is None else f"{metrics[key]:.2f}" for key in COLUMNS)
        interval = "{:.2f} to {:.2f}".format(*metrics["auc_interval"]) if "auc_interval" in metrics else "-"
        lines.append(f"{name:<{width}}" + "".join(f"{cell:>10}" for cell in cells) + f"   {interval}")
    return "\n".join(lines)


def format_results(results: Mapping[str, Mapping[str, Any]]) -> str:
    return format_metrics({f"{split} {world}": row for split in results for world, row in results[split].items()})
