"""Whole rows as flat float32, for the rounds of `geo`.

    show, click, admitted (0 or 1), embed_w and its state, embedx and its state

A row that is not admitted shows the vector that it would be given. So the difference between two
states holds what was learnt, and never an initial value.
"""

import numpy as np

from pdtrain.core.arrays import F32x2, F32x2In, I32In, I32x2, U64In
from pdtrain.core.jit import inline, kernel
from pdtrain.tables import layout
from pdtrain.tables.kernels import AHEAD, admit, count, counters, create, reaches_threshold
from pdtrain.tables.layout import COUNTERS, FREE, NONE, STAMP, VECTOR, Ledger, Parts, Record
from pdtrain.tables.pointers import Pointer, after, prefetch, row_of, viewed
from pdtrain.tables.rules import ONE, ZERO, flushed, ftrl_weight, settled, start

ADMITTED, WEIGHTS = 2, 3  # columns of a state


@inline
def _copy(source: Pointer, target: Pointer, words: int) -> None:
    for word in range(words):
        target[word] = source[word]


@inline
def _merge(part: Record, words: Pointer, delta: Pointer, share: np.float32) -> None:
    n, rule = part.weights, part.rule
    # State moves by the same share as the weights, so that rates fall only as fast as they learn.
    is_sum = rule in (layout.ADAGRAD, layout.PADDLE_ADAGRAD, layout.STD_ADAGRAD)
    for i in range(n, part.words):
        value = flushed(words[i] + share * delta[i])
        is_negative = -np.inf < value < 0  # late deltas can overshoot a square or a power
        words[i] = ZERO if is_negative and (is_sum or i >= 2 * n) else value
    for i in range(n):
        weight = words[i] + share * delta[i]
        if rule == layout.FTRL and part.lr and words[2 * n + i]:  # it follows from the state
            weight = ftrl_weight(part, words[n + i], words[2 * n + i], part.lr)
        words[i] = settled(part, weight)


@kernel
def read_states(
    ledgers: Ledger,
    parts: Parts,
    heads: F32x2,
    vectors: F32x2,
    keys: U64In,
    places: I32In,
    out: F32x2,
) -> None:
    ledger = ledgers[0]
    for i in range(len(keys)):
        prefetch(row_of(heads, places[min(i + AHEAD, len(keys) - 1)]))
        state, vector = row_of(out, i), NONE
        embed_w, embedx = after(state, WEIGHTS), after(state, WEIGHTS + parts[0].words)
        if places[i] == NONE:
            state[0], state[1], state[ADMITTED] = ZERO, ZERO, ledger.admit_at_once
            start(parts[0], embed_w, ledger.seed, keys[i], 0)
        else:
            head = row_of(heads, places[i])
            vector = viewed(head, np.int32)[VECTOR]
            state[0], state[1] = counters(ledger, head)
            state[ADMITTED] = ZERO if vector == NONE else ONE
            _copy(after(head, COUNTERS + 2 * ledger.counter_words), embed_w, parts[0].words)
        if vector == NONE:
            start(parts[1], embedx, ledger.seed, keys[i], 1)
        else:
            _copy(row_of(vectors, vector), embedx, parts[1].words)


@kernel
def write_states(
    ledgers: Ledger, parts: Parts, heads: F32x2, vectors: F32x2, touched: I32x2, states: F32x2In
) -> None:
    """Fill the heads that `gather` has claimed."""
    ledger = ledgers[0]
    for i in range(len(states)):
        head, state = row_of(heads, touched[i, 0]), row_of(states, i)
        viewed(head, np.int32)[STAMP] = ledger.era
        create(ledger, parts, head)
        count(ledger, head, state[0], state[1])
        embed_w = after(head, COUNTERS + 2 * ledger.counter_words)
        _copy(after(state, WEIGHTS), embed_w, parts[0].words)
        if state[ADMITTED] and parts[1].weights:
            admit(ledger, parts, head, vectors)
            vector = row_of(vectors, viewed(head, np.int32)[VECTOR])
            _copy(after(state, WEIGHTS + parts[0].words), vector, parts[1].words)


@kernel
def merge_states(
    ledgers: Ledger,
    parts: Parts,
    heads: F32x2,
    vectors: F32x2,
    touched: I32x2,
    counts: F32x2In,
    deltas: F32x2In,
    share: np.float32,
) -> None:
    """Add deltas to the gathered rows. A row that a lane has admitted is admitted here too."""
    ledger = ledgers[0]
    for i in range(len(deltas)):
        prefetch(row_of(heads, touched[min(i + AHEAD, len(deltas) - 1), 0]))
        head, delta = row_of(heads, touched[i, 0]), row_of(deltas, i)
        words = viewed(head, np.int32)
        if touched[i, 1] == FREE:
            create(ledger, parts, head)
        words[STAMP] = ledger.era
        count(ledger, head, counts[i, 0], counts[i, 1])
        embed_w = after(head, COUNTERS + 2 * ledger.counter_words)
        _merge(parts[0], embed_w, after(delta, WEIGHTS), share)
        is_bare = words[VECTOR] == NONE and parts[1].weights > 0
        if is_bare and (delta[ADMITTED] > 0 or reaches_threshold(ledger, head)):
            admit(ledger, parts, head, vectors)
        if words[VECTOR] != NONE:
            embedx = row_of(vectors, words[VECTOR])
            _merge(parts[1], embedx, after(delta, WEIGHTS + parts[0].words), share)
