"""Finding a row's item among others: a softmax over the batch's items, and ranking metrics."""

import numpy as np

from pdtrain.core.arrays import F32, I32, F32In, F32x2, F32x2In, I32In
from pdtrain.core.batch import Batch
from pdtrain.core.intrinsics import exp_log
from pdtrain.core.intrinsics.floatwise import dot
from pdtrain.core.intrinsics.pointers import row_of
from pdtrain.core.intrinsics.softmax_exp import softmax_exp
from pdtrain.core.jit import kernel
from pdtrain.models.corpus import RANKED
from pdtrain.models.layers.graph import PassContext, ScratchMatrix
from pdtrain.models.objectives.metrics import MetricAccumulator
from pdtrain.models.objectives.objective import Objective, OnnxNodes, Outputs
from pdtrain.recipe.schema import Recipe

_QUERIES_AT_ONCE = 256  # so that their logits stay in the cache. The bits depend on it
_MASKED = np.float32(-np.inf)


class Retrieval(Objective):
    """Predicts the cosine of a row's query and its item. The other rows' items are its negatives.

    Frequent items are negatives more often, so in training each logit is lowered by the log of
    how often its item has been a target, which the item's table counts as its `click`.
    """

    def __init__(self, recipe: Recipe, number: int) -> None:
        super().__init__(recipe, number)
        self._temperature = np.float32(recipe.model.temperature)
        self._slot, self._slots = recipe.data.slots.index(recipe.model.item[0]), recipe.data.slots
        self._table = list(recipe.tables).index(recipe.target_table or "")
        self._logits = ScratchMatrix(_QUERIES_AT_ONCE)

    def loss(self, outputs: Outputs, context: PassContext, gradients: Outputs) -> float:
        queries, items = outputs["query"] / self._temperature, outputs["item"]
        batch, of_queries, of_items = context.batch, gradients["query"], gradients["item"]
        rows, places = batch.last_keys(self._slot, len(self._slots))
        identities: I32 = np.full(len(batch), -1, np.int32)
        identities[rows] = context.indexes[self._table][places]
        _log_frequencies(
            identities, context.counts[self._table], logs := np.empty_like(batch.labels)
        )
        weights = batch.weights if len(batch.weights) else np.ones_like(logs)
        total, part = 0.0, np.empty_like(items)
        of_items.fill(0)
        for first in range(0, len(batch), _QUERIES_AT_ONCE):
            some = queries[(own := slice(first, first + _QUERIES_AT_ONCE))]
            logits = self._logits.rows(len(items)).ravel()[: len(items) * len(some)]
            logits = context.multiply(items, some.T, logits.reshape(len(items), -1))
            total += _softmax_loss(logits, logs, identities, first, weights[own])
            context.multiply(logits.T, items, of_queries[own])
            of_items += context.multiply(logits, some, part)
        of_queries /= self._temperature
        return total

    def predict(self, outputs: Outputs) -> F32x2:
        _cosines(
            outputs["query"], outputs["item"], cosines := np.empty_like(outputs["item"][:, :1])
        )
        return cosines

    def count(self, predictions: F32x2, batch: Batch, sums: MetricAccumulator) -> None:
        """The metrics need what `Corpus.hits` gives. Cosines alone leave them undefined."""
        is_listed, hits = predictions[:, 0], predictions[:, 1:].astype(np.float64)
        terms = {"ranked": np.full(len(batch), hits.shape[1] == RANKED)}
        if hits.shape[1]:
            terms |= {"recall@10": hits[:, :10].sum(axis=1), "recall@20": hits.sum(axis=1)}
            terms["ndcg@10"] = (hits[:, :10] / np.log2(np.arange(2, 12))).sum(axis=1)
            terms["not_in_items"] = 1 - is_listed
        sums.add(terms, batch.weights)

    def metrics(self, sums: MetricAccumulator) -> dict[str, float]:
        metrics = {name: sums.ratio(name, "ranked") for name in self.target.kind.metrics}
        if not metrics["not_in_items"] > 0:
            del metrics["not_in_items"]
        return metrics

    def to_onnx(self, graph: OnnxNodes, outputs: dict[str, str]) -> str:
        return graph.node("ReduceSum", graph.node("Mul", outputs["query"], outputs["item"]), [1])


OBJECTIVE = Retrieval


@kernel
def _log_frequencies(identities: I32In, counts: F32x2In, logs: F32) -> None:
    for row in range(len(logs)):
        is_counted = 0 <= identities[row] < len(counts)
        logs[row] = exp_log.log(1.0 + counts[identities[row], 1]) if is_counted else 0.0


@kernel
def _softmax_loss(
    logits: F32x2, logs: F32In, identities: I32In, first: int, weights: F32In
) -> float:
    """Return the weighted loss of the queries from row `first` on, and leave the gradient.

    `logits` has a row for each item and a column for each query, so the sums vectorise in order.
    """
    count, wanted = logits.shape[1], identities[first:]
    own, tops, norms = (
        np.empty(count, np.float32),
        np.empty(count, np.float32),
        np.zeros(count, np.float32),
    )
    for query in range(count):
        own[query] = tops[query] = logits[first + query, query] - logs[first + query]
    for item in range(len(logits)):
        identity, log, row = identities[item], logs[item], row_of(logits, item)
        for query in range(count):
            logit = row[query] - log
            row[query] = logit = _MASKED if wanted[query] == identity else logit
            tops[query] = logit if logit > tops[query] else tops[query]
    for query in range(count):
        logits[first + query, query] = own[query]
    for item in range(len(logits)):
        row = row_of(logits, item)
        for query in range(count):
            row[query] = power = softmax_exp(row[query] - tops[query])
            norms[query] += power
    total = 0.0
    for query in range(count):
        total += weights[query] * (exp_log.log(np.float64(norms[query])) + tops[query] - own[query])
        norms[query] = weights[query] / norms[query]
    for item in range(len(logits)):
        row = row_of(logits, item)
        for query in range(count):
            row[query] *= norms[query]
    for query in range(count):
        logits[first + query, query] -= weights[query]
    return total


@kernel
def _cosines(queries: F32x2In, items: F32x2In, cosines: F32x2) -> None:
    for row in range(len(queries)):
        cosines[row, 0] = dot(queries.shape[1], row_of(queries, row), row_of(items, row))
