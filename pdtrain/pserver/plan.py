"""The optimize plan: the operations of one update, prepared once and then only run."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager

import msgspec

from pdtrain.core.arrays import F32
from pdtrain.core.buckets import partition
from pdtrain.tables.dense_shard import DenseShard
from pdtrain.tables.table import Push, SparseTable
from pdtrain.telemetry.timers import Timers

# A smaller dense slice is done sooner than a thread is woken.
_MIN_SLICE_BLOCKS = 32


class Update(msgspec.Struct, gc=False):
    """The pushes of one update, in the order in which they are added."""

    tables: Sequence[Sequence[Push]]
    dense: Sequence[F32]
    examples: int
    step: int
    updates: int
    rate: float


class OptimizePlan:
    """The operations of an update, one for each table and dense slice.

    They share no memory, so threads change no bit.
    """

    def __init__(
        self,
        tables: dict[str, SparseTable],
        dense: DenseShard,
        blocks: range,
        threads: int,
        timers: Timers,
    ) -> None:
        self._operations: list[tuple[AbstractContextManager[None], Callable[[Update], None]]] = [
            (timers.timed(f"optimize/table:{name}"), functools.partial(_push, table, number))
            for number, (name, table) in enumerate(tables.items())
        ]
        slices = max(1, min(threads, len(blocks) // _MIN_SLICE_BLOCKS)) if blocks else 0
        for number in range(slices):
            part = partition(len(blocks), number, slices)
            run = functools.partial(_apply, dense, blocks[part.start : part.stop])
            self._operations.append((timers.timed(f"optimize/dense:{number}"), run))
        helpers = min(threads, len(self._operations)) - 1
        self._pool = ThreadPoolExecutor(helpers, "optimize") if helpers > 0 else None

    def run(self, update: Update) -> None:
        if self._pool is None:
            for timer, operation in self._operations:
                with timer:
                    operation(update)
            return
        others = [self._pool.submit(_run, *each, update) for each in self._operations[1:]]
        _run(*self._operations[0], update)
        for other in others:
            other.result()


def _run(
    timer: AbstractContextManager[None], operation: Callable[[Update], None], update: Update
) -> None:
    with timer:
        operation(update)


def _push(table: SparseTable, number: int, update: Update) -> None:
    table.push(update.tables[number], update.step, update.rate)


def _apply(dense: DenseShard, part: range, update: Update) -> None:
    dense.apply(update.dense, update.examples, update.updates, update.rate, part)
