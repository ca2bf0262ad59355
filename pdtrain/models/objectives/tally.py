"""From a model's predictions to its metrics."""

import dataclasses
import math
from typing import Any

import msgspec
import numpy as np

from pdtrain.core.arrays import F32x2
from pdtrain.core.batch import Batch
from pdtrain.core.builtin.metrics import Figures, nested_by_label
from pdtrain.core.builtin.objectives import Target
from pdtrain.models.objectives.metrics import QUANTILES, MetricAccumulator
from pdtrain.models.objectives.objective import Objective, objectives_of
from pdtrain.recipe.schema import Recipe


class Tally:
    """What some rows add to the metrics of a recipe's objectives. It can be sent and merged.

    The same rows, added and merged in the same order, give the same result.
    """

    def __init__(self, recipe: Recipe, quantiles: int = QUANTILES) -> None:
        self._parts = [(each, MetricAccumulator(quantiles)) for each in objectives_of(recipe)]
        self._bad_rows = 0

    @property
    def rows(self) -> int:
        return self._parts[0][1].rows

    @np.errstate(all="ignore")
    def add(self, predictions: F32x2, batch: Batch) -> None:
        """Count a batch, with what `Network.predict` gave for it."""
        self._bad_rows += len(batch.bad)
        if len(batch) and len(self._parts) == 1:
            objective, sums = self._parts[0]
            objective.count(predictions, batch, sums)
        elif len(batch):
            for objective, sums in self._parts:
                own = of_one_label(objective.target, objective.number, predictions, batch)
                objective.count(*own, sums)

    def to_bytes(self) -> bytes:
        parts = [sums.to_bytes() for _, sums in self._parts]
        return msgspec.msgpack.encode((self._bad_rows, parts))

    def merge(self, raw: bytes) -> None:
        """Add what another tally's `to_bytes` gave."""
        bad_rows, parts = msgspec.msgpack.decode(raw, type=tuple[int, list[bytes]])
        self._bad_rows += bad_rows
        for (_, sums), part in zip(self._parts, parts, strict=True):
            sums.merge(MetricAccumulator.from_bytes(part))

    def result(self) -> dict[str, Any]:
        """Return the metrics as `eval` in `result.json`, with None for one that is undefined."""
        return nested_by_label(self.figures())

    def figures(self) -> Figures:
        """Return the same in one table, with those of several labels as "LABEL.NAME"."""
        figures = _figures(*self._parts[0])
        if self._bad_rows:
            figures["bad_rows"] = self._bad_rows
        for objective, sums in self._parts if len(self._parts) > 1 else ():
            label, own = objective.target.label, _figures(objective, sums)
            figures |= {f"{label}.{name}": value for name, value in own.items()}
        return figures


def _figures(objective: Objective, sums: MetricAccumulator) -> Figures:
    metrics = objective.metrics(sums).items()
    return {"rows": sums.rows} | {name: x if math.isfinite(x) else None for name, x in metrics}


def of_one_label(
    target: Target, number: int, predictions: F32x2, batch: Batch
) -> tuple[F32x2, Batch]:
    """Return the predictions, labels, weights and groups of the rows that count for a label."""
    rows = slice(None) if target.given is None else np.flatnonzero(batch.label(target.given))
    own = dataclasses.replace(
        batch,
        labels=batch.label(number)[rows],
        weights=batch.weights[rows] if len(batch.weights) else batch.weights,
        groups=batch.groups[rows] if len(batch.groups) else batch.groups,
    )
    return predictions[rows, number : number + 1], own
