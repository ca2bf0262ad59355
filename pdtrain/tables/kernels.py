"""The kernels of a step: `pull`, then `gather` for each lane's push, then one `update`.

A big table misses the cache at every entry, head and vector. So each loop prefetches what it will
need some keys later, and no loop waits for two dependent misses.
"""

import numpy as np

from pdtrain.core.arrays import I32, U64, F32x2, F32x2In, I32In, I32x2, U64In
from pdtrain.core.jit import inline, kernel
from pdtrain.tables import layout
from pdtrain.tables.index import candidate, enter, find, hash_of, home_of
from pdtrain.tables.layout import (
    COUNTERS,
    FREE,
    MERGING,
    NONE,
    STAMP,
    VECTOR,
    Ledger,
    Parts,
    Record,
)
from pdtrain.tables.pointers import Pointer, after, prefetch, row_of, viewed
from pdtrain.tables.rules import ZERO, apply, initial_weight, start, uniform

AHEAD = 24
CHANCE_SEED = np.uint64(0xA4093822299F31D0)  # keeps admission's draws apart from initial values


@inline
def counters(ledger: Record, head: Pointer) -> tuple[float, float]:
    """Return show and click."""
    if ledger.counter_words == 1:
        return float(np.float64(head[COUNTERS])), float(np.float64(head[COUNTERS + 1]))
    if ledger.counter_words == 2:
        doubles = viewed(after(head, COUNTERS), np.float64)
        return doubles[0], doubles[1]
    return 0.0, 0.0


@inline
def count(ledger: Record, head: Pointer, show: np.float32, click: np.float32) -> None:
    if ledger.counter_words == 1:
        head[COUNTERS] += show
        head[COUNTERS + 1] += click
    elif ledger.counter_words == 2:
        doubles = viewed(after(head, COUNTERS), np.float64)
        doubles[0] += show
        doubles[1] += click


@inline
def score(ledger: Record, head: Pointer) -> float:
    show, click = counters(ledger, head)
    value: float = (show - click) * ledger.nonclk_coeff + click * ledger.click_coeff
    return value


@inline
def reaches_threshold(ledger: Record, head: Pointer) -> bool:
    value = (
        counters(ledger, head)[0] if ledger.admission == layout.BY_COUNT else score(ledger, head)
    )
    return bool(ledger.admission != layout.BY_CHANCE and value >= ledger.threshold)


@inline
def admit(ledger: Record, parts: Parts, head: Pointer, vectors: F32x2) -> None:
    """Give a row its initial vector."""
    vector = ledger.free_vector
    if vector == NONE:
        vector = ledger.used_vectors
        ledger.used_vectors += 1
    else:
        ledger.free_vector = viewed(row_of(vectors, vector), np.int32)[0]
    start(parts[1], row_of(vectors, vector), ledger.seed, viewed(head, np.uint64)[0], 1)
    viewed(head, np.int32)[VECTOR] = vector
    ledger.admitted += 1


@inline
def create(ledger: Record, parts: Parts, head: Pointer) -> None:
    """Fill a head that `gather` has claimed."""
    embed_w = COUNTERS + 2 * ledger.counter_words
    for word in range(COUNTERS, embed_w):
        head[word] = ZERO
    start(parts[0], after(head, embed_w), ledger.seed, viewed(head, np.uint64)[0], 0)


@inline
def prefetch_vector(heads: F32x2, vectors: F32x2, row: int) -> None:
    vector = row_of(vectors, max(0, viewed(row_of(heads, row), np.int32)[VECTOR]))
    prefetch(vector)
    prefetch(after(vector, vectors.shape[1] - 1))


@kernel
def pull(
    ledgers: Ledger,
    parts: Parts,
    index: U64,
    heads: F32x2,
    vectors: F32x2,
    keys: U64In,
    places: I32,
    rows_out: F32x2,
    counts_out: F32x2,
    training: bool,
) -> None:
    """Copy out the keys' rows, and set `places` to their numbers."""
    ledger, n, dim = ledgers[0], len(keys), rows_out.shape[1] - 1
    for i in range(n + AHEAD):
        if i < n:
            hashed = hash_of(ledger, keys[i])
            prefetch(row_of(index, home_of(ledger, hashed)))
            places[i] = hashed
        if i >= AHEAD:
            places[i - AHEAD] = candidate(ledger, index, places[i - AHEAD] & 0xFFFFFFFF)
    embed_w = COUNTERS + 2 * ledger.counter_words
    for i in range(n):
        prefetch(row_of(heads, max(0, places[min(i + AHEAD, n - 1)])))
        if dim:
            prefetch_vector(heads, vectors, max(0, places[min(i + AHEAD // 2, n - 1)]))
        key, row, out = keys[i], int(np.int64(places[i])), row_of(rows_out, i)
        if row != NONE and viewed(row_of(heads, row), np.uint64)[0] != key:
            row = places[i] = find(ledger, index, heads, key)[0]
        show, click, vector = 0.0, 0.0, NONE
        if row == NONE:
            out[0] = initial_weight(parts[0], ledger.seed, key, 0) if training else ZERO
        else:
            head = row_of(heads, row)
            out[0] = head[embed_w] if ledger.counter_words else ZERO
            vector = viewed(head, np.int32)[VECTOR]
            if len(counts_out):
                show, click = counters(ledger, head)
        if len(counts_out):
            counts_out[i, 0], counts_out[i, 1] = show, click
        if not dim:
            continue
        if row == NONE and training and ledger.admit_at_once:
            for column in range(1, 1 + dim):
                out[column] = initial_weight(parts[1], ledger.seed, key, column)
        else:
            embedx = row_of(vectors, max(0, vector))
            for column in range(dim):
                out[1 + column] = ZERO if vector == NONE else embedx[column]


@kernel
def gather(
    ledgers: Ledger,
    index: U64,
    heads: F32x2,
    touched: I32x2,
    sums: F32x2,
    merged: int,
    keys: U64In,
    places: I32In,
    counts: F32x2In,
    gradients: F32x2In,
) -> int:
    """Add one push to the `merged` keys gathered so far, and return their new number.

    Key i of those has its row and former stamp in touched[i], and its show, click and gradient in
    sums[i]. A new key claims a head, whose former stamp is FREE. No other value of a row changes.
    """
    ledger, n, width = ledgers[0], len(keys), gradients.shape[1]
    for i in range(n):
        later = min(i + AHEAD, n - 1)
        if places[later] == NONE:
            prefetch(row_of(index, home_of(ledger, hash_of(ledger, keys[later]))))
        else:
            prefetch(row_of(heads, places[later]))
        key, row = keys[i], int(np.int64(places[i]))
        if not (
            0 <= row < ledger.used_heads
            and viewed(row_of(heads, row), np.uint64)[0] == key
            and viewed(row_of(heads, row), np.int32)[STAMP] != FREE
        ):
            row, at = find(ledger, index, heads, key)
            if row == NONE:
                row = ledger.free_head
                if row == NONE:
                    row = ledger.used_heads
                    ledger.used_heads += 1
                else:
                    ledger.free_head = viewed(row_of(heads, row), np.int32)[0]
                words = viewed(row_of(heads, row), np.int32)
                words[STAMP], words[VECTOR] = FREE, NONE
                viewed(words, np.uint64)[0] = key
                enter(ledger, index, at, key, row)
        words = viewed(row_of(heads, row), np.int32)
        stamp, counted, gradient = words[STAMP], row_of(counts, i), row_of(gradients, i)
        if MERGING <= stamp < FREE:
            total = row_of(sums, stamp - MERGING)
            total[0] += counted[0]
            total[1] += counted[1]
            for column in range(width):
                total[2 + column] += gradient[column]
        else:
            words[STAMP] = MERGING + merged
            note, total = row_of(touched, merged), row_of(sums, merged)
            note[0], note[1], total[0], total[1] = row, stamp, counted[0], counted[1]
            for column in range(width):
                total[2 + column] = gradient[column]
            merged += 1
    return merged


@kernel
def update(
    ledgers: Ledger,
    parts: Parts,
    heads: F32x2,
    vectors: F32x2,
    touched: I32x2,
    sums: F32x2,
    merged: int,
    step: int,
    rate: np.float32,
) -> None:
    """Make one update of each gathered row."""
    ledger, dim = ledgers[0], parts[1].weights
    embed_w = COUNTERS + 2 * ledger.counter_words
    for i in range(merged):
        prefetch(row_of(heads, row_of(touched, min(i + AHEAD, merged - 1))[0]))
        if dim:
            prefetch_vector(heads, vectors, row_of(touched, min(i + AHEAD // 2, merged - 1))[0])
        note, total = row_of(touched, i), row_of(sums, i)
        head = row_of(heads, note[0])
        words = viewed(head, np.int32)
        if note[1] == FREE:
            create(ledger, parts, head)
        words[STAMP] = ledger.era
        if ledger.counter_words:
            count(ledger, head, total[0], total[1])
            apply(parts[0], 1, after(head, embed_w), after(total, 2), total[0], rate)
        if not dim:
            continue
        if words[VECTOR] == NONE:
            if ledger.admission == layout.BY_CHANCE:
                key = viewed(head, np.uint64)[0]
                is_due = uniform(ledger.seed ^ CHANCE_SEED, key, step) < ledger.threshold
            else:
                is_due = reaches_threshold(ledger, head)
            if is_due:
                admit(ledger, parts, head, vectors)
            # The gradient belongs to the vector only if the pull gave it, and not zeros.
            if not (note[1] == FREE and ledger.admit_at_once):
                continue
        apply(parts[1], dim, row_of(vectors, words[VECTOR]), after(total, 3), total[0], rate)
