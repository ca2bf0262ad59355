"""From a model's predictions to its metrics."""

import math

import msgspec
import numpy as np

from pdtrain.core.arrays import F32x2
from pdtrain.core.batch import Batch
from pdtrain.models.objectives.metrics import MetricAccumulator
from pdtrain.models.objectives.objective import objectives_of
from pdtrain.recipe.schema import Recipe


class Tally:
    """What some rows add to the metrics of a recipe's objectives. It can be sent and merged.

    The same rows, added and merged in the same order, give the same result.
    """

    def __init__(self, recipe: Recipe) -> None:
        self._parts = [(each, MetricAccumulator()) for each in objectives_of(recipe)]
        self._bad_rows = 0

    @np.errstate(all="ignore")
    def add(self, predictions: F32x2, batch: Batch) -> None:
        """Count a batch, with what `Network.predict` gave for it."""
        self._bad_rows += len(batch.bad)
        for objective, sums in self._parts if len(batch) else ():
            objective.count(predictions, batch, sums)

    def to_bytes(self) -> bytes:
        parts = [sums.to_bytes() for _, sums in self._parts]
        return msgspec.msgpack.encode((self._bad_rows, parts))

    def merge(self, raw: bytes) -> None:
        """Add what another tally's `to_bytes` gave."""
        bad_rows, parts = msgspec.msgpack.decode(raw, type=tuple[int, list[bytes]])
        self._bad_rows += bad_rows
        for (_, sums), part in zip(self._parts, parts, strict=True):
            sums.merge(MetricAccumulator.from_bytes(part))

    def result(self) -> dict[str, float | None]:
        """Return the metrics, with None for one that these rows leave undefined."""
        objective, sums = self._parts[0]
        metrics = objective.metrics(sums)
        return {
            "rows": sums.rows,
            **{name: value if math.isfinite(value) else None for name, value in metrics.items()},
            **({"bad_rows": self._bad_rows} if self._bad_rows else {}),
        }
