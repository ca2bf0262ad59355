"""A stream's evaluation: the metrics of what the model predicted for each row before it learnt it.

A push carries its batch's predictions, and one pserver counts them as it applies that push. So they
count once whatever is replayed, and a checkpoint has those of exactly its rows.
"""

import collections
import threading
from typing import Any

import msgspec
import numpy as np

from pdtrain.core.arrays import F32x2
from pdtrain.core.batch import Batch
from pdtrain.core.builtin.metrics import nested_by_label
from pdtrain.models.objectives.objective import objectives_of
from pdtrain.models.objectives.tally import Tally
from pdtrain.recipe.schema import Recipe

# `recent` is the block of rows that is being filled and the one before; in a young stream, small.
_MOST_BLOCK_ROWS, _LEAST_BLOCK_ROWS, _BLOCK_SHARE = 100_000, 1_000, 0.1
_QUANTILES = 1024  # every manifest holds the tallies
_MOST_WAITING_BYTES, _ROWS_AT_ONCE = 16 << 20, 12_000


def scored_rows(predictions: F32x2, batch: Batch) -> bytes:
    """Return what a push carries: for each row its predictions, its labels and any weight."""
    columns = [predictions, batch.labels[:, None]]
    columns += [batch.more_labels] if batch.more_labels.size else []
    columns += [batch.weights[:, None]] if len(batch.weights) else []
    return np.concatenate(columns, axis=1, dtype="<f4").tobytes()


class _Stored(msgspec.Struct, array_like=True):
    closed: bytes
    previous: bytes
    current: bytes


class ProgressiveTally:
    """The tallies of all of a stream's rows, and of its last ones. Threads may share it."""

    def __init__(self, recipe: Recipe, stored: bytes | None) -> None:
        self._recipe, self._lock = recipe, threading.Lock()
        self._predicted = sum(each.width for each in objectives_of(recipe))
        nothing = Tally(recipe).to_bytes()
        parts = msgspec.msgpack.decode(stored, type=_Stored) if stored else _Stored(*[nothing] * 3)
        self._closed, self._previous = parts.closed, parts.previous  # all full blocks; the last
        self._current = self._merged(parts.current)
        self._closed_rows, self._block_rows = self._merged(parts.closed).rows, self._current.rows
        self._pushes: collections.deque[tuple[bytes, int]] = collections.deque()  # not yet counted
        self._metrics: dict[str, Any] | None = None

    def add(self, scored: bytes, rows: int) -> None:
        """Every lane waits for this, so the counting is left to whoever next asks for figures."""
        self._pushes.append((scored, rows))
        if len(self._pushes) * len(scored) > _MOST_WAITING_BYTES:
            with self._lock:
                self._catch_up()

    def to_bytes(self) -> bytes:
        with self._lock:
            self._catch_up()
            current = self._current.to_bytes()
            return msgspec.msgpack.encode(_Stored(self._closed, self._previous, current))

    def metrics(self) -> dict[str, Any]:
        """Return those of all rows, and under `recent` those of the last."""
        with self._lock:
            self._catch_up()
            if self._metrics is None:
                current = self._current.to_bytes()
                whole, recent = (
                    nested_by_label(self._merged(earlier, current).result())
                    for earlier in (self._closed, self._previous)
                )
                self._metrics = whole | {"recent": recent}
            return self._metrics

    def _merged(self, *parts: bytes) -> Tally:
        tally = Tally(self._recipe, _QUANTILES)
        for part in parts:
            tally.merge(part)
        return tally

    def _catch_up(self) -> None:
        """One numpy call for many pushes costs far less than one for each."""
        parts, count = [], 0
        for left in reversed(range(len(self._pushes))):
            scored, rows = self._pushes.popleft()
            parts.append(scored)
            count, self._block_rows, self._metrics = count + rows, self._block_rows + rows, None
            size = max(_LEAST_BLOCK_ROWS, self._closed_rows * _BLOCK_SHARE)
            is_full = self._block_rows >= min(size, _MOST_BLOCK_ROWS)
            if is_full or not left or count >= _ROWS_AT_ONCE:
                self._count(np.frombuffer(b"".join(parts), "<f4").reshape(count, -1))
                parts, count = [], 0
            if is_full:
                self._previous, self._current = self._current.to_bytes(), self._merged()
                self._closed = self._merged(self._closed, self._previous).to_bytes()
                self._closed_rows, self._block_rows = self._closed_rows + self._block_rows, 0

    def _count(self, rows: F32x2) -> None:
        data = self._recipe.data
        none: Any = np.empty(0)
        batch = Batch(rows[:, self._predicted].copy(), none, none, none, none, none, none)
        end = self._predicted + len(self._recipe.targets)
        batch.more_labels = rows[:, self._predicted + 1 : end]
        if rows.shape[1] > end:
            batch.weights = rows[:, -1].copy()
        if data.negative_rate < 1:  # the rows are downsampled, and the predictions are not
            weights = np.where(batch.labels == 0, 1 / data.negative_rate, 1).astype(np.float32)
            batch.weights = weights * batch.weights if len(batch.weights) else weights
        self._current.add(rows[:, : self._predicted], batch)
