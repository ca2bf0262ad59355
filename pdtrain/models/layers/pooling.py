"""The kernels that turn pulled rows into a layer's output, and its gradient into theirs.

Each walks the keys in the batch's order, so no sum depends on the order of the distinct keys. One
kernel serves both directions: it runs backward where it is given `gradients` to add to.
"""

import numpy as np

from pdtrain.core.arrays import F32In, F32x2, F32x2In, I32In, I64In, U32In
from pdtrain.core.intrinsics import exp_log
from pdtrain.core.intrinsics.floatwise import add_floats, floatwise
from pdtrain.core.intrinsics.pointers import advance, row_of
from pdtrain.core.jit import inline, kernel
from pdtrain.models.lookup import key_range

# The arguments that every pooling kernel starts with, from `index` to `rows`.
SlotKeys = tuple[U32In, I32In, F32In, int, I64In, bool, int, F32x2]

_ZERO = np.float32(0)
_fill = floatwise(lambda _, value: value)
_set_to_sum = floatwise(lambda _, a, b: a + b)
_add_scaled = floatwise(lambda total, vector, scale: total + scale * vector)
_add_pairs = floatwise(lambda pairs, vector, scale, sums: pairs + scale * vector * sums)
_add_pairs_gradient = floatwise(
    lambda total, vector, scale, sums, pairs: total + scale * pairs * (sums - scale * vector)
)


def pool_rows(
    keys: SlotKeys,
    counts: F32x2 | None,
    output: str,
    gradients: F32x2,
    columns: I64In,
    pooled: F32x2,
) -> None:
    """Pool the columns that an embedding's `output` names. Backward, there are no `counts`."""
    if output == "cvm":
        if counts is not None:
            _log_counts(counts, logs := np.empty_like(counts))
            _pool(*keys[:-1], logs, gradients, 0, columns, pooled)
        columns = columns + 2
    _pool(*keys, gradients, int(output == "vector"), columns, pooled)


@inline
def _scale(values: F32In, at: int, keys: int, mean: bool) -> np.float32:
    """Return what a key's row is multiplied by, in a slot of `keys` keys."""
    value = np.float32(values[at] if len(values) else 1)
    return value / np.float32(keys) if mean else value


@kernel
def _pool(
    index: U32In,
    offsets: I32In,
    values: F32In,
    slot_count: int,
    slots: I64In,
    mean: bool,
    max_length: int,
    rows: F32x2In,
    gradients: F32x2,
    first: int,
    columns: I64In,
    pooled: F32x2,
) -> None:
    """Set `pooled`, from each slot's column on, to the sum of rows[:, first:] over its keys."""
    width, backward = rows.shape[1] - first, len(gradients) > 0
    is_plain = len(offsets) == 0 and len(values) == 0
    for row in range(len(pooled)):
        cell, output = row * slot_count, row_of(pooled, row)
        if is_plain and backward:
            for each in range(len(slots)):
                total = advance(row_of(gradients, index[np.uint64(cell + slots[each])]), first)
                add_floats(width, (total, advance(output, columns[each])))
        elif is_plain:
            for each in range(len(slots)):
                vector = advance(row_of(rows, index[np.uint64(cell + slots[each])]), first)
                _set_to_sum(width, (advance(output, columns[each]), _ZERO, vector))
        else:
            for each in range(len(slots)):
                start, stop = key_range(offsets, cell + slots[each], 1, max_length)
                field = advance(output, columns[each])
                if not backward:
                    _fill(width, (field, _ZERO))
                for at in range(start, stop):
                    key, scale = index[at], _scale(values, at, stop - start, mean)
                    if backward:
                        _add_scaled(width, (advance(row_of(gradients, key), first), field, scale))
                    else:
                        _add_scaled(width, (field, advance(row_of(rows, key), first), scale))


@kernel
def _log_counts(counts: F32x2In, logs: F32x2) -> None:
    """Give each key log(1 + show), and log(1 + click) less that."""
    source, target = row_of(counts, 0), row_of(logs, 0)  # with a fixed stride, it is vectorised
    for key in range(len(counts)):
        of_show = exp_log.log(1.0 + source[2 * key])
        target[2 * key + 1] = exp_log.log(1.0 + source[2 * key + 1]) - of_show
        target[2 * key] = of_show


@kernel
def first_order(
    index: U32In,
    offsets: I32In,
    values: F32In,
    slot_count: int,
    slots: I64In,
    mean: bool,
    max_length: int,
    rows: F32x2In,
    gradients: F32x2,
    sums: F32x2,
) -> None:
    """Add the `embed_w` of all of an example's keys to sums[:, 0]."""
    backward, is_plain = len(gradients) > 0, len(offsets) == 0 and len(values) == 0
    for row in range(len(sums)):
        cell, total = row * slot_count, sums[row, 0]
        if is_plain and backward:
            for each in range(len(slots)):
                gradients[index[np.uint64(cell + slots[each])], 0] += total
        elif is_plain:
            for each in range(len(slots)):
                total += rows[index[np.uint64(cell + slots[each])], 0]
        else:
            for each in range(len(slots)):
                start, stop = key_range(offsets, cell + slots[each], 1, max_length)
                for at in range(start, stop):
                    scale = _scale(values, at, stop - start, mean)
                    if backward:
                        gradients[index[at], 0] += scale * total
                    else:
                        total += scale * rows[index[at], 0]
        if not backward:
            sums[row, 0] = total


@kernel
def second_order(
    index: U32In,
    offsets: I32In,
    values: F32In,
    slot_count: int,
    slots: I64In,
    mean: bool,
    max_length: int,
    rows: F32x2In,
    gradients: F32x2,
    sums: F32x2,
    pairs: F32x2,
) -> None:
    """Add each scaled vector to `sums`, and its products with the vectors before it to `pairs`.

    Backward, `sums` is complete and `pairs` holds the gradient.
    """
    dim, backward = sums.shape[1], len(gradients) > 0
    for row in range(len(sums)):
        own_sums, own_pairs = row_of(sums, row), row_of(pairs, row)
        for each in range(len(slots)):
            start, stop = key_range(offsets, row * slot_count + slots[each], 1, max_length)
            for at in range(start, stop):
                key, scale = index[np.uint64(at)], _scale(values, at, stop - start, mean)
                vector = advance(row_of(rows, key), 1)
                if backward:
                    total = advance(row_of(gradients, key), 1)
                    _add_pairs_gradient(dim, (total, vector, scale, own_sums, own_pairs))
                else:
                    _add_pairs(dim, (own_pairs, vector, scale, own_sums))
                    _add_scaled(dim, (own_sums, vector, scale))
