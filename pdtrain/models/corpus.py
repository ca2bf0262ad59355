"""Finding the best items for queries among all of a corpus, exactly, a block at a time."""

from typing import NamedTuple

import numpy as np

from pdtrain.core.arrays import F32, I64, U64, F32x2, F32x2In, I64In, I64x2, U64In
from pdtrain.core.batch import Batch
from pdtrain.core.intrinsics.pointers import Pointer, row_of
from pdtrain.core.jit import inline, kernel
from pdtrain.models.layers.graph import ScratchMatrix
from pdtrain.models.matrix.multiplier import Multiplier
from pdtrain.recipe.data import Data
from pdtrain.recipe.schema import Recipe

RANKED = 20  # the most places that a metric looks at
_QUERIES, _ITEMS = 256, 1024  # of a block of scores, which stays in the cache
_RUN = 64  # scores that are compared at once with a query's worst so far
_LOW, _SIGN = (1 << 32) - 1, (1 << 31) - 1
_NOTHING = np.iinfo(np.int64).min


class Excluded(NamedTuple):
    """The items that each query must not get: row r has keys[starts[r] : stops[r]]."""

    keys: U64
    starts: I64
    stops: I64

    @classmethod
    def of(cls, batch: Batch, data: Data) -> "Excluded":
        """Take all keys of the slot `data.exclude`, however short its `max_length`."""
        if data.exclude is None:
            return cls(batch.keys[:0], *np.zeros((2, len(batch)), np.int64))
        return cls(batch.keys, *batch.key_ranges(data.slots.index(data.exclude), len(data.slots)))


class Corpus:
    """The vectors of all items. Of two with the same score, the earlier is the better."""

    def __init__(self, vectors: F32x2, identities: U64, excluded_as: U64) -> None:
        """An item has the key `identities` as a target, and `excluded_as` in an exclusion."""
        self._vectors, self._identities, self._excluded_as = vectors, identities, excluded_as
        self._scores = ScratchMatrix(_ITEMS)
        self._sorted_identities = np.sort(identities)

    def best(self, multiply: Multiplier, queries: F32x2, count: int, excluded: Excluded) -> I64x2:
        """Return each query's best items by their places, in order, and then -1 if too few."""
        heaps = np.full((len(queries), count), _NOTHING)
        for first in range(0, len(queries), _QUERIES):
            own = slice(first, first + _QUERIES)
            some, floors = queries[own], np.full(_QUERIES, -np.inf, np.float32)
            for start in range(0, len(self._vectors), _ITEMS):
                items = self._vectors[start : start + _ITEMS]
                scores = self._scores.rows(_QUERIES).ravel()[: len(some) * len(items)]
                scores = multiply(some, items.T, scores.reshape(len(some), -1))
                _keep_best(
                    scores, start, self._excluded_as, excluded.keys, excluded.starts[own],
                    excluded.stops[own], floors, heaps[own],
                )  # fmt: skip
        heaps.sort(axis=1)
        return np.where(heaps == _NOTHING, -1, _LOW - (heaps & _LOW))[:, ::-1]

    def can_exclude(self, keys: U64) -> bool:
        return bool(np.isin(keys, self._excluded_as).any())

    def hits(self, multiply: Multiplier, queries: F32x2, batch: Batch, recipe: Recipe) -> F32x2:
        """Return a row of flags for each query: its item is listed, is the best, the second…"""
        slots = recipe.data.slots
        rows, places = batch.last_keys(slots.index(recipe.model.item[0]), len(slots))
        best = self.best(multiply, queries, RANKED, Excluded.of(batch, recipe.data))[rows]
        targets, known = batch.keys[places], self._sorted_identities
        hits = np.zeros((len(batch), 1 + RANKED), np.float32)
        hits[rows, 0] = known.take(known.searchsorted(targets), mode="clip") == targets
        hits[rows, 1:] = (self._identities[best] == targets[:, None]) & (best >= 0)
        return hits


@kernel
def _keep_best(
    scores: F32x2In,
    first_item: int,
    excluded_as: U64In,
    excluded: U64In,
    starts: I64In,
    stops: I64In,
    floors: F32,
    heaps: I64x2,
) -> None:
    """Each query's heap has its worst entry first, and `floors` that entry's score.

    An entry is a score above its item, as an integer that is larger for the better one.
    """
    for query in range(len(scores)):
        row, heap = row_of(scores, query), row_of(heaps, query)
        for run in range(0, scores.shape[1], _RUN):
            end, floor, is_better = min(run + _RUN, scores.shape[1]), floors[query], False
            for at in range(run, end):
                is_better |= row[at] > floor
            for at in range(run, end if is_better else run):
                is_wanted = row[at] > floors[query]
                for each in range(starts[query], stops[query] if is_wanted else 0):
                    is_wanted &= excluded[each] != excluded_as[first_item + at]
                if is_wanted:
                    bits = _in_order(int(np.float32(row[at] + 0).view(np.int32)))
                    _replace_least(heap, heaps.shape[1], bits << 32 | _LOW - first_item - at)
                    if heap[0] != _NOTHING:
                        floors[query] = np.int32(_in_order(heap[0] >> 32)).view(np.float32)


@inline
def _in_order(bits: int) -> int:
    """Turn a float's bits into an integer that sorts as the float does, or back."""
    return bits ^ _SIGN if bits < 0 else bits


@inline
def _replace_least(heap: Pointer, size: int, entry: int) -> None:
    at, child = 0, 1
    while child < size:
        child += child + 1 < size and heap[child + 1] < heap[child]
        if heap[child] >= entry:
            break
        heap[at], at, child = heap[child], child, 2 * child + 1
    heap[at] = entry
