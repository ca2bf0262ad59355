"""Reading a task as a series of closed windows, each shuffled by itself."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from pdtrain.core.arrays import I64
from pdtrain.core.batch import BadRow, Batch
from pdtrain.core.progress import FINISHED, Window
from pdtrain.data.formats.known_formats import is_tabular
from pdtrain.data.input.batches import empty_batch, scatter
from pdtrain.data.input.direct.chunks import ChunkSource
from pdtrain.data.input.direct.files import SplitFiles, blamed_on
from pdtrain.data.input.direct.split_reader import RowFilter, SplitReader, Stretch
from pdtrain.data.input.direct.splits import Task
from pdtrain.data.input.window_rows import WindowRows
from pdtrain.data.io.byte_source import FileChanged
from pdtrain.data.io.stamp import FileStamp
from pdtrain.data.parse.scaling import Scaling
from pdtrain.recipe.data import Data
from pdtrain.recipe.schema import Recipe
from pdtrain.storage.files import is_url

_LEAST_PART = 0.25  # of an even part of a window, for a split whose estimate may be far too low
_LEAST_HELD_OUT = 0.1  # below this share, an eval window has fewer rows and not more text
_SPARE = 1.05  # for the error of an estimate
_USUAL_VALUES, _MOST_GROWTH = 40, 4


def window_rows(data: Data) -> int:
    """Return about how many rows a window has. Narrow rows cost less, so it takes more of them."""
    is_narrow = is_tabular(data.format or "csv") and not data.lists
    growth = _USUAL_VALUES // (1 + len(data.slots) + data.dense_width) if is_narrow else 1
    return data.slice_rows * data.task_slices * min(max(growth, 1), _MOST_GROWTH)


class DirectRows(WindowRows):
    """A window's rows, and the open splits from which the next window goes on."""

    readers: list[SplitReader | None]
    places: I64  # of its good rows as they were read, among the good rows as they are taken


class WindowReader:
    """Reads any window of any task of the training data, or of the eval data."""

    def __init__(
        self,
        recipe: Recipe,
        part: Literal["train", "eval"],
        stamps: Sequence[FileStamp],
        scaling: Scaling | None,
        source: ChunkSource | None = None,
    ) -> None:
        self._data, self._part, self._stamps = recipe.data, part, stamps
        self._files = source or SplitFiles(recipe, stamps, scaling, groups=part == "eval")
        self._skipped = set(recipe.data.skip)
        self._rows = sum(stamp.rows for stamp in stamps)
        self._size = window_rows(recipe.data)
        if part == "eval" and recipe.data.eval_fraction:
            self._size = round(self._size / max(recipe.data.eval_fraction, _LEAST_HELD_OUT))

    def read(
        self,
        task: Task,
        window: Window | None,
        previous: object,
        shuffle_by: Sequence[int] | None,
    ) -> DirectRows:
        """Read a window, by default the first. `previous` lends it the splits that are open.

        `shuffle_by` seeds the task's order; without it the splits' rows stay in theirs.
        """
        window = window or Window(0, (0,) * len(task))
        readers: list[SplitReader | None] = [None] * len(task)
        if isinstance(previous, DirectRows):
            readers = previous.readers
        quotas = window.rows or self._quotas(task, window)
        stretches = [Stretch() for _ in task]
        unfinished = [at for at, start in enumerate(window.starts) if start != FINISHED]

        def read_split(at: int) -> None:
            split, start = task[at], window.starts[at]
            if (path := self._stamps[split.file].path) in self._skipped:
                # Its rows keep their places in a window that has been begun.
                rows, kept = (window.rows[at], window.kept[at]) if window.rows else (0, 0)
                stretches[at], readers[at] = Stretch(rows, kept, covered=1.0), None
                return
            with blamed_on(path):
                if (reader := readers[at]) is None or reader.offset != start:
                    row_filter = RowFilter(split, self._data.eval_fraction, self._part == "eval")
                    reader = SplitReader(self._files.chunks(split, start), row_filter, start)
                stretches[at], readers[at] = reader.read(quotas[at]), reader
                if window.rows and stretches[at].kept != window.kept[at]:
                    raise FileChanged(path, "has changed")

        if not self._data.is_kafka and any(is_url(self._stamps[n.file].path) for n in task):
            _side_by_side(read_split, unfinished)
        else:
            for at in unfinished:
                read_split(at)

        rows = self._in_order(stretches, shuffle_by and [*shuffle_by, window.number])
        counts = [each.rows for each in stretches], [each.kept for each in stretches]
        rows.window, rows.readers = (
            Window(window.number, window.starts, *map(tuple, counts)),
            readers,
        )
        for stretch in stretches:
            rows.missed += stretch.missed
        ends = tuple(reader.offset if reader else FINISHED for reader in readers)
        if any(end != FINISHED for end in ends):
            rows.following = Window(window.number + 1, ends)
        rows.covered = math.fsum(
            stretch.covered * split.rows(self._stamps) / self._rows
            for stretch, split in zip(stretches, task, strict=True)
        )
        return rows

    def _quotas(self, task: Task, window: Window) -> list[int]:
        """Return how many rows to read of each split, so that all end in the same window.

        A task's windows are of one size: a short last one would be the worst mixed.
        """
        weights = [split.rows(self._stamps) for split in task]
        total = math.fsum(weights)
        size = _SPARE * total / max(1, round(total / self._size))
        size = max(size, self._size / 2)  # or a task that is thought to be tiny might take ages
        weights = [
            0 if start == FINISHED else weight
            for weight, start in zip(weights, window.starts, strict=True)
        ]
        total, least = math.fsum(weights), _LEAST_PART / max(1, len(task))
        return [
            math.ceil(size * max(weight / total, least) / split.share) if weight else 0
            for split, weight in zip(task, weights, strict=True)
        ]

    def _in_order(self, stretches: list[Stretch], seed: Sequence[int] | None) -> DirectRows:
        total = sum(stretch.kept for stretch in stretches)
        batches: list[Batch] = [batch for stretch in stretches for batch in stretch.batches]
        positions = np.random.default_rng(seed).permutation(total) if seed else np.arange(total)
        is_hole, first = np.zeros(total, np.bool_), 0
        bad: dict[int, BadRow] = {}
        for stretch in stretches:
            is_hole[first : first + stretch.kept] = not stretch.batches
            for index, row in stretch.bad.items():
                is_hole[first + index] = True
                if row:
                    bad[int(positions[first + index])] = row
            first += stretch.kept
        if len(holes := np.sort(positions[is_hole])):
            positions = positions[~is_hole]
            positions -= holes.searchsorted(positions)
        batches = batches or [empty_batch(self._data.dense_width)]
        rows = DirectRows(scatter(batches, positions, len(self._data.slots)), holes.tolist(), bad)
        rows.places = positions
        return rows


def _side_by_side(work: Callable[[int], None], items: list[int]) -> None:
    """Daemon threads, unlike those of a pool, let a process end while a read blocks."""
    errors: dict[int, BaseException] = {}

    def attempt(item: int) -> None:
        try:
            work(item)
        except BaseException as error:
            errors[item] = error

    threads = [threading.Thread(target=attempt, args=[item], daemon=True) for item in items]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[min(errors)]
