"""The metrics of parts of the rows: the segments of `eval --by`, and the folds of an interval."""

import collections
import dataclasses

import numpy as np

from pdtrain.core.arrays import I64, F32x2
from pdtrain.core.batch import Batch
from pdtrain.data.input.batches import concatenate, reorder
from pdtrain.models.objectives.tally import Tally
from pdtrain.recipe.schema import Recipe

_BUFFERED_ROWS = 1 << 17  # so that each of many parts gets rows enough for one call


class TallyByPart:
    """A tally for each part, where every row comes with its part's number."""

    def __init__(self, recipe: Recipe) -> None:
        self._tallies: dict[int, Tally] = collections.defaultdict(lambda: Tally(recipe))
        self._buffer: list[tuple[F32x2, Batch, I64]] = []
        self._buffered_rows = 0

    def add(self, predictions: F32x2, batch: Batch, parts: I64) -> None:
        if len(batch):
            self._buffer.append((predictions, without_inputs(batch), parts))
            self._buffered_rows += len(batch)
        if self._buffered_rows >= _BUFFERED_ROWS:
            self._flush()

    def tallies(self) -> dict[int, Tally]:
        """Return those of the parts that have rows, in order."""
        self._flush()
        return dict(sorted(self._tallies.items()))

    def _flush(self) -> None:
        if not self._buffer:
            return
        all_predictions, batches, all_parts = zip(*self._buffer, strict=True)
        self._buffer, self._buffered_rows = [], 0
        parts = np.concatenate(all_parts)
        order = np.argsort(parts, kind="stable")
        predictions = np.concatenate(all_predictions)[order]
        batch = reorder(concatenate(batches), order, 0)
        numbers, starts = np.unique(parts[order], return_index=True)
        for number, start, stop in zip(numbers, starts, [*starts[1:], len(batch)], strict=True):
            self._tallies[int(number)].add(predictions[start:stop], batch.rows(start, stop))


def without_inputs(batch: Batch) -> Batch:
    """Return what the metrics need of a batch, so that the rest can be freed."""
    return dataclasses.replace(
        batch,
        dense=np.empty((len(batch), 0), np.float32),
        keys=np.empty(0, np.uint64),
        offsets=np.empty(0, np.int32),
        values=np.empty(0, np.float32),
        bad=[],
    )
