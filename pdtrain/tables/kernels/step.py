"""The kernels of a step: `pull`, then `gather` for each lane's push, then one `update`.

A big table misses the cache at every entry, header and vector. So each loop prefetches what it will
need some keys later, and no loop waits for two dependent misses.
"""

import numpy as np

from pdtrain.core.arrays import F32, I32, U64, F32In, F32x2, I32In, I32x2, U64In
from pdtrain.core.intrinsics.floatwise import add_floats, copy_floats, copy_or_clear
from pdtrain.core.intrinsics.pointers import advance, cast_to, prefetch, row_of
from pdtrain.core.jit import kernel
from pdtrain.tables.kernels.index import candidate, find, hash_of, home_of, insert
from pdtrain.tables.kernels.initial_values import initial_weight, uniform
from pdtrain.tables.kernels.optimizers import ZERO, apply_rule
from pdtrain.tables.kernels.row_operations import (
    LOOKAHEAD,
    add_counts,
    admit,
    counts_of,
    initialize_header,
    prefetch_vector,
    reaches_threshold,
)
from pdtrain.tables.memory import layout
from pdtrain.tables.memory.layout import (
    COUNTERS,
    FREE,
    MERGING,
    NONE,
    VECTOR,
    VERSION,
    MetaArray,
    Parts,
)
from pdtrain.tables.packed_rows import HEADER_WORDS, finish, parts_of, read_header

CHANCE_SEED = np.uint64(0xA4093822299F31D0)  # keeps admission's draws apart from initial values
_INDEX_LOOKAHEAD = 64  # that loop does so little for a key that fewer would not hide a miss


@kernel
def pull(
    meta_array: MetaArray,
    parts: Parts,
    index: U64,
    headers: F32x2,
    vectors: F32x2,
    keys: U64In,
    places: I32,
    out: F32,
    at: int,
    with_counts: bool,
    training: bool,
) -> int:
    """Pack the keys' rows into out[at:], and return the end. There is room for every vector.

    `places` gets their row numbers, or NONE.
    """
    meta, n, dim, kept = meta_array[0], len(keys), parts[1].weights + 0, 0
    leading, flags, first_vector, end = parts_of(at, (n, n, 1, dim), with_counts)
    if end > len(out) or len(places) != n:
        raise ValueError("the rows do not fit")
    counts, weights = row_of(out, at + HEADER_WORDS), row_of(out, leading)
    has_vector = cast_to(row_of(out, flags), np.int8)
    for i in range(n + _INDEX_LOOKAHEAD):
        if i < n:
            hashed = hash_of(meta, keys[i])
            prefetch(row_of(index, home_of(meta, hashed)))
            places[i] = hashed
        if i >= _INDEX_LOOKAHEAD:
            earlier = i - _INDEX_LOOKAHEAD
            places[earlier] = row = candidate(meta, index, places[earlier] & 0xFFFFFFFF)
            prefetch(row_of(headers, max(0, row)))
    embed_w = COUNTERS + 2 * meta.counter_words
    for i in range(n):
        prefetch(row_of(headers, max(0, places[min(i + LOOKAHEAD, n - 1)])))
        if dim:
            prefetch_vector(headers, vectors, max(0, places[min(i + LOOKAHEAD // 2, n - 1)]))
        key, row = keys[i], int(np.int64(places[i]))
        if row != NONE and cast_to(row_of(headers, row), np.uint64)[0] != key:
            row = places[i] = find(meta, index, headers, key)[0]
        show, click, vector = 0.0, 0.0, NONE
        if row == NONE:
            weights[i] = initial_weight(parts[0], meta.seed, key, 0) if training else ZERO
        else:
            header = row_of(headers, row)
            weights[i] = header[embed_w] if meta.counter_words else ZERO
            vector = cast_to(header, np.int32)[VECTOR]
            if with_counts:
                show, click = counts_of(meta, header)
        if with_counts:
            counts[2 * i], counts[2 * i + 1] = show, click
        if not dim:
            continue
        embedx = row_of(out, first_vector + kept * dim)
        is_new = row == NONE if training and meta.admit_at_once else False
        if is_new:
            for column in range(dim):
                embedx[column] = initial_weight(parts[1], meta.seed, key, 1 + column)
        else:
            copy_or_clear(dim, (embedx, row_of(vectors, max(0, vector)), vector != NONE))
        has_vector[i] = is_kept = is_new | (vector != NONE)
        kept += is_kept
    return finish(out, at, (n, kept, 1, dim), with_counts)


@kernel
def gather(
    meta_array: MetaArray,
    index: U64,
    headers: F32x2,
    touched: I32x2,
    sums: F32x2,
    merged: int,
    keys: U64In,
    places: I32In,
    pushed: F32In,
    start: int,
) -> int:
    """Add one push to the `merged` keys gathered so far, and return their new number.

    Key i of those has its row and former version in touched[i], and its show, click and gradient
    in sums[i]. A new key gets a header, whose former version is FREE. No weight changes yet.
    pushed[start:] begins with the packed gradients. A vector's that is left out counts as zeros.
    """
    n, given, width, dim = header = read_header(pushed, start)
    leading, flags, first_vector, end = parts_of(start, header, True)
    if n != len(keys) or n != len(places) or end > len(pushed):
        raise ValueError("the gradients are not those of the keys")
    if width and 2 + width + dim != sums.shape[1]:
        raise ValueError("the gradients do not have the table's shape")
    meta, has_vector, taken = meta_array[0], cast_to(row_of(pushed, flags), np.int8), 0
    for i in range(n):
        later = min(i + LOOKAHEAD, n - 1)
        if places[later] == NONE:
            prefetch(row_of(index, home_of(meta, hash_of(meta, keys[later]))))
        else:
            prefetch(row_of(headers, places[later]))
        key, row = keys[i], int(np.int64(places[i]))
        if not (
            0 <= row < meta.used_headers
            and cast_to(row_of(headers, row), np.uint64)[0] == key
            and cast_to(row_of(headers, row), np.int32)[VERSION] != FREE
        ):
            row, at = find(meta, index, headers, key)
            if row == NONE:
                row = meta.free_header
                if row == NONE:
                    row = meta.used_headers
                    meta.used_headers += 1
                else:
                    meta.free_header = cast_to(row_of(headers, row), np.int32)[0]
                words = cast_to(row_of(headers, row), np.int32)
                words[VERSION], words[VECTOR] = FREE, NONE
                cast_to(words, np.uint64)[0] = key
                insert(meta, index, at, key, row)
        words = cast_to(row_of(headers, row), np.int32)
        version, counted = words[VERSION], row_of(pushed, start + HEADER_WORDS + 2 * i)
        gradient = row_of(pushed, leading + i * width)
        vector = row_of(pushed, first_vector + taken * dim)
        is_given = (has_vector[i] != 0) & (taken < given) if dim else False
        if MERGING <= version < FREE:
            total = row_of(sums, version - MERGING)
            total[0] += counted[0]
            total[1] += counted[1]
            add_floats(width, (advance(total, 2), gradient))
            if is_given:
                add_floats(dim, (advance(total, 3), vector))
        else:
            words[VERSION] = MERGING + merged
            entry, total = row_of(touched, merged), row_of(sums, merged)
            entry[0], entry[1], total[0], total[1] = row, version, counted[0], counted[1]
            copy_floats(width, (advance(total, 2), gradient))
            source = vector if is_given else advance(total, 3)
            copy_or_clear(dim, (advance(total, 3), source, is_given))
            merged += 1
        taken += is_given
    return merged


@kernel
def update(
    meta_array: MetaArray,
    parts: Parts,
    headers: F32x2,
    vectors: F32x2,
    touched: I32x2,
    sums: F32x2,
    merged: int,
    step: int,
    exact_rate: float,
) -> None:
    """Make one update of each gathered row."""
    meta, dim, rate = meta_array[0], parts[1].weights, np.float32(exact_rate)
    embed_w = COUNTERS + 2 * meta.counter_words
    for i in range(merged):
        prefetch(row_of(headers, row_of(touched, min(i + LOOKAHEAD, merged - 1))[0]))
        if dim:
            prefetch_vector(
                headers, vectors, row_of(touched, min(i + LOOKAHEAD // 2, merged - 1))[0]
            )
        entry, total = row_of(touched, i), row_of(sums, i)
        header = row_of(headers, entry[0])
        words = cast_to(header, np.int32)
        if entry[1] == FREE:
            initialize_header(meta, parts, header)
        words[VERSION] = meta.version
        if meta.counter_words:
            add_counts(meta, header, total[0], total[1])
            lr = parts[0].lr * rate
            apply_rule(parts[0], 1, advance(header, embed_w), advance(total, 2), lr, total[0])
        if not dim:
            continue
        if words[VECTOR] == NONE:
            if meta.admission == layout.BY_CHANCE:
                key = cast_to(header, np.uint64)[0]
                is_admitted = uniform(meta.seed ^ CHANCE_SEED, key, step) < meta.threshold
            else:
                is_admitted = reaches_threshold(meta, header)
            if is_admitted:
                admit(meta, parts, header, vectors)
            # The lane's gradient is of this vector only if its pull read the vector, and not zeros.
            if not (entry[1] == FREE and meta.admit_at_once):
                continue
        embedx, lr = row_of(vectors, words[VECTOR]), parts[1].lr * rate
        apply_rule(parts[1], dim, embedx, advance(total, 3), lr, total[0])
