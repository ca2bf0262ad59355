"""Where a job stands in its data. Pservers hold it, messages carry it, checkpoints store it."""

from collections.abc import Sequence
from typing import Any

import msgspec

FINISHED = -1  # in `Window.starts`


class Window(msgspec.Struct, frozen=True, gc=False):
    """The rows that the `direct` reader shuffles together: a stretch of each split of a task.

    The counts are empty until it has been read. With them it can be read again, and every row
    finds its position even if another's file is skipped by then.
    """

    number: int  # within its task
    starts: tuple[int, ...]  # by split: a byte of plain text, a row of another file, or FINISHED
    rows: tuple[int, ...] = ()  # by split: how many were read
    kept: tuple[int, ...] = ()  # of those, how many are neither held out nor another share's


class Cursor(msgspec.Struct, frozen=True, gc=False):
    """The next row that a lane reads."""

    epoch: int = 0  # in a stream, the entry of its log
    task: int | None = None  # None before the lane's first task of the epoch
    row: int = 0  # a position in the window; with the `indexed` reader a task is one window
    done: bool = False  # the lane has no more rows in this epoch
    window: Window | None = None


class Progress(msgspec.Struct, frozen=True, gc=False):
    """One lane's place in the data, and the totals of its pushes so far."""

    cursor: Cursor = Cursor()
    pushes: int = 0  # how many were applied; a push is applied only if it is the next one
    batches: int = 0  # in `sync` a lane without rows counts an empty batch
    epoch_start: int = 0  # `batches` when the epoch began
    examples: int = 0
    bad_rows: int = 0  # of a batch job, counted in the first epoch only
    last_bad_row: str = ""
    loss: float = 0.0  # summed over the examples, by weight
    weight: float = 0.0
    covered: float = 0.0  # the bytes that a `direct` reader has passed, in epochs
    days: int = 0  # the ageings of a stream that it has passed


class TaskQueue(msgspec.Struct, frozen=True):
    """Which tasks of the current epoch have been given to which lanes, outside `sync`."""

    issued: int = 0  # every task below this number belongs to a lane
    granted: dict[int, tuple[int, ...]] = {}  # by lane, ascending: those it may not have begun


class Epoch(msgspec.Struct, frozen=True):
    """An epoch that has been trained and evaluated."""

    step: int
    loss: float | None  # the mean training loss since the job began
    metrics: dict[str, int | float | None]  # empty without eval data
    awaits_best: bool = False  # it is the best so far, and its checkpoint is still to be saved
    eval_digest: str = ""  # of the data that it was evaluated on
    weight: float = 0.0  # of the examples in `loss`; 0.1.0 stored none


class StoredTally(msgspec.Struct, frozen=True):
    """A stream's evaluation at a cut."""

    metrics: dict[str, Any]
    tally: bytes


class Position(msgspec.Struct, frozen=True):
    """A job's place in its data: all that it needs beside the model to resume from a checkpoint."""

    lanes: tuple[Progress, ...]
    history: tuple[Epoch, ...] = ()  # its length is the epoch that is trained next
    queue: TaskQueue = TaskQueue()
    train_seconds: float = 0.0
    progressive: StoredTally | None = None


def step_of(lanes: Sequence[Progress]) -> int:
    """A step is one batch for each lane, in every mode."""
    return -(-sum(lane.batches for lane in lanes) // len(lanes))


def examples_of(lanes: Sequence[Progress]) -> int:
    return sum(lane.examples for lane in lanes)


def entries_learnt(lanes: Sequence[Progress]) -> int:
    """Count the entries of a stream that every lane has finished."""
    return min(lane.cursor.epoch + lane.cursor.done for lane in lanes)


def entries_begun(lanes: Sequence[Progress]) -> int:
    return max(lane.cursor.epoch + (lane.pushes > 0) for lane in lanes)


def days_of(lanes: Sequence[Progress]) -> int:
    """A stream's tables age once the last lane has passed the entry that says so."""
    return min(lane.days for lane in lanes)


def loss_of(lanes: Sequence[Progress]) -> float | None:
    weight = sum(lane.weight for lane in lanes)
    return sum(lane.loss for lane in lanes) / weight if weight else None


def loss_of_last_epoch(history: Sequence[Epoch]) -> float | None:
    """Return its own mean training loss. Where weights are not known, all epochs weigh the same."""
    last, before = history[-1], history[-2] if len(history) > 1 else None
    if last.loss is None or before is None or before.loss is None:
        return last.loss
    now, then = (last.weight, before.weight) if before.weight else (len(history), len(history) - 1)
    return (last.loss * now - before.loss * then) / (now - then) if now > then else None


def ended_epoch(lanes: Sequence[Progress]) -> int | None:
    """Return the epoch at whose end all lanes stand, if they do."""
    epoch = lanes[0].cursor.epoch
    return epoch if all(lane.cursor.done and lane.cursor.epoch == epoch for lane in lanes) else None
