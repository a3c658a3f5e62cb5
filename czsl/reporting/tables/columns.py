"""The columns that a table can have: their headings, and the text of a row's cell."""

from collections.abc import Mapping

from czsl.evaluation.paired import Difference
from czsl.reporting.tables.groups import Group, Spread

CURVE_COLUMNS = {"auc": "AUC", "hm": "HM", "seen": "Seen", "unseen": "Unseen"}
COST_COLUMNS = {"parameters": "Parameters", "train_minutes": "Minutes", "images_per_second": "Images/s"}
DIFFERENCE_COLUMNS = {"auc_diff": "AUC diff", "hm_diff": "HM diff"}
METRIC_COLUMNS = {
    **CURVE_COLUMNS,
    **{"attr_acc": "Attr", "obj_acc": "Obj", "attr_acc_unseen_bias": "Attr", "obj_acc_unseen_bias": "Obj"},
    **{"accuracy": "Accuracy", "exact_auc": "Exact AUC", "exact_hm": "Exact HM"},
}
HEADINGS = {
    **{"backbone": "Backbone", "seeds": "Seeds", "val_auc": "Val AUC", "val_accuracy": "Val accuracy"},
    **METRIC_COLUMNS,
    "auc_interval": "AUC 95%",
    **DIFFERENCE_COLUMNS,
    **COST_COLUMNS,
}


def cell(group: Group, world: str, column: str, differences: Mapping[str, Difference]) -> str:
    """The text of one of `HEADINGS`. `differences` are the row's from the baseline, by metric."""
    if column in METRIC_COLUMNS:
        return as_figure(group.spread("test", world, column))
    if column in DIFFERENCE_COLUMNS:
        return as_difference(differences.get(column.removesuffix("_diff")))
    if column in COST_COLUMNS:
        cost = group.cost(column)
        return "-" if cost is None else f"{cost:,.0f}" if cost >= 100 or column == "parameters" else f"{cost:.1f}"
    if column.startswith("val_"):
        return as_figure(group.spread("val", world, column.removeprefix("val_")))
    if column == "auc_interval":
        low, high = (group.spread("test", world, end) for end in ("auc_low", "auc_high"))
        return " to ".join(as_figure(Spread(end.mean, None)) for end in (low, high)) if low and high else "-"
    return str(len(group.members_in(world))) if column == "seeds" else group.name.usual_backbone or "-"


def as_figure(spread: Spread | None) -> str:
    """Such as `31.2 ± 0.4`."""
    if spread is None:
        return "-"
    digits = 2 if spread.mean < 10 else 1  # open-world AUCs on the large benchmarks are near 1
    return f"{spread.mean:.{digits}f}" + ("" if spread.deviation is None else f" ± {spread.deviation:.{digits}f}")


def as_difference(difference: Difference | None) -> str:
    """Such as `+1.20 (+0.31 to +2.09, p=0.012)`."""
    if difference is None:
        return "-"
    value, low, high, p = difference
    if not any((value, low, high)):
        return "0"
    if p is None:
        return f"{value:+.2f}"
    return f"{value:+.2f} ({low:+.2f} to {high:+.2f}, {'p<0.001' if p < 0.001 else f'p={p:.3f}'})"
