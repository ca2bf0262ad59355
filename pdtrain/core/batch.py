"""A batch of examples, as the readers make it and the models take it."""

from dataclasses import dataclass, field

import numpy as np

from pdtrain.core.arrays import F32, I32, I64, U64, F32x2

NO_MORE_LABELS = np.empty((0, 0), np.float32)


@dataclass(frozen=True, slots=True)
class BadRow:
    """A row of a data file that could not be read."""

    path: str
    line: int  # counted from 1; for Parquet, the row; 0 where only `offset` is known
    reason: str  # names the column and the offending text
    offset: int = field(default=0, compare=False)  # of its first byte

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}" if self.line else f"{self.path}, byte {self.offset}"

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}"


@dataclass(slots=True)
class Batch:
    """The parsed rows that a model takes in one call.

    It has `len(batch)` good rows. An optional array is empty where the recipe has no use for it.
    """

    labels: F32  # 0 or 1, a number, or a class's index; zeros where the input has no labels
    weights: F32  # optional, one per row
    dense: F32x2  # rows × `data.dense_width`, already scaled
    keys: U64  # by row, then by slot in the order of `data.slots`
    # Optional, rows × slots + 1: the keys of row r and slot s start at offsets[r * slots + s].
    # Empty means exactly one key for each row and slot.
    offsets: I32
    values: F32  # optional, one per key; empty means that all are 1
    groups: U64  # optional, one per row: the key of its `data.group` column
    bad: list[BadRow] = field(default_factory=list)  # the rows that were left out
    # Optional, rows × the labels after the first.
    more_labels: F32x2 = field(default_factory=lambda: NO_MORE_LABELS)

    def __len__(self) -> int:
        return len(self.labels)

    def label(self, number: int) -> F32:
        """Return one of several labels, by its place in `data.label`."""
        return np.ascontiguousarray(self.more_labels[:, number - 1]) if number else self.labels

    def key_ranges(self, slot: int, slots: int) -> tuple[I64, I64]:
        """Return where each row's keys of one of so many slots start, and where they stop."""
        cells = np.arange(len(self)) * slots + slot
        if not len(self.offsets):
            return cells, cells + 1
        return self.offsets[cells].astype(np.int64), self.offsets[cells + 1].astype(np.int64)

    def last_keys(self, slot: int, slots: int) -> tuple[I64, I64]:
        """Return the rows that have a key in a slot, and where the last of each is."""
        starts, stops = self.key_ranges(slot, slots)
        rows = np.flatnonzero(stops > starts)
        return rows, stops[rows] - 1

    def rows(self, start: int, stop: int) -> "Batch":
        """Return some of the good rows."""
        stop = min(stop, count := len(self.labels))
        if len(self.offsets):
            slots = (len(self.offsets) - 1) // count
            offsets = self.offsets[start * slots : stop * slots + 1]
            keys, offsets = slice(offsets[0], offsets[-1]), offsets - offsets[0]
        else:
            slots = len(self.keys) // count
            keys, offsets = slice(start * slots, stop * slots), self.offsets
        rows = slice(start, stop)
        return Batch(
            self.labels[rows],
            self.weights[rows],
            self.dense[rows],
            self.keys[keys],
            offsets,
            self.values[keys],
            self.groups[rows],
            more_labels=self.more_labels[rows],
        )
