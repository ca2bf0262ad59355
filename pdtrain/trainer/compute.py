"""What a trainer computes: a batch's keys, and its gradients or predictions from pulled rows."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pdtrain.core.arrays import F32, F32x2
from pdtrain.core.batch import Batch
from pdtrain.core.errors import Diverged
from pdtrain.core.progress import Progress
from pdtrain.data.input.batches import concatenate
from pdtrain.models.lookup import Lookup
from pdtrain.models.network import Gradients, Network, PulledParameters
from pdtrain.models.objectives.progressive import scored_rows
from pdtrain.models.objectives.tally import Tally
from pdtrain.protocol.frames import Payload
from pdtrain.protocol.step_layout import PushArrays, StepLayout, in_parts, on_heap
from pdtrain.protocol.step_size import StepSize
from pdtrain.recipe.schema import Recipe
from pdtrain.telemetry.timers import Timers
from pdtrain.trainer.events import ByPserver, ComputedPush, PreparedBatch
from pdtrain.trainer.joined_answers import JoinedAnswers

if TYPE_CHECKING:
    from pdtrain.models.corpus import Corpus


class GradientModel:
    """The trainer's model in every mode but `geo`: it turns pulled weights into gradients."""

    def __init__(
        self,
        recipe: Recipe,
        timers: Timers,
        allocate: Callable[[int, int], Payload] = on_heap,
    ) -> None:
        """`allocate` gives the memory for so many words of a request to a pserver."""
        self._recipe, self._timers, self._allocate = recipe, timers, allocate
        self._network = Network(recipe, timers)
        self._is_stream = recipe.data.follow
        self._pservers, dense = range(recipe.cluster.pservers), self._network.layout
        self._layout = StepLayout.for_gradients(recipe, dense)
        self._eval_layout = StepLayout(recipe, dense)  # at full width, as `predict` reads
        self._answers = self._eval_answers = JoinedAnswers(self._eval_layout)
        self._dense_gradients = self._answers.by_pserver(self._network.dense_gradient)
        self._size = StepSize.for_training(recipe, dense)
        self._eval_size = StepSize.for_evaluation(recipe, dense)
        # A batch with no more keys than this fits, even if all differ and are in every table.
        self._safe_keys = self._size.room // max(1, sum(self._size.key_bytes))

    @property
    def threads(self) -> int:
        return self._network.multiply.threads

    @threads.setter
    def threads(self, count: int) -> None:
        self._network.multiply.threads = count

    def prepare(self, parts: list[Any], *, training: bool) -> PreparedBatch:
        batch = parts[0] if len(parts) == 1 else concatenate(parts)
        lookup, pulls = self._network.lookup(batch, len(self._pservers)), 1
        if not training:
            pulls = self._eval_size.requests_for(self._key_counts(lookup))
        elif len(batch.keys) > self._safe_keys:  # no pserver may be asked for what it cannot send
            self._size.check_batch(self._key_counts(lookup))
        self._timers.lap("read" if training else "wait/evaluate")
        return PreparedBatch(len(batch), batch.bad, (batch, lookup), pulls)

    def compute(
        self, lane: int, at: Progress, batch: PreparedBatch, pulled: ByPserver
    ) -> ComputedPush:
        examples, lookup = batch.content
        weights = self._answers.join(self._layout, lookup.tables, [pulled])
        gradients = self._gradients(examples, lookup, weights, lane, at.batches)
        push = PushArrays(
            lookup.tables, self._answers.tables, gradients.rows, self._dense_gradients
        )
        scored = self._scored(examples) if self._is_stream else b""
        return ComputedPush(push, gradients.loss, gradients.weight, scored)

    def encode(self, push: ComputedPush | None, pull: PreparedBatch | None) -> ByPserver:
        gradients, keys = push.content if push else None, pull.content[1].tables if pull else ()
        write, payloads = self._layout.write_request, []
        for pserver in self._pservers:
            payloads.append(write(self._allocate, pserver, gradients, keys, pserver))
        return payloads

    def encode_eval_pull(self, batch: PreparedBatch, part: int) -> ByPserver:
        keys = [in_parts(table, batch.pulls) for table in batch.content[1].tables]
        return [
            self._eval_layout.write_request(self._allocate, n, None, keys, n * batch.pulls + part)
            for n in self._pservers
        ]

    def score(self, batch: PreparedBatch, pulled: Sequence[ByPserver], tally: Tally) -> None:
        examples, lookup = batch.content
        predictions = self._network.predict(examples, lookup, self._join_eval(batch, pulled))
        if not np.isfinite(predictions).all():
            raise Diverged("a prediction on the eval data is not finite")
        tally.add(predictions, dataclasses.replace(examples, weights=self._eval_weights(examples)))
        self._timers.lap("wait/evaluate")

    def embed_items(self, batch: PreparedBatch, pulled: Sequence[ByPserver]) -> F32x2:
        return self._tower("item", batch, pulled)

    def rank(
        self, batch: PreparedBatch, pulled: Sequence[ByPserver], corpus: "Corpus", tally: Tally
    ) -> None:
        queries, examples = self._tower("query", batch, pulled), batch.content[0]
        tally.add(corpus.hits(self._network.multiply, queries, examples, self._recipe), examples)
        self._timers.lap("wait/evaluate")

    def _tower(self, tower: str, batch: PreparedBatch, pulled: Sequence[ByPserver]) -> F32x2:
        examples, lookup = batch.content
        vectors = self._network.output(tower, examples, lookup, self._join_eval(batch, pulled))
        if not np.isfinite(vectors).all():
            raise Diverged(f"a vector of the {tower} tower is not finite")
        self._timers.lap("wait/evaluate")
        return vectors

    def _join_eval(self, batch: PreparedBatch, pulled: Sequence[ByPserver]) -> PulledParameters:
        keys = [in_parts(table, batch.pulls) for table in batch.content[1].tables]
        return self._eval_answers.join(self._eval_layout, keys, pulled)

    def _scored(self, batch: Batch) -> bytes:
        """A stream is evaluated on what its last training pass has predicted."""
        return scored_rows(self._network.last_predictions(), batch)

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
        gradients = self._network.train(batch, lookup, pulled, (lane, step))
        if not gradients.finite:
            raise Diverged(f"the loss or a gradient of step {step + 1} is not finite")
        return gradients

    def _key_counts(self, lookup: Lookup) -> list[list[int]]:
        """Count the distinct keys by pserver and table."""
        return [
            [table.splits[n + 1] - table.splits[n] for table in lookup.tables]
            for n in self._pservers
        ]
