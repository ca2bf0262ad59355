"""A pserver's shard of the model: its buckets of each table, and its dense blocks."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.checkpoint.writer import write_shard_files
from pdtrain.core.arrays import I8, I32, U64, F32x2
from pdtrain.core.buckets import BUCKETS, partition
from pdtrain.core.dense_layout import BLOCK, DenseLayout
from pdtrain.models.network import Network
from pdtrain.protocol.frames import Array
from pdtrain.protocol.messages import SaveResult
from pdtrain.protocol.step_layout import StepLayout
from pdtrain.pserver.plan import OptimizePlan, Update
from pdtrain.recipe import tables as schema
from pdtrain.recipe.schema import Recipe
from pdtrain.tables.dense_shard import DenseShard
from pdtrain.tables.model_tables import ModelTables
from pdtrain.tables.split_rows import NO_FLAGS, SplitRows
from pdtrain.tables.table import Push
from pdtrain.telemetry.timers import Timers
from pdtrain.telemetry.vitals import TableSize

_NO_PLACES = np.empty(0, np.int32)


class _PulledKeys(NamedTuple):
    """What a push needs of the pull that it follows, by table."""

    keys: list[U64]
    places: list[I32]  # where the table found them
    has_vector: list[I8]  # which vectors the answer had


class _LanePush(NamedTuple):
    tables: list[Push]
    dense: F32x2
    examples: int


class _Snapshot:
    def __init__(self, shard: "GradientShard", delta: bool) -> None:
        self._rows = {table.name: table.rows for table in shard.tables}
        self._tables = {table.name: table.snapshot(delta) for table in shard.tables}
        self._dense, self._blocks, self._index = shard.dense.state.copy(), shard.blocks, shard.index

    @property
    def is_full(self) -> bool:
        return any(snapshot.is_full for snapshot in self._tables.values())

    def abandon(self) -> None:
        for snapshot in self._tables.values():
            snapshot.abandon()

    def write(self, number: int, location: str) -> SaveResult:
        tables = {name: snapshot.chunks() for name, snapshot in self._tables.items()}
        try:
            files = write_shard_files(location, str(self._index), tables, self._dense, self._blocks)
        except BaseException:
            self.close(committed=False)  # pushes may be waiting for this writer
            raise
        return SaveResult(number, tuple(files), self._rows)

    def close(self, committed: bool) -> None:
        for snapshot in self._tables.values():
            snapshot.close(committed)


class GradientShard:
    """The shard of every mode but `geo`: lanes pull weights, and push gradients."""

    def __init__(
        self,
        recipe: Recipe,
        layout: DenseLayout,
        first_step: int,
        index: int,
        head: Checkpoint | None,
        threads: int,
        timers: Timers,
    ) -> None:
        self._recipe, self._timers, self.index = recipe, timers, index
        self._first_step = first_step
        self._eval_layout = StepLayout.for_evaluation(recipe, layout)
        self.blocks = self._eval_layout.blocks[index]
        buckets = partition(BUCKETS, index, recipe.cluster.pservers)
        self.tables = ModelTables(recipe, buckets)
        state = head.dense(self.blocks) if head else _initial_dense(recipe, self.blocks)
        if head:
            for table in self.tables:
                for chunk in head.rows(table.name, buckets):
                    table.load(chunk)
        self.dense = DenseShard(layout, self.blocks, recipe.train.optimizer, state)
        self._layout = self._step_layout(layout)
        by_name = {table.name: table for table in self.tables}
        self._plan = OptimizePlan(by_name, self.dense, self.blocks, threads, timers)
        self._encoded_dense: list[Array] | None = None  # until the next update

    def decode(
        self, arrays: list[Array], pulled: _PulledKeys, examples: int, pull: bool
    ) -> tuple[_LanePush | None, list[U64] | None]:
        rest, push = iter(arrays), None
        if examples:
            decoded = self._layout.decode_push(rest, self.index, pulled.keys, pulled.has_vector)
            tables = [
                Push(pulled.keys[table], pulled.places[table], decoded.counts[table], *gradients)
                for table, gradients in enumerate(decoded.rows)
            ]
            push = _LanePush(tables, decoded.dense, examples)
        return push, self._layout.decode_keys(rest) if pull else None

    def pull(self, keys: list[U64]) -> tuple[_PulledKeys, Sequence[Array]]:
        rows, counts, places = self.tables.pull_split(keys, training=True)
        if self._encoded_dense is None:  # a copy, since an answer is repeated after later updates
            self._encoded_dense = self._layout.encode_dense(self._dense_weights().copy())
        answer = self._layout.encode_answer(rows, counts, self._encoded_dense)
        self._timers.lap("pull")
        return _PulledKeys(keys, places, [each.has_vector for each in rows]), answer

    def pull_for_evaluation(self, arrays: list[Array]) -> Sequence[Array]:
        layout = self._eval_layout
        rows, counts, _ = self.tables.pull_split(layout.decode_keys(iter(arrays)), training=False)
        answer = layout.encode_answer(rows, counts, layout.encode_dense(self._dense_weights()))
        self._timers.lap("evaluate")
        return answer

    def apply(self, pushes: list[_LanePush], step: int, updates: int) -> None:
        self._timers.lap("receive")
        self._encoded_dense = None
        self._plan.run(
            Update(
                tables=list(zip(*[push.tables for push in pushes], strict=True)),
                dense=[push.dense.reshape(-1) for push in pushes],
                examples=sum(push.examples for push in pushes),
                step=step,
                updates=updates,
                rate=self._recipe.train.schedule.factor(step - self._first_step),
            )
        )
        self._timers.lap("optimize")

    def age(self) -> None:
        for table in self.tables:
            table.age()
        self._timers.lap("optimize")

    def snapshot(self, delta: bool) -> _Snapshot:
        snapshot = _Snapshot(self, delta)
        self._timers.lap("snapshot")
        return snapshot

    def table_sizes(self) -> dict[str, TableSize]:
        return {each.name: TableSize(each.rows, each.admitted, each.bytes) for each in self.tables}

    def _step_layout(self, layout: DenseLayout) -> StepLayout:
        return StepLayout.for_gradients(self._recipe, layout)

    def _dense_weights(self) -> F32x2:
        weights: F32x2 = self.dense.state[0].reshape(-1, BLOCK)
        return weights


class GeoShard(GradientShard):
    """The shard of `geo`: lanes pull weights with their optimizer state, and push their changes."""

    def pull(self, keys: list[U64]) -> tuple[_PulledKeys, Sequence[Array]]:
        rows = []
        for table, wanted in zip(self.tables, keys, strict=True):
            rows.append(SplitRows(np.empty((len(wanted), table.state_width), np.float32)))
            table.pull_state(wanted, rows[-1].leading)
        dense = self._layout.encode_dense(self.dense.state.copy())
        self._timers.lap("pull")
        pulled = _PulledKeys(keys, [_NO_PLACES] * len(keys), [NO_FLAGS] * len(keys))
        return pulled, self._layout.encode_answer(rows, (), dense)

    def apply(self, pushes: list[_LanePush], step: int, updates: int) -> None:
        self._timers.lap("receive")
        lanes = self._recipe.lanes
        for push in pushes:
            for table, each in zip(self.tables, push.tables, strict=True):
                share = _share_of_change(table.spec, lanes)
                table.merge_state(each.keys, each.counts, each.gradients, share, step)
            self.dense.merge_state(push.dense, 1 / lanes)
        self._timers.lap("optimize")

    def _step_layout(self, layout: DenseLayout) -> StepLayout:
        widths = [table.state_width for table in self.tables]
        return StepLayout.for_geo(self._recipe, layout, widths, len(self.dense.state))


def _initial_dense(recipe: Recipe, blocks: range) -> F32x2:
    state = np.zeros((1 + recipe.train.optimizer.state_arrays, len(blocks) * BLOCK), np.float32)
    initial = Network(recipe, Timers(enabled=False)).initial_dense()
    state[0] = initial[blocks.start * BLOCK : blocks.stop * BLOCK]
    return state


def _share_of_change(spec: schema.Table, lanes: int) -> float:
    """Only some lanes move a given row in a round, so a change may count for more than 1 / lanes.

    That would make a moving average overshoot; Adagrad keeps only sums.
    """
    is_adagrad = all(spec.rule(part).name == "adagrad" for part in ("embed_w", "embedx"))
    return 1 / (math.sqrt(lanes) if is_adagrad else lanes)
