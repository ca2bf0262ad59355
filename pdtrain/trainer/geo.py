"""`geo`: a lane trains a round of batches on its own copy of their rows, and pushes the change."""

from collections.abc import Callable

import numpy as np

from pdtrain.core.batch import Batch
from pdtrain.core.dense_layout import BLOCK
from pdtrain.core.progress import Progress
from pdtrain.models.network import Gradients, PulledParameters
from pdtrain.protocol.frames import Payload
from pdtrain.protocol.step_layout import PushArrays, StepLayout, on_heap
from pdtrain.recipe.schema import Recipe
from pdtrain.tables.dense_shard import DenseShard
from pdtrain.tables.model_tables import ModelTables
from pdtrain.tables.table import Push
from pdtrain.telemetry.timers import Timers
from pdtrain.trainer.compute import GradientModel
from pdtrain.trainer.events import ByPserver, ComputedPush, PreparedBatch
from pdtrain.trainer.joined_answers import JoinedAnswers


class GeoModel(GradientModel):
    """The trainer's model in `geo`, where a prepared batch is a whole round.

    A round's result depends on nothing but its pull.
    """

    def __init__(
        self,
        recipe: Recipe,
        timers: Timers,
        first_step: int,
        allocate: Callable[[int, int], Payload] = on_heap,
    ) -> None:
        super().__init__(recipe, timers, allocate)
        self._first_step = first_step
        self._local = ModelTables(recipe)
        widths = [table.state_width for table in self._local]
        self._layout = StepLayout(recipe, self._network.layout, None, widths)
        self._answers = JoinedAnswers(self._layout)

    def compute(
        self, lane: int, at: Progress, batch: PreparedBatch, pulled: ByPserver
    ) -> ComputedPush:
        (whole, lookup), train, layout = batch.content, self._recipe.train, self._network.layout
        joined = self._answers.join(self._layout, lookup.tables, [pulled])
        before, arrays = joined.rows, 1 + train.optimizer.state_arrays
        dense_before = [each.reshape(arrays, -1) for each in self._answers.by_pserver(joined.dense)]
        for table, wanted, rows in zip(self._local, lookup.tables, before, strict=True):
            table.put_state(wanted.keys, rows)
        dense = DenseShard(layout, range(layout.blocks), train.optimizer, np.hstack(dense_before))
        loss, weight, scored = 0.0, 0.0, b""
        for number, start in enumerate(range(0, len(whole), train.batch_size)):
            examples = whole.rows(start, start + train.batch_size)
            gradients = self._local_step(examples, dense, lane, at.batches + number)
            loss, weight = loss + gradients.loss, weight + gradients.weight
            if self._is_stream:
                scored += self._scored(examples)
        changes = []
        for table, wanted, old in zip(self._local, lookup.tables, before, strict=True):
            changes.append(np.empty_like(old))
            table.pull_state(wanted.keys, changes[-1])
            changes[-1] -= old
        dense_changes = [
            (dense.state[:, blocks.start * BLOCK : blocks.stop * BLOCK] - old).reshape(-1)
            for blocks, old in zip(self._layout.blocks, dense_before, strict=True)
        ]
        push = PushArrays(lookup.tables, self._answers.tables, changes, dense_changes)
        return ComputedPush(push, loss, weight, scored)

    def _local_step(self, batch: Batch, dense: DenseShard, lane: int, step: int) -> Gradients:
        lookup = self._network.lookup(batch, 1)
        keys = [table.keys for table in lookup.tables]
        rows, counts, places = self._local.pull(keys, training=True)
        gradients = self._gradients(
            batch, lookup, PulledParameters(rows, counts, dense.state[0]), lane, step
        )
        rate = self._recipe.train.schedule.factor(step - self._first_step)
        for table, wanted, found, gradient in zip(
            self._local, lookup.tables, places, gradients.rows, strict=True
        ):
            table.push([Push.of_rows(wanted.keys, found, wanted.counts, gradient)], step, rate)
        dense.apply([gradients.dense], len(batch), step, rate)
        self._timers.lap("send/optimize")  # in place of a push
        return gradients
