"""The metrics. Each objective in `objectives.py` names its own."""

from typing import TYPE_CHECKING, Literal, NamedTuple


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
}
_STOPPING_METRICS = [name for name, metric in METRICS.items() if metric.better]

if TYPE_CHECKING:  # mypy cannot read a computed Literal
    StoppingMetric = str
else:
    StoppingMetric = Literal[*_STOPPING_METRICS]
