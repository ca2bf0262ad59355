"""The map from keys to rows: open addressing in segments that split one at a time.

An entry is 32 bits of the key's hash above its row + 1, or 0 where there is none. So no key means
"free", and a split reads no row. A row stays where it is for life. Nothing that a table computes
depends on where that is.
"""

import numpy as np

from pdtrain.core.arrays import U64, F32x2
from pdtrain.core.jit import inline
from pdtrain.tables import layout
from pdtrain.tables.layout import NONE, SEGMENT, SEGMENT_BITS, SEGMENT_ROWS, Record
from pdtrain.tables.pointers import first_match, row_of, viewed

WITHIN = layout.SEGMENT - 1
LINE = 8  # the entries of one cache line. A search starts at the first of them
HOME = layout.SEGMENT - LINE
LOW = np.uint64(0xFFFFFFFF)
HALF = np.uint64(32)


@inline
def mix(word: np.uint64) -> np.uint64:
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@inline
def hash_of(ledger: Record, key: np.uint64) -> int:
    return int(np.int64(mix(key ^ ledger.salt) >> HALF))


@inline
def home_of(ledger: Record, hashed: int) -> int:
    """Return the entry at which the search for a hash starts."""
    segment: int = (hashed >> SEGMENT_BITS) & ledger.mask
    segment &= ledger.mask >> (segment >= ledger.segments)  # its segment has not been split yet
    return int((segment << SEGMENT_BITS) | (hashed & HOME))


@inline
def following(at: int) -> int:
    return (at & ~WITHIN) | ((at + 1) & WITHIN)


@inline
def probe(ledger: Record, index: U64, hashed: int) -> int:
    """Return the first entry of a search that has this hash or is empty."""
    at = home_of(ledger, hashed)
    offset: int = first_match(row_of(index, at), hashed)
    while offset == LINE:
        at = following(at + LINE - 1)
        offset = first_match(row_of(index, at), hashed)
    return at + offset


@inline
def candidate(ledger: Record, index: U64, hashed: int) -> int:
    """Return the first row with this hash, or NONE. It is nearly always the key's own."""
    return int(np.int64(row_of(index, probe(ledger, index, hashed))[0] & LOW)) - 1


@inline
def find(ledger: Record, index: U64, heads: F32x2, key: np.uint64) -> tuple[int, int]:
    """Return the key's row and entry, or NONE and the entry that it would take."""
    hashed = hash_of(ledger, key)
    entries, at = row_of(index, 0), probe(ledger, index, hashed)
    while entries[at]:
        if entries[at] >> HALF == np.uint64(hashed):
            row = int(np.int64(entries[at] & LOW)) - 1
            if viewed(row_of(heads, row), np.uint64)[0] == key:
                return row, at
        at = following(at)
    return NONE, at


@inline
def enter(ledger: Record, index: U64, at: int, key: np.uint64, row: int) -> None:
    """Fill the entry that `find` gave. The index must have room for two more segments."""
    entries = row_of(index, 0)
    entries[at] = (np.uint64(hash_of(ledger, key)) << HALF) | np.uint64(row + 1)
    ledger.rows += 1
    if ledger.rows <= ledger.segments * SEGMENT_ROWS:
        return
    if ledger.segments > ledger.mask:
        ledger.mask = 2 * ledger.mask + 1
    old = row_of(index, (ledger.segments & (ledger.mask >> 1)) * SEGMENT)
    ledger.segments += 1
    spare, count = row_of(index, ledger.segments * SEGMENT), 0
    for position in range(SEGMENT):
        spare[count] = old[position]
        count += old[position] != 0
        old[position] = 0
    for position in range(count):
        at = probe(ledger, index, int(np.int64(spare[position] >> HALF)))
        while entries[at]:
            at = following(at)
        entries[at] = spare[position]
        spare[position] = 0


@inline
def remove(index: U64, hole: int) -> None:
    """Empty an entry, and move back the later ones whose search would have ended at it."""
    entries, at = row_of(index, 0), following(hole)
    while entries[at]:
        displaced = (at - (np.int64(entries[at] >> HALF) & HOME)) & WITHIN
        if displaced >= (at - hole) & WITHIN:
            entries[hole] = entries[at]
            hole = at
        at = following(at)
    entries[hole] = 0
