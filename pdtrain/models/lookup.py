"""The distinct keys of a batch, table by table, and where each key of the batch is among them."""

import msgspec
import numpy as np

from pdtrain.core.arrays import I64, U32, U64, F32In, F32x2, I32In, I64In, U64In
from pdtrain.core.batch import Batch
from pdtrain.core.buckets import BUCKET_SHIFT, BUCKETS, SPREAD
from pdtrain.core.intrinsics.pointers import cast_to, row_of
from pdtrain.core.jit import inline, kernel
from pdtrain.recipe.schema import Recipe

_NO_CLICKS = np.empty(0, np.float32)
_ONE = np.uint64(1)
_CLICK = 1 << 32
ANY_LENGTH = 1 << 31  # the `max_length` of an embedding that has none


class TableKeys(msgspec.Struct, gc=False):
    """A batch's distinct keys of one table, with their counts."""

    keys: U64  # distinct, by bucket, and so grouped by the pserver that owns them
    splits: list[int]  # pserver p owns keys[splits[p] : splits[p + 1]]
    counts: F32x2  # show and click


class Lookup(msgspec.Struct, gc=False):
    """The distinct keys of a batch, and the index of each of the batch's keys among them.

    Both lists are in the order of `recipe.tables`. No array is shared with another lookup.
    """

    tables: list[TableKeys]
    # For each key of the batch, its index in the table's keys. Set for those that it reads.
    indexes: list[U32]


class LookupBuilder:
    """Makes the lookup of a batch. It keeps scratch space, so one thread uses it at a time."""

    def __init__(self, recipe: Recipe) -> None:
        self._slot_count = len(recipe.data.slots)
        self._has_clicks = recipe.target.is_flag
        lengths = [max_lengths(recipe, table) for table in recipe.tables]
        self._slots = [(np.flatnonzero(each), each[each > 0]) for each in lengths]
        self._targets = None  # of `two_tower`: the table that counts them, and their slot
        if table := recipe.target_table:
            slot = recipe.data.slots.index(recipe.model.item[0])
            self._targets = list(recipe.tables).index(table), slot
        self._reserve(0)

    def _reserve(self, keys: int) -> None:
        self._firsts = np.empty(keys, np.uint32)
        self._hash_map = np.empty(2 << keys.bit_length(), np.uint32)

    def lookup(self, batch: Batch, pservers: int) -> Lookup:
        size = len(batch.keys)
        if size > len(self._firsts):
            self._reserve(size + size // 8)
        clicks = batch.labels if self._has_clicks else _NO_CLICKS
        found = Lookup([], [])
        for slots, lengths in self._slots:
            index, splits = np.empty(size, np.uint32), np.empty(pservers + 1, np.int64)
            keys, counts = np.empty(size, np.uint64), np.empty((size, 2), np.float32)
            count = _dedupe(
                batch.keys, batch.offsets, len(batch), self._slot_count, slots, lengths, clicks,
                self._hash_map, self._firsts, index, splits, keys, counts,
            )  # fmt: skip
            found.tables.append(TableKeys(keys[:count], splits.tolist(), counts[:count]))
            found.indexes.append(index)
        if self._targets:
            table, slot = self._targets
            targets = found.indexes[table][batch.last_keys(slot, self._slot_count)[1]]
            counts = found.tables[table].counts
            counts[:, 1] = np.bincount(targets, minlength=len(counts))
        return found


def max_lengths(recipe: Recipe, table: str) -> I64:
    """Return for each slot how many of its last keys the table is asked for."""
    lengths = dict.fromkeys(recipe.data.slots, 0)
    for each in recipe.model.embeddings.values():
        for slot in each.slots if each.table == table else ():
            lengths[slot] = max(lengths[slot], each.max_length or ANY_LENGTH)
    return np.array(list(lengths.values()), np.int64)


@inline
def key_range(offsets: I32In, first_cell: int, cells: int, max_length: int) -> tuple[int, int]:
    """Return where the last keys of some consecutive cells (one row's slots) start and stop."""
    if len(offsets):
        stop = int(offsets[first_cell + cells])
        return max(int(offsets[first_cell]), stop - max_length), stop
    return first_cell, first_cell + cells


@inline
def _bucket(key: np.uint64) -> np.uint64:
    return (key * SPREAD) >> BUCKET_SHIFT


@kernel
def _dedupe(
    keys: U64In,
    offsets: I32In,
    rows: int,
    slot_count: int,
    slots: I64In,
    lengths: I64In,
    clicks: F32In,
    hash_map: U32,
    firsts: U32,
    index: U32,
    splits: I64,
    distinct: U64,
    counts: F32x2,
) -> int:
    # With all keys of all slots in one table, a row's keys are one run.
    is_one_run = 0 < len(slots) == slot_count
    for length in lengths:
        is_one_run &= length == ANY_LENGTH
    runs, run = (1, slot_count) if is_one_run else (len(slots), 1)
    bits = 1
    while 1 << bits < 2 * len(keys):
        bits += 1
    shift, mask = np.uint64(64 - bits), np.uint64((1 << bits) - 1)

    # `hash_map` leads to where a key first occurs. An empty entry reads as the key's own position,
    # so old and new keys end the probe alike: the CPU could not predict a branch between them.
    hash_map[: 1 << bits] = 0xFFFFFFFF
    count = np.uint64(0)
    for row in range(rows):
        for each in range(runs):
            start, stop = key_range(offsets, row * slot_count + slots[each], run, lengths[each])
            for at in range(np.uint64(start), np.uint64(stop)):
                key = keys[at]
                entry = ((key ^ (key >> np.uint64(32))) * SPREAD) >> shift
                while keys[min(hash_map[entry], np.uint32(at))] != key:
                    entry = (entry + _ONE) & mask
                hash_map[entry] = index[at] = min(hash_map[entry], np.uint32(at))
            for at in range(np.uint64(start), np.uint64(stop)):
                firsts[count] = at
                count += np.uint64(index[at] == at)

    # A counting sort by bucket. From here on, `hash_map` maps a first position to its rank.
    next_ranks = np.zeros(BUCKETS + 1, np.uint32)
    for number in range(count):
        next_ranks[_bucket(keys[firsts[number]]) + _ONE] += 1
    for bucket in range(BUCKETS):
        next_ranks[bucket + 1] += next_ranks[bucket]
    for pserver in range(len(splits)):
        splits[pserver] = next_ranks[-(-pserver * BUCKETS // (len(splits) - 1))]
    tallies = cast_to(row_of(counts, 0), np.int64)  # shows + clicks × 2^32, until the end
    for number in range(count):
        first = firsts[number]
        key = keys[first]
        rank = hash_map[first] = next_ranks[_bucket(key)]
        next_ranks[_bucket(key)] = rank + 1
        distinct[rank], tallies[number] = key, 0
    for row in range(rows):
        tally = 1 + _CLICK if len(clicks) and clicks[row] > 0.5 else 1
        for each in range(runs):
            start, stop = key_range(offsets, row * slot_count + slots[each], run, lengths[each])
            for at in range(np.uint64(start), np.uint64(stop)):
                rank = index[at] = hash_map[index[at]]
                tallies[rank] += tally
    halves, floats = cast_to(tallies, np.int32), row_of(counts, 0)
    for at in range(2 * splits[-1]):
        floats[at] = halves[at]
    return int(splits[-1])
