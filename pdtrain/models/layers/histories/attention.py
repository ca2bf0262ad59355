"""Attention pooling, as in the Deep Interest Network."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from pdtrain.core.arrays import F32, I64, U32, F32x2
from pdtrain.models.layers.embedding_spec import EmbeddingSpec
from pdtrain.models.layers.graph import Parameter, PassContext, ScratchMatrix
from pdtrain.models.layers.histories import attention_kernels as kernels
from pdtrain.models.layers.histories.limit import require_room

# Vectors start small. With weights of the usual size, the scores would differ so little that the
# softmax stayed a mean for many epochs.
_GAIN = 16
_KEYS_AT_ONCE = 1 << 14  # in prediction, which need not keep what it computes for each key


class _Keys(NamedTuple):
    starts: I64
    indexes: U32
    scales: F32


class Attention:
    """Pools one slot's vectors k by the softmax of an MLP over [q, k, q − k, q × k].

    It is a part of `Embeddings`, in whose output it finds the query q and fills its own columns.
    The MLP's first product is taken apart, so that what depends on q alone is done once a row.
    """

    def __init__(
        self, name: str, spec: EmbeddingSpec, slot: int, column: int, query_column: int
    ) -> None:
        self.spec, self.slot, self.column = spec, slot, column
        dim, width = spec.dim, spec.attention_width
        self.query_columns = slice(query_column, query_column + dim)
        self._pooled_columns = slice(column, column + dim)
        self._product_columns = slice(column + dim, column + spec.width)
        first, second = 1 / math.sqrt(4 * dim), 1 / math.sqrt(width)
        self.parameters = [
            Parameter(f"{name}.fc0.weight", (4 * dim, width), "weight", 0, _GAIN * first),
            Parameter(f"{name}.fc0.bias", (width,), "bias", 0, first),
            # A bias would be lost in the softmax.
            Parameter(f"{name}.fc1.weight", (width, 1), "weight", 0, second),
        ]
        self._features, self._of_features = ScratchMatrix(2 * dim), ScratchMatrix(2 * dim)
        self._hidden, self._query_terms = ScratchMatrix(width), ScratchMatrix(width)
        self._shares, self._pooled = ScratchMatrix(1), ScratchMatrix(dim)

    def forward(self, context: PassContext, output: F32x2) -> None:
        rows, dim = len(output), self.spec.dim
        weight, bias, score_weight = (context.tensors[each.name] for each in self.parameters)
        on_query, on_key, on_difference, on_product = weight.reshape(4, dim, -1)
        self._query_weight = on_query + on_difference
        self._feature_weight = np.concatenate([on_key - on_difference, on_product])
        keys = self._keys = self._list_keys(context)
        queries = self._queries = output[:, self.query_columns].copy()
        terms = context.multiply(queries, self._query_weight, self._query_terms.rows(rows), bias)
        pooled, cuts = self._pooled.rows(rows), [0, rows]
        if context.seed is None:
            marks = range(_KEYS_AT_ONCE, len(keys.indexes), _KEYS_AT_ONCE)
            cuts = sorted({0, *keys.starts.searchsorted(marks).tolist(), rows})
        for first, last in itertools.pairwise(cuts):
            own = slice(keys.starts[first], keys.starts[last])
            starts, count = keys.starts[first : last + 1] - own.start, own.stop - own.start
            require_room(self.spec, last - first, int(count), 4 * dim + self.spec.attention_width)
            features, hidden = self._features.rows(count), self._hidden.rows(count)
            kernels.fill_features(
                starts, keys.indexes[own], keys.scales[own], context.rows[self.spec.table],
                queries[first:last], features,
            )  # fmt: skip
            context.multiply(features, self._feature_weight, hidden)
            kernels.attend(
                starts, features, hidden, terms[first:last], score_weight.ravel(),
                self._shares.rows(count).ravel(), pooled[first:last],
            )  # fmt: skip
        output[:, self._pooled_columns] = pooled
        if self.spec.width > dim:
            np.multiply(pooled, queries, out=output[:, self._product_columns])

    def backward(self, context: PassContext, gradient: F32x2) -> None:
        """It adds to the query's columns of `gradient`. `of_x` is the gradient of x."""
        keys, queries, multiply = self._keys, self._queries, context.multiply
        (rows, dim), count = queries.shape, len(keys.indexes)
        of_weight, of_bias, of_score_weight = (
            context.tensor_gradients[each.name] for each in self.parameters
        )
        features, pooled = self._features.rows(count), self._pooled.rows(rows)
        shares, of_pooled = (
            self._shares.rows(count).ravel(),
            gradient[:, self._pooled_columns].copy(),
        )
        if self.spec.width > dim:
            of_pooled += gradient[:, self._product_columns] * queries
            gradient[:, self.query_columns] += gradient[:, self._product_columns] * pooled
        of_hidden, of_terms = self._hidden.rows(count), self._query_terms.rows(rows)
        kernels.attend_backward(
            keys.starts, features, of_hidden, context.tensors[self.parameters[2].name].ravel(),
            shares, pooled, of_pooled, of_terms, of_score_weight.ravel(),
        )  # fmt: skip
        on_query, on_key, on_difference, _ = of_weight.reshape(4, dim, -1)
        of_terms.sum(axis=0, out=of_bias)
        multiply(queries.T, of_terms, on_query)
        multiply(features.T, of_hidden, of_weight[2 * dim :])
        on_key[...] = on_difference  # where the first half of that product went
        np.subtract(on_query, on_key, out=on_difference)
        of_queries = multiply(of_terms, self._query_weight.T, np.empty_like(queries))
        of_features = multiply(of_hidden, self._feature_weight.T, self._of_features.rows(count))
        kernels.features_backward(
            *keys, queries, features, shares, of_pooled, of_features, of_queries,
            context.row_gradients[self.spec.table],
        )  # fmt: skip
        gradient[:, self.query_columns] += of_queries

    def _list_keys(self, context: PassContext) -> _Keys:
        batch, spec = context.batch, self.spec
        starts = np.empty(len(batch) + 1, np.int64)
        indexes, scales = (
            np.empty(len(batch.keys), np.uint32),
            np.empty(len(batch.keys), np.float32),
        )
        kernels.list_keys(
            context.indexes[spec.table], batch.offsets, batch.values, spec.slot_count, self.slot,
            spec.max_length, starts, indexes, scales,
        )  # fmt: skip
        return _Keys(starts, indexes[: starts[-1]], scales[: starts[-1]])
