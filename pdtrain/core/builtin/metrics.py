"""The metrics. Each objective in `objectives.py` names its own."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple


class Metric(NamedTuple):
    """How a metric is shown, and how early stopping compares it."""

    label: str
    better: Literal["higher", "lower"] | None = None  # None: early stopping cannot watch it


METRICS = {
    "auc": Metric("AUC", "higher"),
    "group_auc": Metric("group AUC", "higher"),
    "logloss": Metric("logloss", "lower"),
    "calibration": Metric("calibration"),
    "rmse": Metric("RMSE", "lower"),
    "mae": Metric("MAE"),
    "accuracy": Metric("accuracy", "higher"),
    "recall@20": Metric("recall@20", "higher"),
    "recall@10": Metric("recall@10", "higher"),
    "ndcg@10": Metric("NDCG@10", "higher"),
    "not_in_items": Metric("not in items"),
}
STOPPING_METRICS = [name for name, metric in METRICS.items() if metric.better]

# One evaluation's figures by name. Those of several labels are also there as "LABEL.NAME".
Figures = dict[str, int | float | None]


def split_metric(name: str) -> tuple[str | None, str]:
    """Return the label of a name such as "buy.auc", or None if it has none, and the metric."""
    label, dot, metric = name.rpartition(".")
    return label if dot else None, metric


def nested_by_label(figures: Mapping[str, Any]) -> dict[str, Any]:
    """Return the figures as results hold them: those of several labels by label, under `labels`."""
    nested: dict[str, Any] = {}
    for name, value in figures.items():
        label, metric = split_metric(name)
        table = nested if label is None else nested.setdefault("labels", {}).setdefault(label, {})
        table[metric] = value
    return nested
