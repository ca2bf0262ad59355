"""A copy-on-write snapshot of a table, which another thread writes out while pushes go on.

The writer walks the headers in order. Before a push changes or evicts a row that the writer has yet
to pass, it preserves a copy of the old value. The writer copies without the table's lock, and then
drops the rows that were preserved meanwhile: only those can have been torn.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

import numpy as np

from pdtrain.core.arrays import I32, U64
from pdtrain.core.errors import PdtrainError
from pdtrain.tables.memory.layout import FREE, VERSION
from pdtrain.tables.memory.row_storage import RawRows, RowStorage
from pdtrain.tables.row_chunks import RowChunk, UnchangedRows

CHUNK_BYTES = 1 << 19
PRESERVED_SHARE = 0.2  # of the table's bytes
MIN_PRESERVED_BYTES = 4 << 20


class TableSnapshot:
    """A table's rows as they were at one moment."""

    def __init__(
        self,
        storage: RowStorage,
        lock: AbstractContextManager[object],
        since: int | None,
        evicted: list[U64],
        on_close: Callable[[bool], None],
        *,
        with_unchanged: bool = False,
    ) -> None:
        """Hold the rows changed after version `since`, or all. The caller raises the version.

        `with_unchanged` adds the other rows, in chunks of their own.
        """
        self._storage, self._lock, self._evicted, self._on_close = storage, lock, evicted, on_close
        self._since = -FREE if since is None or with_unchanged else since
        self._unchanged_until = since if with_unchanged else None
        self._version = int(storage.meta["version"])
        self._cursor, self._end = 0, int(storage.meta["used_headers"])
        self._preserved: deque[RawRows] = deque()
        self._preserved_rows: list[I32] = []  # those preserved since the cursor last moved
        self._max_preserved_bytes = max(MIN_PRESERVED_BYTES, PRESERVED_SHARE * storage.bytes)
        self._is_closed = self._is_abandoned = False
        self.preserved_bytes = 0

    def chunks(self) -> Iterator[RowChunk]:
        """Yield every row once, then the evicted keys. Ends early once the snapshot is closed."""
        evicted = np.sort(np.concatenate([np.empty(0, np.uint64), *self._evicted]))
        is_gone = np.ones(len(evicted), bool)
        is_gone[1:] = evicted[1:] != evicted[:-1]
        for copies in self._copies():
            if self._unchanged_until is not None:
                masks = [each.headers[:, VERSION] > self._unchanged_until for each in copies]
                parts = list(zip(copies, masks, strict=True))
                yield UnchangedRows(self._storage.to_chunk([each.where(~m) for each, m in parts]))
                copies = [each.where(mask) for each, mask in parts]
            chunk = self._storage.to_chunk(copies)
            if len(evicted):  # a key that came back is a row, and not evicted
                found = np.minimum(np.searchsorted(evicted, chunk["keys"]), len(evicted) - 1)
                is_gone[found[evicted[found] == chunk["keys"]]] = False
            yield chunk
        evicted, most = evicted[is_gone], CHUNK_BYTES // 8
        for start in range(0, len(evicted), most):
            if not self._is_closed:
                yield {"evicted": evicted[start : start + most]}

    def close(self, committed: bool) -> None:
        """End the snapshot. Unless it was committed, the next delta holds its changes too."""
        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                self._release()
                self._on_close(committed)

    @property
    def is_full(self) -> bool:
        """Whether the preserved rows take so much memory that pushes should wait for the writer."""
        return self.preserved_bytes >= self._max_preserved_bytes

    def abandon(self) -> None:
        """Free the preserved rows, so that pushes can go on. The writer then fails."""
        with self._lock:
            self._is_abandoned = True
            self._release()

    def preserve(self, rows: I32, versions: I32) -> None:
        """Copy rows that are about to change. The caller holds the table's lock."""
        if self._cursor >= self._end:
            return
        wanted = np.flatnonzero(self._includes(versions) & (rows >= self._cursor))
        if len(wanted):
            rows = rows[wanted]
            copied = self._storage.copy(rows)
            copied.headers[:, VERSION] = versions[wanted]
            self._preserved.append(copied)
            self._preserved_rows.append(rows)
            self.preserved_bytes += copied.bytes + rows.nbytes

    def _includes(self, versions: I32) -> np.typing.NDArray[np.bool_]:
        return (versions > self._since) & (versions <= self._version)

    def _release(self) -> None:
        self._cursor, self._preserved_rows, self.preserved_bytes = self._end, [], 0
        self._preserved.clear()

    def _copies(self) -> Iterator[list[RawRows]]:
        """Yield the rows in groups of about CHUNK_BYTES."""
        copies: list[RawRows] = []
        size = 0
        while (copied := self._next_copy()) is not None:
            copies.append(copied)
            size += copied.bytes
            if size >= CHUNK_BYTES:
                yield copies
                copies, size = [], 0
        if self._is_abandoned:
            raise PdtrainError(
                f"the save of table {self._storage.name} kept training waiting without progress, "
                "and was given up"
            )
        if size and not self._is_closed:
            yield copies

    def _next_copy(self) -> RawRows | None:
        storage = self._storage
        with self._lock:
            # While little is preserved, advance the cursor first: steady pushes could starve it.
            start = self._cursor
            if self._preserved and (start >= self._end or self.preserved_bytes >= CHUNK_BYTES):
                copied = self._preserved.popleft()
                self.preserved_bytes -= copied.bytes + 4 * len(copied.headers)
                return copied
        if start >= self._end:
            return None
        words = storage.layout.header_words + storage.layout.vector_words
        stop = min(self._end, start + CHUNK_BYTES // (4 * words))
        with storage.resize_lock:
            versions = storage.headers.array.view(np.int32)[start:stop, VERSION].copy()
            rows = (start + np.flatnonzero(self._includes(versions))).astype(np.int32)
            copied = storage.copy(rows)
        with self._lock:
            self._cursor = max(self._cursor, stop)
            changed, self._preserved_rows = self._preserved_rows, []
        is_intact = np.ones(stop - start, bool)
        for each in changed:
            is_intact[each[each < stop] - start] = False
        return copied.where(is_intact[rows - start])
