"""The distinct keys of a batch, table by table, and where each key of the batch is among them."""

from dataclasses import dataclass

import numpy as np

from pdtrain.core.arrays import I64, U32, U64, F32In, F32x2, I32In, I64In, U64In
from pdtrain.core.batch import Batch
from pdtrain.core.buckets import BUCKET_BITS, BUCKET_SHIFT, SPREAD
from pdtrain.core.jit import inline, kernel
from pdtrain.recipe.schema import Recipe

_NO_CLICKS = np.empty(0, np.float32)
_CLICK = 1 << 32  # a key's tally is shows + clicks × this


@dataclass(slots=True)
class TableKeys:
    keys: U64  # distinct, grouped by the pserver that owns them
    splits: list[int]  # pserver p owns keys[splits[p] : splits[p + 1]]
    counts: F32x2  # show and click


@dataclass(slots=True)
class Lookup:
    """Both lists are in the order of `recipe.tables`. No array is shared with another lookup."""

    tables: list[TableKeys]
    # For each key of the batch, its index in the table's keys. Set for the table's slots only.
    indexes: list[U32]


def needs_counts(recipe: Recipe, table: str) -> bool:
    """Say whether the model reads this table's show and click."""
    embeddings = recipe.model.embeddings.values()
    return any(each.table == table and each.output == "cvm" for each in embeddings)


class KeyFinder:
    """Makes lookups. It keeps scratch space, so one thread uses it at a time."""

    def __init__(self, recipe: Recipe) -> None:
        self._slot_count = len(recipe.data.slots)
        self._has_clicks = recipe.model.task == "binary"
        self._slots = []
        for table in recipe.tables:
            embeddings = [each for each in recipe.model.embeddings.values() if each.table == table]
            names = {name for each in embeddings for name in each.slots}
            self._slots.append(np.flatnonzero([name in names for name in recipe.data.slots]))
        self._reserve(0)

    def _reserve(self, keys: int) -> None:
        self._seen = np.empty(keys + 2, np.uint64)
        self._tallies = np.empty(keys + 2, np.int64)
        self._cells = np.empty(4 << keys.bit_length(), np.uint32)

    def lookup(self, batch: Batch, pservers: int) -> Lookup:
        size = len(batch.keys)
        if size + 2 > len(self._seen):
            self._reserve(size + size // 8)
        clicks = batch.labels if self._has_clicks else _NO_CLICKS
        found = Lookup([], [])
        for slots in self._slots:
            index, splits = np.empty(size, np.uint32), np.zeros(pservers + 1, np.int64)
            keys, counts = _dedupe(
                batch.keys, batch.offsets, len(batch), self._slot_count, slots, clicks,
                self._cells, self._seen, self._tallies, index, splits,
            )  # fmt: skip
            found.tables.append(TableKeys(keys, splits.tolist(), counts))
            found.indexes.append(index)
        return found


@inline
def key_range(offsets: I32In, first_cell: int, cells: int) -> tuple[int, int]:
    """Return where the keys of some consecutive cells (one row's slots) start and stop."""
    if len(offsets):
        return int(offsets[first_cell]), int(offsets[first_cell + cells])
    return first_cell, first_cell + cells


@inline
def _owner(key: np.uint64, pservers: int) -> np.uint64:
    return (((key * SPREAD) >> BUCKET_SHIFT) * np.uint64(pservers)) >> np.uint64(BUCKET_BITS)


@kernel
def _dedupe(
    keys: U64In,
    offsets: I32In,
    rows: int,
    slot_count: int,
    slots: I64In,
    clicks: F32In,
    cells: U32,
    seen: U64,
    tallies: I64,
    index: U32,
    splits: I64,
) -> tuple[U64, F32x2]:
    # With all slots in one table, a row's keys are one run.
    runs, run = (1, slot_count) if 0 < len(slots) == slot_count else (len(slots), 1)
    bits = 1
    while 1 << bits < 3 * len(keys):
        bits += 1
    shift, mask = np.uint64(64 - bits), np.uint64((1 << bits) - 1)
    cells[: 1 << bits] = 0
    tallies[: len(keys) + 2] = 0
    # An empty cell holds 0, and seen[0] is the key being sought, so one comparison ends the probe
    # for old and new keys alike. Whether a key is new is a coin toss: nothing branches on it.
    free = np.uint32(1)
    for row in range(rows):
        tally = 1 + _CLICK if len(clicks) and clicks[row] > 0.5 else 1
        for each in range(runs):
            start, stop = key_range(offsets, row * slot_count + slots[each], run)
            for at in range(np.uint64(start), np.uint64(stop)):
                key = seen[0] = keys[at]
                cell = ((key ^ (key >> np.uint64(32))) * SPREAD) >> shift
                while seen[cells[cell]] != key:
                    cell = (cell + np.uint64(1)) & mask
                is_new = np.uint32(cells[cell] == 0)
                number = np.uint32(cells[cell] + free * is_new)
                cells[cell], seen[free], index[at] = number, key, number
                tallies[number] += tally
                free = np.uint32(free + is_new)

    pservers = len(splits) - 1
    for old in range(np.uint32(1), free):
        splits[_owner(seen[old], pservers) + np.uint64(1)] += 1
    cursors = np.empty(pservers, np.uint32)
    for pserver in range(pservers):
        cursors[pserver] = splits[pserver]
        splits[pserver + 1] += splits[pserver]
    distinct = np.empty(splits[pservers], np.uint64)
    counts = np.empty((splits[pservers], 2), np.float32)
    for old in range(np.uint32(1), free):
        owner = _owner(seen[old], pservers)
        new = cells[old] = cursors[owner]
        cursors[owner] = new + 1
        distinct[new] = seen[old]
        counts[new, 0], counts[new, 1] = tallies[old] & (_CLICK - 1), tallies[old] >> 32
    for row in range(rows):
        for each in range(runs):
            start, stop = key_range(offsets, row * slot_count + slots[each], run)
            for at in range(np.uint64(start), np.uint64(stop)):
                index[at] = cells[index[at]]
    return distinct, counts
