"""A table's row limit, and the evicted keys that the next delta must list.

Each bucket has its share of `max_rows`. After a push, a bucket over its share evicts by (score,
key) down to 7/8 of it. That depends on the bucket's rows alone, not on the layout.
"""

import numpy as np

from pdtrain.core.arrays import F64, I32, I64, U64, F32x2, I32In, I32x2, I64x2
from pdtrain.core.buckets import BUCKETS, buckets_of
from pdtrain.core.jit import inline, kernel
from pdtrain.tables import layout
from pdtrain.tables.index import find, hash_of, home_of, remove
from pdtrain.tables.kernels import AHEAD, score
from pdtrain.tables.layout import NONE, STAMP, VECTOR, Ledger
from pdtrain.tables.pointers import prefetch, row_of, viewed
from pdtrain.tables.region import Region
from pdtrain.tables.store import Store


class RowLimit:
    def __init__(self, store: Store, max_rows: int, buckets: range) -> None:
        self._store, self._first = store, buckets.start
        self._shares = max_rows // BUCKETS + (np.array(buckets, np.int64) < max_rows % BUCKETS)
        self._sizes = np.zeros(len(buckets), np.int64)
        self._members = np.zeros((len(buckets), 0), np.int32)  # each bucket's rows, in no order
        self._born = Region(np.int32)  # by row: the era in which it was made; 0 if it was loaded
        # Only a key that some snapshot holds is noted when it goes, so these stay within the
        # size of the table however many keys pass through it.
        self._evicted: list[tuple[U64, I32]] = []  # keys, and when they were born
        self._in_snapshot = 0  # how many of those lots are older than the open snapshot
        self._saved_era = 0  # the latest era that a checkpoint holds, or is about to

    @property
    def bytes(self) -> int:
        evicted = sum(keys.nbytes + born.nbytes for keys, born in self._evicted)
        return self._members.nbytes + 4 * int(self._store.ledger["used_heads"]) + evicted

    def enrol(self, rows: I32, born: int) -> None:
        """Add new rows to their buckets."""
        buckets = buckets_of(self._keys(rows)) - self._first
        if len(rows) and not 0 <= buckets.min() <= buckets.max() < len(self._sizes):
            raise ValueError(f"table {self._store.name} got a key of another pserver's bucket")
        needed = (self._sizes + np.bincount(buckets, minlength=len(self._sizes))).max(initial=0)
        if needed > (width := self._members.shape[1]):
            ample = max(needed + needed // 16, min(2 * needed, self._shares.max() + 16))
            self._members = np.pad(self._members, ((0, 0), (0, ample - width)))
        _enrol(self._members, self._sizes, buckets, rows)
        self._born.reserve(int(self._store.ledger["used_heads"]))
        self._born.array[rows] = born

    def choose(self) -> I32:
        """Take the rows that must go out of their buckets. They are to be given to `evict`."""
        over = np.flatnonzero(self._sizes > self._shares)
        if not len(over):
            return np.empty(0, np.int32)
        excess = self._sizes[over] - (self._shares[over] - self._shares[over] // 8)
        chosen, most = np.empty(excess.sum(), np.int32), excess.max()
        _choose(
            self._store.ledgers,
            self._store.heads.array,
            self._members,
            self._sizes,
            np.stack([over, excess], axis=1),
            np.empty(most + 1),
            np.empty(most + 1, np.uint64),
            chosen,
        )
        return chosen

    def evict(self, rows: I32) -> None:
        store, born = self._store, self._born.array[rows]
        if (is_saved := born <= self._saved_era).any():
            self._evicted.append((self._keys(rows[is_saved]), born[is_saved]))
            if len(self._evicted) > self._in_snapshot + 256:
                keys, eras = zip(*self._evicted[self._in_snapshot :], strict=True)
                self._evicted[self._in_snapshot :] = [(np.concatenate(keys), np.concatenate(eras))]
        _evict(store.ledgers, store.index.array, store.heads.array, store.vectors.array, rows)

    def open_snapshot(self, era: int) -> list[U64]:
        """Return the keys of the last committed snapshot that have been evicted since."""
        self._saved_era, self._in_snapshot = era, len(self._evicted)
        return [keys for keys, _ in self._evicted]

    def close_snapshot(self, committed: bool, committed_era: int) -> None:
        lots = self._evicted[self._in_snapshot :] if committed else self._evicted
        kept = [(keys[born <= committed_era], born[born <= committed_era]) for keys, born in lots]
        self._evicted = [lot for lot in kept if len(lot[0])]
        self._saved_era, self._in_snapshot = committed_era, 0

    def _keys(self, rows: I32) -> U64:
        keys: U64 = self._store.heads.array.view(np.uint64)[rows, 0]
        return keys


@kernel
def _enrol(members: I32x2, sizes: I64, buckets: I64, rows: I32In) -> None:
    for i in range(len(rows)):
        members[buckets[i], sizes[buckets[i]]] = rows[i]
        sizes[buckets[i]] += 1


@inline
def _is_below(scores: F64, keys: U64, a: int, b: int) -> bool:
    return bool(scores[a] < scores[b] or (scores[a] == scores[b] and keys[a] < keys[b]))


@kernel
def _choose(
    ledgers: Ledger,
    heads: F32x2,
    members: I32x2,
    sizes: I64,
    plan: I64x2,
    scores: F64,
    keys: U64,
    chosen: I32,
) -> None:
    """For each (bucket, excess) of the plan, move its `excess` lowest rows to `chosen`.

    Those are found with a heap whose top is the highest of them. The row in hand is at `excess`.
    """
    done = 0
    for task in range(len(plan)):
        bucket, excess = plan[task, 0], plan[task, 1]
        rows, size, heap = row_of(members, bucket), sizes[bucket], row_of(chosen, done)
        scores[:excess] = np.inf  # stand-ins, which the first rows push out
        keys[:excess] = 0
        kept = 0
        for i in range(size):
            prefetch(row_of(heads, rows[min(i + AHEAD, size - 1)]))
            row = leaving = rows[i]
            scores[excess] = min(1e300, score(ledgers[0], row_of(heads, row)))
            keys[excess] = viewed(row_of(heads, row), np.uint64)[0]
            if i < excess or _is_below(scores, keys, excess, 0):
                leaving, at = heap[0], 0
                while 2 * at + 1 < excess:
                    child = 2 * at + 1
                    child += child + 1 < excess and _is_below(scores, keys, child, child + 1)
                    if not _is_below(scores, keys, excess, child):
                        break
                    scores[at], keys[at], heap[at] = scores[child], keys[child], heap[child]
                    at = child
                scores[at], keys[at], heap[at] = scores[excess], keys[excess], row
            if i >= excess:
                rows[kept] = leaving
                kept += 1
        sizes[bucket] = kept
        done += excess


@kernel
def _evict(ledgers: Ledger, index: U64, heads: F32x2, vectors: F32x2, rows: I32In) -> None:
    ledger = ledgers[0]
    for i in range(len(rows)):
        later = viewed(row_of(heads, rows[min(i + AHEAD, len(rows) - 1)]), np.uint64)[0]
        prefetch(row_of(index, home_of(ledger, hash_of(ledger, later))))
        words = viewed(row_of(heads, rows[i]), np.int32)
        remove(index, find(ledger, index, heads, viewed(words, np.uint64)[0])[1])
        if words[VECTOR] != NONE:
            viewed(row_of(vectors, words[VECTOR]), np.int32)[0] = ledger.free_vector
            ledger.free_vector = words[VECTOR]
            ledger.admitted -= 1
        words[STAMP], words[VECTOR], words[0] = layout.FREE, NONE, ledger.free_head
        ledger.free_head = rows[i]
        ledger.rows -= 1
