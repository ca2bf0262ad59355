"""The rows that a lane holds in memory."""

import bisect
import copy
import dataclasses
from collections import Counter

from pdtrain.core.batch import BadRow, Batch
from pdtrain.core.data_warning import Missed
from pdtrain.core.progress import Window


class WindowRows:
    """A window's rows, in the order in which they are trained on."""

    # With the `indexed` reader a task is one window, and progress goes by rows.
    window: Window | None = None
    following: Window | None = None
    covered = 0.0
    tasks = days = 0  # of a stream's entry

    def __init__(self, batch: Batch, holes: list[int], bad: dict[int, BadRow]) -> None:
        self._batch = batch
        self._holes = holes  # the positions of bad and skipped rows, in order
        self._bad = bad
        self.missed = Counter[Missed]()

    def __len__(self) -> int:
        return len(self._batch) + len(self._holes)

    def take(self, start: int, stop: int) -> Batch:
        """Return the rows at the positions from `start` to `stop`.

        The last few batches are still in use while the next window is read. So they are copies,
        which keep no window in memory.
        """
        length = len(self._batch)
        if self._holes or start >= length:
            return self._between_holes(start, stop)
        batch = self._batch.rows(start, stop)
        return copy.deepcopy(batch) if start and length - stop <= 2 * (stop - start) else batch

    def _between_holes(self, start: int, stop: int) -> Batch:
        stop = min(stop, len(self))
        start = min(start, stop)
        before, within = (
            bisect.bisect_left(self._holes, start),
            bisect.bisect_left(self._holes, stop),
        )
        if len(self._batch):
            batch = self._batch.rows(start - before, stop - within)
        else:
            batch = dataclasses.replace(self._batch, bad=[])
        if self._bad:
            batch.bad = [
                self._bad[hole] for hole in self._holes[before:within] if hole in self._bad
            ]
        return batch
