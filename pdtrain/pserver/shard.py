"""A pserver's shard of the model: its buckets of each table, and its dense blocks."""

import itertools
import math
from collections.abc import Callable

import msgspec
import numpy as np

from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.checkpoint.writer import write_shard_files
from pdtrain.core.arrays import F32, I32, U64, F32x2
from pdtrain.core.buckets import BUCKETS, partition
from pdtrain.core.dense_layout import BLOCK, DenseLayout
from pdtrain.models.network import Network
from pdtrain.protocol.frames import Payload
from pdtrain.protocol.messages import SaveResult
from pdtrain.protocol.step_layout import StepLayout, on_heap
from pdtrain.pserver.plan import OptimizePlan, Update
from pdtrain.recipe import tables as schema
from pdtrain.recipe.schema import Recipe
from pdtrain.tables.dense_shard import DenseShard
from pdtrain.tables.model_tables import ModelTables
from pdtrain.tables.packed_rows import place_whole_rows
from pdtrain.tables.table import Push
from pdtrain.telemetry.timers import Timers
from pdtrain.telemetry.vitals import TableSize

_NO_PLACES = np.empty(0, np.int32)

# Each table's keys, and the most words that their rows can take.
_WantedKeys = tuple[list[U64], int]


class _PulledKeys(msgspec.Struct, gc=False):
    """What a push needs of the pull that it follows, by table."""

    keys: list[U64]
    places: list[I32]  # where the table found them


class _LanePush(msgspec.Struct, gc=False):
    tables: list[Push]
    dense: F32  # it goes on after the gradient
    examples: int


class _Snapshot:
    def __init__(self, shard: "GradientShard", delta: bool, with_changes: bool) -> None:
        self._rows = {table.name: table.rows for table in shard.tables}
        self._tables = {
            table.name: table.snapshot(delta, with_changes=with_changes) for table in shard.tables
        }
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
        allocate: Callable[[int, bytes], Payload] = on_heap,
    ) -> None:
        """`allocate` gives the memory for so many words of an answer to a peer."""
        self._recipe, self._timers, self.index = recipe, timers, index
        self._first_step, self._allocate = first_step, allocate
        self._eval_layout = StepLayout(recipe, layout)  # at full width, as `predict` reads
        self.blocks = self._eval_layout.blocks[index]
        buckets = partition(BUCKETS, index, recipe.cluster.pservers)
        self.tables = ModelTables(recipe, buckets)
        state = head.dense(self.blocks) if head else _initial_dense(recipe, self.blocks)
        if head:
            for table in self.tables:
                for chunk in head.rows(table.name, buckets):
                    table.load(chunk)
        self.dense = DenseShard(layout, self.blocks, recipe.train.optimizer, state)
        self._weights = self.dense.state[0]
        self._layout = self._step_layout(layout)
        by_name = {table.name: table for table in self.tables}
        self._plan = OptimizePlan(by_name, self.dense, self.blocks, threads, timers)
        self._encoded_dense: F32 | None = None  # until the next update

    def decode(
        self, payload: Payload, pulled: _PulledKeys, examples: int, pull: bool
    ) -> tuple[_LanePush | None, _WantedKeys]:
        pushed = pulled.keys if examples else None
        payload, starts, keys, room = self._layout.read_request(payload, self.index, pushed, pull)
        if not examples:
            return None, (keys, room)
        tables = list(map(Push, pulled.keys, pulled.places, itertools.repeat(payload), starts))
        return _LanePush(tables, payload, examples), (keys, room)

    def pull(self, keys: _WantedKeys, peer: bytes) -> tuple[_PulledKeys, Payload]:
        if self._encoded_dense is None:
            self._encoded_dense = self._layout.encode_dense(self._weights)
        pulled = self._answer(self._layout, self._encoded_dense, keys, peer, True)
        self._timers.lap("pull")
        return pulled

    def pull_for_evaluation(self, payload: Payload, peer: bytes) -> Payload:
        *_, keys, room = self._eval_layout.read_request(payload, self.index, None, True)
        _, answer = self._answer(self._eval_layout, self._weights, (keys, room), peer, False)
        self._timers.lap("evaluate")
        return answer

    def apply(self, pushes: list[_LanePush], step: int, updates: int) -> None:
        self._timers.lap("receive")
        self._encoded_dense = None
        tables, dense, examples = [], [], 0
        for push in pushes:
            tables.append(push.tables)
            dense.append(push.dense)
            examples += push.examples
        rate = self._recipe.train.schedule.factor(step - self._first_step)
        self._plan.run(Update(list(zip(*tables)), dense, examples, step, updates, rate))  # noqa: B905
        self._timers.lap("optimize")

    def age(self) -> None:
        for table in self.tables:
            table.age()
        self._timers.lap("optimize")

    def snapshot(self, delta: bool) -> _Snapshot:
        snapshot = _Snapshot(self, delta, with_changes=self._recipe.data.follow)
        self._timers.lap("snapshot")
        return snapshot

    def table_sizes(self) -> dict[str, TableSize]:
        return {each.name: TableSize(each.rows, each.admitted, each.bytes) for each in self.tables}

    def _step_layout(self, layout: DenseLayout) -> StepLayout:
        return StepLayout.for_gradients(self._recipe, layout)

    def _answer(
        self, layout: StepLayout, dense: F32, wanted: _WantedKeys, peer: bytes, training: bool
    ) -> tuple[_PulledKeys, Payload]:
        (keys, room), at, places = wanted, len(dense), []
        payload = self._allocate(at + room, peer)
        payload[:at] = dense
        for number, table in enumerate(self.tables):
            with_counts = layout.answers_counts[number]
            found, at = table.pull_packed(keys[number], payload, at, with_counts, training)
            places.append(found)
        return _PulledKeys(keys, places), layout.finish_answer(payload[:at], len(dense))


class GeoShard(GradientShard):
    """The shard of `geo`: lanes pull weights with their optimizer state, and push their changes."""

    def pull(self, keys: _WantedKeys, peer: bytes) -> tuple[_PulledKeys, Payload]:
        (by_table, room), at = keys, self.dense.state.size
        payload = self._allocate(at + room, peer)
        payload[:at] = self.dense.state.reshape(-1)
        for table, wanted in zip(self.tables, by_table, strict=True):
            rows, at = place_whole_rows(payload, at, len(wanted), table.state_width)
            table.pull_state(wanted, rows)
        self._timers.lap("pull")
        return _PulledKeys(by_table, [_NO_PLACES] * len(by_table)), payload[:at]

    def apply(self, pushes: list[_LanePush], step: int, updates: int) -> None:
        self._timers.lap("receive")
        lanes, state = self._recipe.lanes, self.dense.state
        for push in pushes:
            for table, each in zip(self.tables, push.tables, strict=True):
                share = _share_of_change(table.spec, lanes)
                table.merge_state(each.keys, *each.unpacked(), share, step)
            self.dense.merge_state(push.dense[: state.size].reshape(state.shape), 1 / lanes)
        self._timers.lap("optimize")

    def _step_layout(self, layout: DenseLayout) -> StepLayout:
        return StepLayout(self._recipe, layout, None, [table.state_width for table in self.tables])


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
