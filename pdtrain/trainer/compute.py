"""What a trainer computes: a batch's keys, and its gradients or predictions from pulled rows."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from pdtrain.core.arrays import F32, F32x2
from pdtrain.core.batch import Batch
from pdtrain.core.dense_layout import BLOCK
from pdtrain.core.errors import Diverged
from pdtrain.core.progress import Progress
from pdtrain.data.input.batches import concatenate
from pdtrain.models.lookup import Lookup
from pdtrain.models.network import Gradients, Network, PulledParameters
from pdtrain.models.objectives.tally import Tally
from pdtrain.protocol.step_layout import ShardArrays, StepLayout
from pdtrain.protocol.step_size import StepSize
from pdtrain.recipe.schema import Recipe
from pdtrain.telemetry.timers import Timers
from pdtrain.trainer.events import ByPserver, ComputedPush, PreparedBatch


class GradientModel:
    """The trainer's model in every mode but `geo`: it turns pulled weights into gradients."""

    def __init__(self, recipe: Recipe, timers: Timers, threads: int = 1) -> None:
        self._recipe, self._timers = recipe, timers
        # Called before the arrays of the last push, which may be unanswered, are written again.
        self.before_reuse: Callable[[], None] = lambda: None
        self._network = Network(recipe, timers, threads)
        self._pservers = range(recipe.cluster.pservers)
        self._layout = StepLayout.for_gradients(recipe, self._network.layout)
        self._eval_layout = StepLayout.for_evaluation(recipe, self._network.layout)
        self._size = StepSize.for_training(recipe, self._network.layout)
        self._eval_size = StepSize.for_evaluation(recipe, self._network.layout)
        # A batch with no more keys than this fits, even if all differ and are in every table.
        self._safe_keys = self._size.room // max(1, sum(self._size.key_bytes))
        self._dense = np.empty((self._network.layout.blocks, BLOCK), np.float32)

    def prepare(self, parts: list[Any], *, training: bool) -> PreparedBatch:
        batch = parts[0] if len(parts) == 1 else concatenate(parts)
        lookup = self._network.lookup(batch, len(self._pservers))
        keys = [
            [table.keys[table.splits[n] : table.splits[n + 1]] for table in lookup.tables]
            for n in self._pservers
        ]
        pulls = 1
        if not training:
            pulls = self._eval_size.requests_for(list(map(len, each)) for each in keys)
        elif len(batch.keys) > self._safe_keys:  # no pserver may be asked for what it cannot send
            self._size.check_batch(list(map(len, each)) for each in keys)
        self._timers.lap("read" if training else "wait/evaluate")
        return PreparedBatch(len(batch), batch.bad, keys, (batch, lookup), pulls)

    def compute(
        self, lane: int, at: Progress, batch: PreparedBatch, pulled: ByPserver
    ) -> ComputedPush:
        examples, lookup = batch.content
        answers = decode_answers(self._layout, batch, pulled)
        weights = self._join_weights(self._layout, lookup, answers)
        gradients = self._gradients(examples, lookup, weights, lane, at.batches)
        dense = gradients.dense.reshape(-1, BLOCK)
        dense_parts = [dense[blocks.start : blocks.stop] for blocks in self._layout.blocks]
        arrays = self._encode_push(lookup, answers, gradients.rows, dense_parts)
        return ComputedPush(arrays, gradients.loss, gradients.weight)

    def score(self, batch: PreparedBatch, pulled: ByPserver, tally: Tally) -> None:
        examples, lookup = batch.content
        answers = decode_answers(self._eval_layout, batch, pulled)
        weights = self._join_weights(self._eval_layout, lookup, answers)
        predictions = self._network.predict(examples, lookup, weights)
        if not np.isfinite(predictions).all():
            raise Diverged("a prediction on the eval data is not finite")
        tally.add(predictions, dataclasses.replace(examples, weights=self._eval_weights(examples)))
        self._timers.lap("wait/evaluate")

    def _eval_weights(self, batch: Batch) -> F32:
        """Held-out rows are downsampled like the training rows, and predictions are not."""
        data = self._recipe.data
        if not data.eval_fraction or data.negative_rate == 1:
            return batch.weights
        weights = np.where(batch.labels == 0, 1 / data.negative_rate, 1).astype(np.float32)
        return weights * batch.weights if len(batch.weights) else weights

    def _gradients(
        self, batch: Batch, lookup: Lookup, pulled: PulledParameters, lane: int, step: int
    ) -> Gradients:
        self.before_reuse()
        gradients = self._network.train(batch, lookup, pulled, (lane, step))
        if not gradients.finite:
            raise Diverged(f"the loss or a gradient of step {step + 1} is not finite")
        return gradients

    def _join_weights(
        self, layout: StepLayout, lookup: Lookup, answers: list[ShardArrays]
    ) -> PulledParameters:
        rows, counts = self._join_rows(layout, lookup, answers)
        if len(answers) == 1:
            return PulledParameters(rows, counts, answers[0].dense.reshape(-1))
        np.concatenate([answer.dense for answer in answers], out=self._dense)
        return PulledParameters(rows, counts, self._dense.reshape(-1))

    @staticmethod
    def _join_rows(
        layout: StepLayout, lookup: Lookup, answers: list[ShardArrays]
    ) -> tuple[list[F32x2], list[F32x2]]:
        """Return each table's whole rows and its counts, from all pservers."""
        rows, counts = [], []
        for table, wanted in enumerate(lookup.tables):
            rows.append(np.empty((len(wanted.keys), layout.widths[table]), np.float32))
            for n, answer in enumerate(answers):
                answer.rows[table].join(rows[-1][wanted.splits[n] : wanted.splits[n + 1]])
            counts.append(answers[0].counts[table])
            if layout.answers_counts[table]:
                counts[-1] = np.concatenate([answer.counts[table] for answer in answers])
        return rows, counts

    def _encode_push(
        self, lookup: Lookup, answers: list[ShardArrays], rows: list[F32x2], dense: list[F32x2]
    ) -> ByPserver:
        """Cut each table's rows up as its answers were. `dense` is already cut."""
        pushes = []
        for n, answer in enumerate(answers):
            own_rows, counts = [], []
            for table, wanted in enumerate(lookup.tables):
                part = slice(wanted.splits[n], wanted.splits[n + 1])
                own_rows.append(answer.rows[table].cut_alike(rows[table][part]))
                counts.append(wanted.counts[part])
            pushes.append(self._layout.encode_push(ShardArrays(own_rows, counts, dense[n])))
        return pushes


def decode_answers(
    layout: StepLayout, batch: PreparedBatch, pulled: ByPserver
) -> list[ShardArrays]:
    return [layout.decode_answer(arrays, n, batch.keys[n]) for n, arrays in enumerate(pulled)]
