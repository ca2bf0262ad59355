"""A table's row limit, and the evicted keys that the next delta must list.

Each bucket has its quota of `max_rows`. After a push, a bucket over its quota evicts by (score,
key) down to 7/8 of it. That depends on the bucket's rows alone, not on the number of pservers.
"""

import numpy as np

from pdtrain.core.arrays import F64, I32, I64, U64, F32x2, I32In, I32x2, I64x2
from pdtrain.core.buckets import BUCKETS, buckets_of
from pdtrain.core.intrinsics.pointers import cast_to, prefetch, row_of
from pdtrain.core.jit import inline, kernel
from pdtrain.tables.kernels.index import find, hash_of, home_of, remove
from pdtrain.tables.kernels.row_operations import LOOKAHEAD, score
from pdtrain.tables.memory import layout
from pdtrain.tables.memory.growable_array import GrowableArray
from pdtrain.tables.memory.layout import NONE, VECTOR, VERSION, MetaArray
from pdtrain.tables.memory.row_storage import RowStorage


class RowLimit:
    """Keeps a table within `max_rows` by evicting the rows of the lowest score."""

    def __init__(self, storage: RowStorage, max_rows: int, buckets: range) -> None:
        self._storage, self._first = storage, buckets.start
        self._max_rows, self._buckets = max_rows, buckets
        self._quotas = max_rows // BUCKETS + (np.array(buckets, np.int64) < max_rows % BUCKETS)
        self._sizes = np.zeros(len(buckets), np.int64)
        self._members = np.zeros((len(buckets), 0), np.int32)  # each bucket's rows, in no order
        self._created = GrowableArray(np.int32)  # by row: the table's version then; 0 if loaded
        # An evicted key is listed only if some snapshot holds it, so the list never outgrows the
        # table, however many keys pass through.
        self._evicted: list[tuple[U64, I32]] = []  # keys, and the versions that created them
        self._in_snapshot = 0  # how many of those groups are older than the open snapshot
        self._saved_version = 0  # the latest version that a checkpoint holds, or is about to

    @property
    def bytes(self) -> int:
        evicted = sum(keys.nbytes + created.nbytes for keys, created in self._evicted)
        return self._members.nbytes + 4 * int(self._storage.meta["used_headers"]) + evicted

    def emptied(self) -> "RowLimit":
        """Return the same limit, for a table whose rows will all be added again."""
        return RowLimit(self._storage, self._max_rows, self._buckets)

    def add_rows(self, rows: I32, created: int) -> None:
        """Add new rows to their buckets."""
        buckets = buckets_of(self._keys(rows)) - self._first
        if len(rows) and not 0 <= buckets.min() <= buckets.max() < len(self._sizes):
            raise ValueError(f"table {self._storage.name} got a key of another pserver's bucket")
        needed = (self._sizes + np.bincount(buckets, minlength=len(self._sizes))).max(initial=0)
        if needed > (width := self._members.shape[1]):
            capacity = max(needed + needed // 16, min(2 * needed, self._quotas.max() + 16))
            self._members = np.pad(self._members, ((0, 0), (0, capacity - width)))
        _add_to_buckets(self._members, self._sizes, buckets, rows)
        self._created.reserve(int(self._storage.meta["used_headers"]))
        self._created.array[rows] = created

    def choose_victims(self) -> I32:
        """Take the rows that must be evicted out of their buckets, and return them for `evict`."""
        over = np.flatnonzero(self._sizes > self._quotas)
        if not len(over):
            return np.empty(0, np.int32)
        excess = self._sizes[over] - (self._quotas[over] - self._quotas[over] // 8)
        chosen, most = np.empty(excess.sum(), np.int32), excess.max()
        _choose_victims(
            self._storage.meta_array,
            self._storage.headers.array,
            self._members,
            self._sizes,
            np.stack([over, excess], axis=1),
            np.empty(most + 1),
            np.empty(most + 1, np.uint64),
            chosen,
        )
        return chosen

    def evict(self, rows: I32) -> None:
        storage, created = self._storage, self._created.array[rows]
        if (is_saved := created <= self._saved_version).any():
            self._evicted.append((self._keys(rows[is_saved]), created[is_saved]))
            if len(self._evicted) > self._in_snapshot + 256:
                keys, versions = zip(*self._evicted[self._in_snapshot :], strict=True)
                self._evicted[self._in_snapshot :] = [
                    (np.concatenate(keys), np.concatenate(versions))
                ]
        remove_rows(storage, rows)

    def open_snapshot(self, version: int) -> list[U64]:
        """Return the keys of the last committed snapshot that have been evicted since."""
        self._saved_version, self._in_snapshot = version, len(self._evicted)
        return [keys for keys, _ in self._evicted]

    def close_snapshot(self, committed: bool, committed_version: int) -> None:
        groups = self._evicted[self._in_snapshot :] if committed else self._evicted
        kept = [
            (keys[created <= committed_version], created[created <= committed_version])
            for keys, created in groups
        ]
        self._evicted = [group for group in kept if len(group[0])]
        self._saved_version, self._in_snapshot = committed_version, 0

    def _keys(self, rows: I32) -> U64:
        keys: U64 = self._storage.headers.array.view(np.uint64)[rows, 0]
        return keys


def remove_rows(storage: RowStorage, rows: I32) -> None:
    arrays = storage.index.array, storage.headers.array, storage.vectors.array
    _evict(storage.meta_array, *arrays, rows)


@kernel
def _add_to_buckets(members: I32x2, sizes: I64, buckets: I64, rows: I32In) -> None:
    for i in range(len(rows)):
        members[buckets[i], sizes[buckets[i]]] = rows[i]
        sizes[buckets[i]] += 1


@inline
def _is_below(scores: F64, keys: U64, a: int, b: int) -> bool:
    return bool(scores[a] < scores[b] or (scores[a] == scores[b] and keys[a] < keys[b]))


@kernel
def _choose_victims(
    meta_array: MetaArray,
    headers: F32x2,
    members: I32x2,
    sizes: I64,
    plan: I64x2,
    scores: F64,
    keys: U64,
    chosen: I32,
) -> None:
    """For each (bucket, excess) of the plan, move its `excess` lowest rows to `chosen`.

    They are found with a max-heap. Index `excess` of `scores` and `keys` holds the current row.
    """
    done = 0
    for item in range(len(plan)):
        bucket, excess = plan[item, 0], plan[item, 1]
        rows, size, heap = row_of(members, bucket), sizes[bucket], row_of(chosen, done)
        scores[:excess] = np.inf  # placeholders, which the first rows replace
        keys[:excess] = 0
        kept = 0
        for i in range(size):
            prefetch(row_of(headers, rows[min(i + LOOKAHEAD, size - 1)]))
            row = leaving = rows[i]
            scores[excess] = min(1e300, score(meta_array[0], row_of(headers, row)))
            keys[excess] = cast_to(row_of(headers, row), np.uint64)[0]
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
def _evict(meta_array: MetaArray, index: U64, headers: F32x2, vectors: F32x2, rows: I32In) -> None:
    meta = meta_array[0]
    for i in range(len(rows)):
        later = cast_to(row_of(headers, rows[min(i + LOOKAHEAD, len(rows) - 1)]), np.uint64)[0]
        prefetch(row_of(index, home_of(meta, hash_of(meta, later))))
        words = cast_to(row_of(headers, rows[i]), np.int32)
        remove(index, find(meta, index, headers, cast_to(words, np.uint64)[0])[1])
        if words[VECTOR] != NONE:
            cast_to(row_of(vectors, words[VECTOR]), np.int32)[0] = meta.free_vector
            meta.free_vector = words[VECTOR]
            meta.admitted -= 1
        words[VERSION], words[VECTOR], words[0] = layout.FREE, NONE, meta.free_header
        meta.free_header = rows[i]
        meta.rows -= 1
