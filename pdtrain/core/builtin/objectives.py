"""What a model can be trained for.

An objective is a line here, and the file of the same name in `models/objectives/`.
"""

from typing import Literal, NamedTuple

from pdtrain.core.builtin.metrics import METRICS


class ObjectiveKind(NamedTuple):
    """What the readers, the checks and the views need to know of an objective."""

    label: Literal["flag", "number", "class"] | None  # what its label is; a flag is 0 or 1
    # In the order of a result. The first is the main one: progress lines show it, and early
    # stopping watches it by default. A result has `group_auc` only where the rows have groups.
    metrics: tuple[str, ...]
    is_stage: bool = False  # its label can be 1 only where the label before it is


_OF_A_FLAG = ("auc", "logloss", "calibration", "group_auc")
OBJECTIVES = {
    "binary": ObjectiveKind("flag", _OF_A_FLAG),
    "funnel": ObjectiveKind("flag", _OF_A_FLAG, is_stage=True),
    "regression": ObjectiveKind("number", ("rmse", "mae")),
    "multiclass": ObjectiveKind("class", ("accuracy", "logloss")),
    "retrieval": ObjectiveKind(None, ("recall@20", "recall@10", "ndcg@10", "not_in_items")),
}
MAIN_METRICS = tuple(dict.fromkeys(kind.metrics[0] for kind in OBJECTIVES.values()))


class Target(NamedTuple):
    """One thing that a recipe's model is trained for: a label, and its objective."""

    label: str | None  # the column
    objective: str
    units: tuple[float, float] | None = None  # the mean and spread that scale a number
    positive: str | int | list[str | int] | None = None  # what counts as 1, where it is named
    weight: float = 1.0  # of its loss
    given: int | None = None  # an earlier target: this one counts only where that label is 1

    @property
    def kind(self) -> ObjectiveKind:
        return OBJECTIVES[self.objective]

    @property
    def task(self) -> str:
        """Its objective as a recipe names it: a funnel's stages are binary labels."""
        return "binary" if self.kind.is_stage else self.objective

    @property
    def is_flag(self) -> bool:
        return self.kind.label == "flag"

    @property
    def is_number(self) -> bool:
        return self.kind.label == "number"

    @property
    def is_class(self) -> bool:
        return self.kind.label == "class"

    @property
    def stopping_metrics(self) -> list[str]:
        """Those of its metrics that early stopping can watch."""
        return [name for name, each in METRICS.items() if each.better and name in self.kind.metrics]
