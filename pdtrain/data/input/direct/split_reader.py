"""Taking a window's rows from one split."""

import bisect
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from pdtrain.core.arrays import I64, U64
from pdtrain.core.batch import BadRow, Batch
from pdtrain.core.data_warning import Missed
from pdtrain.core.errors import recipe_error
from pdtrain.core.progress import FINISHED
from pdtrain.data.input.direct.chunks import SplitChunk
from pdtrain.data.input.direct.splits import SHARES, Split
from pdtrain.data.parse.missed import count_missed

_MAX_CELLS = 1 << 26  # of one split in one window


@dataclass(frozen=True)
class RowFilter:
    """Which rows of a split a task has: those of its share that are held out, or are not."""

    split: Split
    eval_fraction: float
    held_out: bool

    def indices(self, offsets: I64) -> I64:
        split = self.split
        if not self.eval_fraction and split.share == 1:
            return np.arange(len(offsets))
        hashes = _hashes(split.file, offsets)
        share = hashes % np.uint64(SHARES)
        kept = (split.share_start <= share) & (share < split.share_stop)
        if self.eval_fraction:
            kept &= (hashes < np.uint64(int(self.eval_fraction * 2**64))) == self.held_out
        return np.flatnonzero(kept)


def _hashes(file: int, offsets: I64) -> U64:
    """No seed enters, so jobs with different seeds are evaluated on the same rows."""
    mixed = offsets.astype(np.uint64) + np.uint64((file + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    hashes: U64 = mixed ^ (mixed >> np.uint64(31))
    return hashes


@dataclass
class Stretch:
    """What one split adds to a window."""

    rows: int = 0  # that were read
    kept: int = 0  # by the filter: the good rows, and the bad ones
    batches: list[Batch] = field(default_factory=list)  # the good rows, in order
    bad: dict[int, BadRow | None] = field(default_factory=dict)  # by index among those kept
    missed: Counter[Missed] = field(default_factory=Counter)
    covered: float = 0.0  # the share of the split


class _ParsedChunk:
    """A chunk is parsed whole, which costs less than window by window."""

    def __init__(self, chunk: SplitChunk, row_filter: RowFilter) -> None:
        self.offsets, self.covered, self._bad_row = chunk.offsets, chunk.covered, chunk.bad_row
        self._kept = row_filter.indices(chunk.offsets)
        self._parsed = chunk.parse(self._kept) if len(self._kept) else None
        self._bad = list(self._parsed.reasons) if self._parsed else []

    def add_to(self, stretch: Stretch, start: int, stop: int) -> None:
        """Add the chunk's rows from `start` to `stop`."""
        first, last = self._kept.searchsorted([start, stop]).tolist()
        before, within = bisect.bisect_left(self._bad, first), bisect.bisect_left(self._bad, last)
        if parsed := self._parsed:
            if first - before < last - within:
                stretch.batches.append(parsed.batch.rows(first - before, last - within))
            if parsed.missed:
                stretch.missed += count_missed(parsed.missed, first, last)
            for row in self._bad[before:within]:
                bad_row = self._bad_row(int(self._kept[row]), parsed.reasons[row])
                stretch.bad[stretch.kept + row - first] = bad_row
        stretch.rows, stretch.kept = stretch.rows + stop - start, stretch.kept + last - first


class SplitReader:
    """An open split. Its file stays open until it is at its end, or is let go of."""

    def __init__(self, chunks: Iterator[SplitChunk], row_filter: RowFilter, offset: int) -> None:
        self.offset = offset  # of the next row; 0 before the first, and FINISHED after the last
        self._chunks = (_ParsedChunk(chunk, row_filter) for chunk in chunks)
        self._chunk = next(self._chunks, None)
        self._index = 0  # in that chunk
        self._covered = self._chunk.covered(offset) if self._chunk and offset else 0.0

    def read(self, rows: int) -> Stretch:
        stretch = Stretch()
        while (chunk := self._chunk) and stretch.rows < rows:
            stop = min(len(chunk.offsets), self._index + rows - stretch.rows)
            chunk.add_to(stretch, self._index, stop)
            if sum(batch.keys.size + batch.dense.size for batch in stretch.batches) > _MAX_CELLS:
                raise recipe_error("data.task_slices", "lower it, for rows as wide as these")
            self._index = stop
            if stop == len(chunk.offsets):
                self._chunk, self._index = next(self._chunks, None), 0
        self.offset = int(chunk.offsets[self._index]) if chunk else FINISHED
        before, self._covered = self._covered, chunk.covered(self.offset) if chunk else 1.0
        stretch.covered = self._covered - before
        return stretch
