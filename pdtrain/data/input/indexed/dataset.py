"""A job's training or evaluation data, read one task at a time."""

import bisect
import functools
import itertools
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from pdtrain.core.arrays import I64, U8
from pdtrain.core.batch import BadRow, Batch
from pdtrain.core.data_warning import Missed
from pdtrain.core.errors import InputError, UnreadableInput
from pdtrain.core.host.memory import return_freed_memory
from pdtrain.core.host.reads import reading
from pdtrain.data.input.batches import concatenate, empty_batch, reorder
from pdtrain.data.input.fit_scaling import SCALING_ROWS, fitted_scaling, standardizes
from pdtrain.data.input.indexed.index import MARK, STRIDE, open_indexes, skipped_stamps
from pdtrain.data.input.tasks import EVAL_TASK_ROWS, Holdout, TaskPlan, mixed_runs
from pdtrain.data.input.window_rows import WindowRows
from pdtrain.data.io.byte_scan import LF, PADDING
from pdtrain.data.io.file_layout import FileLayout
from pdtrain.data.io.paths import as_list
from pdtrain.data.io.rows import LINE, split_rows
from pdtrain.data.io.stamp import FileStamp
from pdtrain.data.parse.parser import Parser, parser_for, parsing_layout
from pdtrain.data.parse.scaling import Scaling
from pdtrain.recipe.schema import Recipe

MAX_TASK_BYTES = 1 << 30
_SAMPLE_RUN = 128


class _Extent(NamedTuple):
    """Consecutive rows of a file, from one mark of its index to another."""

    file: int
    first: int  # counted over all files
    rows: int
    offset: int
    size: int
    line: int


def plan_training(recipe: Recipe, file_rows: int) -> TaskPlan:
    data = recipe.data
    held = Holdout(file_rows, data.eval_fraction).held if data.eval_fraction else 0
    return TaskPlan.of(file_rows - held, data.slice_rows * data.task_slices, recipe.lanes)


class IndexedDataset:
    """A job's training or evaluation files, from which any task can be read by its number."""

    def __init__(
        self,
        recipe: Recipe,
        part: Literal["train", "eval"],
        scaling: Scaling | None,
        on_index: Callable[[str], None] | None = None,
        launched_with: Sequence[FileStamp] = (),
    ) -> None:
        data = recipe.data
        self._recipe, self._slots = recipe, len(data.slots)
        self._shuffled = part == "train" and data.order == "shuffle"
        paths = as_list(data.train if part == "train" or data.eval_fraction else data.eval)
        skipped = skipped_stamps(paths, data, launched_with)
        read = {file: path for file, path in enumerate(paths) if path not in skipped}
        indexes = open_indexes(list(read.values()), data, on_index)
        self._indexes = dict(zip(read, indexes, strict=True))
        self.stamps = [skipped.get(path) or self._indexes[n].stamp for n, path in enumerate(paths)]
        self._first_rows = [0, *itertools.accumulate(stamp.rows for stamp in self.stamps)]
        self._buffers = threading.local()

        self._layouts = {n: parsing_layout(each.layout, data) for n, each in self._indexes.items()}
        self._parsers: dict[FileLayout, Parser] = {}
        for file, layout in self._layouts.items():
            if (stamp := self.stamps[file]).rows and layout not in self._parsers:
                self._parsers[layout] = parser_for(
                    stamp.path, recipe, layout, scaling, groups=part == "eval"
                )
        self._empty = empty_batch(data.dense_width)

        rows, task_rows = self._first_rows[-1], EVAL_TASK_ROWS
        self._file_rows_of: Callable[[I64], I64] = lambda rows: rows
        if data.eval_fraction:
            holdout = Holdout(rows, data.eval_fraction)
            rows = holdout.held
            self._file_rows_of = (
                holdout.training_file_rows if part == "train" else holdout.held_file_rows
            )
            task_rows = max(
                16, int(2 * task_rows * data.eval_fraction)
            )  # the rows between are read too
        if part == "train":
            self.plan = plan_training(recipe, self._first_rows[-1])
        else:
            self.plan = TaskPlan.of(rows, task_rows)

    def read(self, epoch: int, task: int) -> WindowRows:
        span, seed = self.plan.range_of(task), self._recipe.job.seed
        if not self._shuffled:
            return self._read([span], np.arange(len(span)))
        runs = mixed_runs(span, self.plan.rows, self._recipe.data.slice_rows, seed, epoch)
        return self._read(
            runs, np.random.default_rng([seed, epoch, task + 1]).permutation(len(span))
        )

    def release_memory(self) -> None:
        """Give back what reading has taken, until the next read."""
        self._buffers = threading.local()
        return_freed_memory()

    def fit_scaling(self) -> Scaling:
        """Find the mean and spread of each dense input in a seeded sample."""
        return fitted_scaling(self._recipe.data, lambda: self.ordered_sample)

    @functools.cached_property
    def ordered_sample(self) -> Batch:
        """Runs of rows from all over the data, in the order of the files."""
        data = self._recipe.data
        task_rows = min(SCALING_ROWS // 2, data.slice_rows * data.task_slices)
        span = range(min(self.plan.rows, SCALING_ROWS if standardizes(data) else task_rows))
        runs = mixed_runs(span, self.plan.rows, _SAMPLE_RUN, self._recipe.job.seed, 0)
        return self._read(runs, np.arange(len(span))).take(0, len(span))

    def sample(self) -> Iterator[Batch]:
        """Yield the rows that a job trains on first, for as long as they are wanted."""
        for task in range(self.plan.tasks):
            yield self.read(0, task).take(0, self.plan.size(task))

    def _read(self, runs: Sequence[range], order: I64) -> WindowRows:
        """Read ascending runs of rows. Position p of the task gets the `order[p]`th of them."""
        if not len(order):
            return WindowRows(self._empty, [], {})
        lengths = np.array([len(run) for run in runs])
        ends = lengths.cumsum()
        shifts = np.array([run.stop for run in runs]) - ends
        file_rows = self._file_rows_of(np.arange(len(order)) + shifts.repeat(lengths))
        bounds = zip(
            file_rows[ends - lengths].tolist(), (file_rows[ends - 1] + 1).tolist(), strict=True
        )

        missed = Counter[Missed]()
        by_layout: dict[FileLayout, list[_Extent]] = {}
        try:
            for file, extents in itertools.groupby(self._extents(bounds), lambda each: each.file):
                by_layout.setdefault(self._layouts[file], []).extend(extents)
            parts = [
                self._parse(layout, each, file_rows, order, missed)
                for layout, each in by_layout.items()
            ]
        except OSError as error:
            raise UnreadableInput(error.filename or "the data", error) from None

        rows = self._in_order(parts, order)
        rows.missed = missed
        return rows

    def _in_order(
        self, parts: list[tuple[Batch, I64, dict[int, BadRow]]], order: I64
    ) -> WindowRows:
        batch = concatenate([batch for batch, _, _ in parts] or [self._empty])
        if len(parts) == 1 and len(batch) == len(order):
            return WindowRows(batch, [], {})
        filled = np.concatenate([order[:0], *(positions for _, positions, _ in parts)])
        if len(parts) > 1:
            batch = reorder(batch, filled.argsort(), self._slots)
        holes = np.setdiff1d(np.arange(len(order)), filled, assume_unique=True).tolist()
        return WindowRows(batch, holes, {at: row for *_, bad in parts for at, row in bad.items()})

    def _extents(self, bounds: Iterator[tuple[int, int]]) -> Iterator[_Extent]:
        """Yield what must be read for ascending runs of rows. Extents never overlap."""
        wanted: dict[int, list[list[int]]] = {}  # by file: the first and the last mark
        for start, stop in bounds:
            while start < stop:
                file = bisect.bisect_right(self._first_rows, start) - 1
                base, end = self._first_rows[file], min(stop, self._first_rows[file + 1])
                first, last = (start - base) // STRIDE, -((base - end) // STRIDE)
                marks = wanted.setdefault(file, [])
                if marks and first <= marks[-1][1]:
                    marks[-1][1] = last
                else:
                    marks.append([first, last])
                start = end
        for file, marks in wanted.items():
            if (index := self._indexes.get(file)) is None:  # it is skipped
                continue
            index.refresh()
            with reading(index.path), index.open_marks() as marks_file:
                for first, last in marks:
                    raw = os.pread(
                        marks_file.fileno(), (last - first + 1) * MARK.size, first * MARK.size
                    )
                    offset, line = MARK.unpack_from(raw)
                    size = MARK.unpack_from(raw, len(raw) - MARK.size)[0] - offset
                    count = min(last * STRIDE, index.stamp.rows) - first * STRIDE
                    yield _Extent(
                        file, self._first_rows[file] + first * STRIDE, count, offset, size, line
                    )

    def _read_text(self, extents: list[_Extent]) -> U8:
        size = sum(extent.size + 1 for extent in extents)
        if size > MAX_TASK_BYTES:
            raise InputError(
                f"a task of {self._indexes[extents[0].file].path} has over "
                f"{MAX_TASK_BYTES >> 30} GiB of text; lower data.task_slices or data.slice_rows"
            )
        # Fresh memory costs more to fault in than the text costs to read.
        if len(getattr(self._buffers, "text", ())) < size + PADDING:
            self._buffers.text = np.empty(size + size // 8 + PADDING, np.uint8)
        text: U8 = self._buffers.text[: size + PADDING]
        text[size:] = LF
        view, at = text.data, 0
        for file, group in itertools.groupby(extents, lambda extent: extent.file):
            with self._indexes[file].open_text_bytes() as text_file:
                for extent in group:
                    end = at + extent.size
                    if os.preadv(text_file.fileno(), [view[at:end]], extent.offset) != extent.size:
                        raise self._indexes[file].changed()
                    view[end], at = LF, end + 1  # a file's last line may have no end
        return text

    def _parse(
        self,
        layout: FileLayout,
        extents: list[_Extent],
        file_rows: I64,
        order: I64,
        missed: Counter[Missed],
    ) -> tuple[Batch, I64, dict[int, BadRow]]:
        """Parse those `file_rows` that lie in the extents. Return rows, positions and bad rows."""
        first_rows, counts = np.array([(each.first, each.rows) for each in extents]).T
        places = counts.cumsum() - counts  # of each extent's first row in the text
        text = self._read_text(extents)
        spans = split_rows(text, layout, int(counts.sum()))[0]
        if len(spans) != counts.sum():
            raise self._indexes[extents[0].file].changed()

        starts, stops = file_rows.searchsorted(np.stack([first_rows, first_rows + counts]))
        wanted, positions = stops - starts, np.arange(len(order))
        if wanted.sum() == len(file_rows):
            chosen = (file_rows + (places - first_rows).repeat(wanted))[order]
        else:  # the others are skipped, or in files of another layout
            owners = starts.searchsorted(order, "right") - 1
            positions = np.flatnonzero((owners >= 0) & (order < stops[owners]))
            chosen = file_rows[order[positions]] + (places - first_rows)[owners[positions]]
        parsed = self._parsers[layout].parse(text, spans.take(chosen, axis=0))
        missed.update({each: len(rows) for each, rows in parsed.missed.items()})

        bad = {}
        for row, reason in parsed.reasons.items():
            which = int(places.searchsorted(chosen[row], "right")) - 1
            extent, first = extents[which], places[which]
            line = extent.line + spans[chosen[row], LINE] - spans[first, LINE].astype(np.int64)
            if layout.format == "parquet":
                line = extent.first - self._first_rows[extent.file] + chosen[row] - first + 1
            bad[int(positions[row])] = BadRow(self._indexes[extent.file].path, int(line), reason)
        return parsed.batch, np.delete(positions, list(parsed.reasons)) if bad else positions, bad
