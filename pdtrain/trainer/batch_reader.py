"""A lane's batches in order, each prepared while the pservers work on the one before."""

from typing import Any

import msgspec

from pdtrain.core.progress import Cursor
from pdtrain.protocol.messages import LaneOrder
from pdtrain.trainer.context import GenerationContext, WindowLoader
from pdtrain.trainer.events import PreparedBatch, WindowId
from pdtrain.trainer.lane_tasks import NeedsGrant
from pdtrain.trainer.requests import Resumable

_EMPTY = PreparedBatch(0, (), None)


class Span(msgspec.Struct, gc=False):
    """The stretch of a lane's data that one batch takes. In `geo` that is a whole round."""

    size: int  # positions, those of bad and skipped rows included
    covered: float  # the share of an epoch's bytes, with the `direct` reader
    after: Cursor  # at a row, unless the lane is done
    days: int = 0  # a stream's ageing is a span without rows


class BatchReader:
    """Cuts a lane's windows into batches. It has the process load each one, and reads no file."""

    def __init__(self, context: GenerationContext, order: LaneOrder, epoch: int) -> None:
        self.order = order  # the master's latest
        self.last_epoch = epoch  # that the master lets it read
        self.is_first_pass = True  # bad rows count only then
        self.needs_grant: NeedsGrant | None = None
        self.windows = WindowLoader(context)
        self._context = context
        train = context.recipe.train
        self._span_size = train.batch_size * (train.local_steps if train.mode == "geo" else 1)
        self._is_direct = context.recipe.data.reader == "direct"
        self._done: Cursor | None = Cursor(done=True)  # None while the epoch has more rows
        self._epoch = self._row = 0
        self._task: int | None = None
        self._window: WindowId | None = None  # None between two tasks
        # The span so far.
        self._parts: list[Any] = []
        self._size, self._covered = 0, 0.0
        self._ready: tuple[Span, PreparedBatch] | None = None

    def seek(self, cursor: Cursor) -> None:
        self._done = cursor if cursor.done else None
        self._epoch, self._task, self._row = cursor.epoch, cursor.task, cursor.row
        self._window = None
        self.is_first_pass = cursor.epoch == 0 or self._context.recipe.data.follow
        if cursor.task is not None:
            self._window = self._first_window(cursor.task)._replace(window=cursor.window)

    def next_batch(self) -> Resumable[tuple[Span, PreparedBatch]]:
        while self._ready is None:
            if self._done:  # in `sync` a lane goes on with empty batches, for the others' sake
                return Span(0, 0.0, self._done), _EMPTY
            self.read_ahead()
            if self._ready is None:
                yield
        ready, self._ready = self._ready, None
        return ready

    def read_ahead(self) -> None:
        """Get on with the next batch. A span runs on into the next window, and the next task."""
        while self._ready is None and not self._done:
            if self._window is None:
                if not self._begin_next_task():
                    return
                continue
            if (rows := self.windows.get(self._window)) is None:
                return
            length = len(rows)
            if taken := min(length - self._row, self._span_size - self._size):
                self._parts.append(rows.take(self._row, self._row + taken))
                self._row, self._size = self._row + taken, self._size + taken
            self._covered += rows.covered * (taken / length if length else 1)
            if self._row < length:
                self._end_span(Cursor(self._epoch, self._task, self._row, window=rows.window))
            elif rows.following:
                self._window, self._row = self._window._replace(window=rows.following), 0
            else:
                self._window = None

    def load_ahead(self) -> None:
        """Have the next window loaded. The lanes' windows end at different steps, so each lane
        would otherwise keep all others waiting. A task is asked for only when it is nearly due.
        The `indexed` reader's end together, so it spends the memory only if a core is spare.
        """
        loads_ahead = self._is_direct or self._context.model.threads > 1
        if not (loads_ahead and self._window and (rows := self.windows.rows) is not None):
            return
        if rows.following:
            self.windows.load_ahead(self._window._replace(window=rows.following))
        elif isinstance(task := self._following_task(), int):
            self.windows.load_ahead(self._first_window(task))
        elif 2 * self._row > len(rows):
            self.needs_grant = task

    @property
    def waits_for_grant(self) -> bool:
        return self.needs_grant is not None and self._window is None

    def _following_task(self) -> int | NeedsGrant | None:
        return self._context.tasks.following(self.order, self._task)

    def _first_window(self, task: int) -> WindowId:
        return WindowId(self._context.generation, "train", self._epoch, task)

    def _begin_next_task(self) -> bool:
        task = self._following_task()
        self.needs_grant = task if isinstance(task, NeedsGrant) else None
        if task is None:
            self._done = Cursor(self._epoch, self._task, self._row, done=True)
            self._end_span(self._done)
        elif isinstance(task, int):
            self._task, self._window, self._row = task, self._first_window(task), 0
        return self._window is not None

    def _end_span(self, after: Cursor) -> None:
        days = self.windows.rows.days if self.windows.rows is not None else 0
        span, parts = Span(self._size, self._covered, after, days), self._parts
        self._parts, self._size, self._covered = [], 0, 0.0
        batch = self._context.model.prepare(parts, training=True) if parts else _EMPTY
        self._ready = span, batch
        if self.is_first_pass:
            self._context.list_bad_rows(batch.bad)


class StreamReader(BatchReader):
    """A stream's batches. An entry is read like an epoch, but its tasks go by rule in all modes."""

    def _following_task(self) -> int | None:
        """After an entry's last task, this has the next entry's first window loaded."""
        if self._task is None:
            return self.order.lane
        assert self.windows.rows is not None
        if (task := self._task + self._context.recipe.lanes) < self.windows.rows.tasks:
            return task
        if self._epoch < self.last_epoch:
            first = self._first_window(self.order.lane)
            self.windows.load_ahead(first._replace(epoch=self._epoch + 1))
        return None
