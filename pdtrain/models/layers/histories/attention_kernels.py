"""The kernels of attention pooling.

The keys of all rows follow each other without padding: row r has those from `starts[r]` to
`starts[r + 1]`. A key's *features* are its scaled vector k, and then k × q for its row's query q.
"""

import numpy as np

from pdtrain.core.arrays import F32, I64, U32, F32In, F32x2, F32x2In, I32In, I64In, U32In
from pdtrain.core.intrinsics.floatwise import (
    add_floats,
    add_product,
    copy_floats,
    dot,
    floatwise,
    set_to_product,
)
from pdtrain.core.intrinsics.pointers import advance, row_of
from pdtrain.core.intrinsics.softmax_exp import softmax_exp
from pdtrain.core.jit import kernel
from pdtrain.models.lookup import key_range

_ZERO, _ONE = np.float32(0), np.float32(1)
_TINY = np.float32(1e-18)  # a smaller gradient is dropped, as its products could be denormal
_add_and_relu = floatwise(lambda x, term, zero: (x + term).or_zero_unless(x + term > zero))
_relu_backward = floatwise(lambda x, weight, above, zero: (weight * above).or_zero_unless(x > zero))
_add_key_gradient = floatwise(
    lambda total, scale, share, of_pooled, of_key, of_product, query: (
        total + scale * (share * of_pooled + of_key + of_product * query)
    )
)


@kernel
def list_keys(
    index: U32In,
    offsets: I32In,
    values: F32In,
    slot_count: int,
    slot: int,
    max_length: int,
    starts: I64,
    keys: U32,
    scales: F32,
) -> None:
    """List one slot's keys, as indexes of the pulled rows, with their values."""
    count = starts[0] = 0
    for row in range(len(starts) - 1):
        start, stop = key_range(offsets, row * slot_count + slot, 1, max_length)
        for at in range(start, stop):
            keys[count], scales[count] = index[at], values[at] if len(values) else _ONE
            count += 1
        starts[row + 1] = count


@kernel
def fill_features(
    starts: I64In, keys: U32In, scales: F32In, rows: F32x2In, queries: F32x2In, features: F32x2
) -> None:
    dim = queries.shape[1]
    for row in range(len(queries)):
        for at in range(starts[row], starts[row + 1]):
            vector = row_of(features, at)
            set_to_product(dim, (vector, advance(row_of(rows, keys[at]), 1), scales[at]))
            set_to_product(dim, (advance(vector, dim), vector, row_of(queries, row)))


@kernel
def attend(
    starts: I64In,
    features: F32x2In,
    hidden: F32x2,
    query_terms: F32x2In,
    score_weight: F32In,
    shares: F32,
    pooled: F32x2,
) -> None:
    """Finish the hidden layer, score each key, and pool the vectors by the scores' softmax."""
    dim, width = pooled.shape[1], len(score_weight)
    for row in range(len(pooled)):
        top = np.float32(-np.inf)
        for at in range(starts[row], starts[row + 1]):
            _add_and_relu(width, (row_of(hidden, at), row_of(query_terms, row), _ZERO))
            shares[at] = dot(width, row_of(hidden, at), row_of(score_weight, 0))
            top = max(top, shares[at])
        for at in range(starts[row], starts[row + 1]):
            shares[at] -= top
    for at in range(len(shares)):
        shares[at] = softmax_exp(shares[at])
    for row in range(len(pooled)):
        total = _ZERO
        for at in range(starts[row], starts[row + 1]):
            total += shares[at]
        copy_floats(dim, (row_of(pooled, row), _ZERO))
        for at in range(starts[row], starts[row + 1]):
            shares[at] /= total
            add_product(dim, (row_of(pooled, row), row_of(features, at), shares[at]))


@kernel
def attend_backward(
    starts: I64In,
    features: F32x2In,
    hidden: F32x2,
    score_weight: F32In,
    shares: F32In,
    pooled: F32x2In,
    of_pooled: F32x2In,
    of_query_terms: F32x2,
    of_score_weight: F32,
) -> None:
    """Turn `hidden` into its gradient before the ReLU. `of_x` is the gradient of x."""
    dim, width = pooled.shape[1], len(score_weight)
    copy_floats(width, (row_of(of_score_weight, 0), _ZERO))
    for row in range(len(pooled)):
        gradient, of_terms = row_of(of_pooled, row), row_of(of_query_terms, row)
        mean = dot(dim, gradient, row_of(pooled, row))
        copy_floats(width, (of_terms, _ZERO))
        for at in range(starts[row], starts[row + 1]):
            of_score = shares[at] * (dot(dim, gradient, row_of(features, at)) - mean)
            of_score = _ZERO if abs(of_score) < _TINY else of_score
            add_product(width, (row_of(of_score_weight, 0), row_of(hidden, at), of_score))
            _relu_backward(width, (row_of(hidden, at), row_of(score_weight, 0), of_score, _ZERO))
            add_floats(width, (of_terms, row_of(hidden, at)))


@kernel
def features_backward(
    starts: I64In,
    keys: U32In,
    scales: F32In,
    queries: F32x2In,
    features: F32x2In,
    shares: F32In,
    of_pooled: F32x2In,
    of_features: F32x2In,
    of_queries: F32x2,
    of_rows: F32x2,
) -> None:
    """Add to the gradients of the queries and of the pulled rows."""
    dim = queries.shape[1]
    for row in range(len(queries)):
        query, gradient = row_of(queries, row), row_of(of_pooled, row)
        for at in range(starts[row], starts[row + 1]):
            total, of_key = advance(row_of(of_rows, keys[at]), 1), row_of(of_features, at)
            of_product = advance(of_key, dim)
            _add_key_gradient(
                dim, (total, scales[at], shares[at], gradient, of_key, of_product, query)
            )
            add_product(dim, (row_of(of_queries, row), of_product, row_of(features, at)))
