"""A table that holds only what a prediction reads. It has no optimizer state.

    header   key (2 words), vector, embed_w, and show and click where the model reads those
    vector   embedx, for an admitted row

The index is that of a table in training. A free header or vector starts with the next free one.
"""

import secrets

import numpy as np

from pdtrain.core.arrays import I32, U8, U64, F32In, F32x2, F32x2In, U8In, U64In
from pdtrain.core.intrinsics.floatwise import copy_floats, copy_or_clear
from pdtrain.core.intrinsics.pointers import Pointer, advance, cast_to, prefetch, row_of
from pdtrain.core.jit import inline, kernel
from pdtrain.tables.kernels.index import candidate, find, hash_of, home_of, insert, remove
from pdtrain.tables.kernels.row_operations import LOOKAHEAD
from pdtrain.tables.memory.growable_array import GrowableArray
from pdtrain.tables.memory.layout import FREE, META, NONE, SEGMENT, SEGMENT_ROWS, MetaArray, Struct
from pdtrain.tables.row_chunks import RowChunk

_VECTOR, _EMBED_W, _COUNTS = 2, 3, 4  # words of a header


class WeightTable:
    """A map from keys to weights. Several threads may read it, while none changes it."""

    def __init__(self, dim: int, with_counts: bool) -> None:
        self.dim, self.with_counts = dim, with_counts
        self._index = GrowableArray(np.uint64)
        self._headers = GrowableArray(np.float32, _COUNTS + 2 * with_counts)
        self._vectors = GrowableArray(np.float32, max(1, dim))
        self._meta_array = np.zeros(1, META)
        self._meta = meta = self._meta_array[0]
        meta["free_header"], meta["free_vector"], meta["segments"] = NONE, NONE, 1
        meta["salt"] = secrets.randbits(64)  # so that crafted keys cannot fill one segment
        self._reserve(1, 1)

    @property
    def rows(self) -> int:
        return int(self._meta["rows"])

    @property
    def places(self) -> int:
        """The number of headers, free ones included."""
        return int(self._meta["used_headers"])

    def read(self, keys: U64, rows: F32x2, counts: F32x2, *, keep_others: bool = False) -> I32:
        """Copy out the keys' rows, and their counts if the table has any. Return their places.

        A key that it lacks has the place NONE, and reads as zeros unless `keep_others`.
        """
        if rows.shape != (len(keys), 1 + self.dim) or len(counts) != len(keys) * self.with_counts:
            raise ValueError(f"{rows.shape} cannot take {len(keys)} rows of dim {self.dim}")
        places = np.empty(len(keys), np.int32)
        _read(*self._arrays(), keys, keep_others, places, rows, counts)
        return places

    def find(self, keys: U64) -> I32:
        places = np.empty(len(keys), np.int32)
        _find(*self._arrays()[:3], keys, places)
        return places

    def put(self, chunk: RowChunk) -> None:
        """Add a chunk's rows, or replace those with the same keys."""
        self._reserve(len(chunk["keys"]), len(chunk["embedx"]))
        _put(*self._arrays(), chunk["keys"], *self._weights_of(chunk))

    def remove(self, keys: U64) -> None:
        _remove(*self._arrays(), keys)

    def differs(self, chunk: RowChunk, places: I32) -> np.typing.NDArray[np.bool_]:
        """Say of each row whether it is new or has other bits. `places` are from `find`."""
        found = np.empty(len(places), np.uint8)
        _differs(self._headers.array, self._vectors.array, places, *self._weights_of(chunk), found)
        return found.view(np.bool_)

    def keys_at(self, places: np.typing.NDArray[np.intp]) -> U64:
        """Return the keys at those of the places that are not free."""
        headers = self._headers.array
        used = places[headers.view(np.int32)[places, _VECTOR] != FREE]
        keys: U64 = headers.view(np.uint64)[used, 0]
        return keys

    def chunk(self, start: int, stop: int) -> RowChunk:
        """Return rows in the order in which they were added. None may have been removed."""
        headers = self._headers.array[start:stop]
        vectors = headers.view(np.int32)[:, _VECTOR]
        counts = {"show": headers[:, -2], "click": headers[:, -1]} if self.with_counts else {}
        return counts | {
            "keys": headers.view(np.uint64)[:, 0].copy(),
            "embed_w": headers[:, _EMBED_W].copy(),
            "admitted": vectors != NONE,
            "embedx": self._vectors.array.take(vectors[vectors != NONE], axis=0)[:, : self.dim],
        }

    def _arrays(self) -> tuple[MetaArray, U64, F32x2, F32x2]:
        return self._meta_array, self._index.array, self._headers.array, self._vectors.array

    def _weights_of(self, chunk: RowChunk) -> tuple[F32In, F32x2In, U8In, F32x2In]:
        rows, admitted, embedx = len(chunk["keys"]), chunk["admitted"], chunk["embedx"]
        shape = (np.count_nonzero(admitted), self.dim)
        if not len(chunk["embed_w"]) == len(admitted) == rows or embedx.shape != shape:
            raise ValueError("the arrays of a chunk do not fit each other")  # kernels check nothing
        counts = np.empty((rows * self.with_counts, 2), np.float32)
        if self.with_counts:
            counts[:, 0], counts[:, 1] = chunk["show"], chunk["click"]
        return chunk["embed_w"], counts, admitted.view(np.uint8), embedx

    def _reserve(self, rows: int, vectors: int) -> None:
        self._index.reserve(((self.places + rows) // SEGMENT_ROWS + 2) * SEGMENT)
        self._headers.reserve(self.places + rows)
        self._vectors.reserve(int(self._meta["used_vectors"]) + vectors)


@inline
def _find_all(meta: Struct, index: U64, headers: F32x2, keys: U64In, places: I32) -> None:
    """Each loop prefetches what it will need some keys later."""
    n = len(keys)
    for i in range(n):
        prefetch(row_of(index, home_of(meta, hash_of(meta, keys[min(i + LOOKAHEAD, n - 1)]))))
        places[i] = candidate(meta, index, hash_of(meta, keys[i]))
    for i in range(n):
        prefetch(row_of(headers, max(0, places[min(i + LOOKAHEAD, n - 1)])))
        if places[i] != NONE and cast_to(row_of(headers, places[i]), np.uint64)[0] != keys[i]:
            places[i] = find(meta, index, headers, keys[i])[0]


@inline
def _vector_of(headers: F32x2, place: int) -> int:
    return NONE if place == NONE else int(cast_to(row_of(headers, place), np.int32)[_VECTOR])


@inline
def _free_vector(meta: Struct, vectors: F32x2, words: Pointer) -> None:
    if words[_VECTOR] != NONE:
        cast_to(row_of(vectors, words[_VECTOR]), np.int32)[0] = meta.free_vector
        meta.free_vector, words[_VECTOR] = words[_VECTOR], NONE


@kernel
def _find(meta_array: MetaArray, index: U64, headers: F32x2, keys: U64In, places: I32) -> None:
    _find_all(meta_array[0], index, headers, keys, places)


@kernel
def _read(
    meta_array: MetaArray,
    index: U64,
    headers: F32x2,
    vectors: F32x2,
    keys: U64In,
    keep_others: bool,
    places: I32,
    rows: F32x2,
    counts: F32x2,
) -> None:
    n, dim = len(keys), rows.shape[1] - 1
    _find_all(meta_array[0], index, headers, keys, places)
    for i in range(n):
        prefetch(row_of(vectors, max(0, _vector_of(headers, places[min(i + LOOKAHEAD, n - 1)]))))
        is_found = places[i] != NONE
        if keep_others and not is_found:
            continue
        header, vector = row_of(headers, max(0, places[i])), _vector_of(headers, places[i])
        rows[i, 0] = header[_EMBED_W] if is_found else 0
        source = row_of(vectors, max(0, vector))
        copy_or_clear(dim, (advance(row_of(rows, i), 1), source, vector != NONE))
        if len(counts):
            copy_or_clear(2, (row_of(counts, i), advance(header, _COUNTS), is_found))


@kernel
def _put(
    meta_array: MetaArray,
    index: U64,
    headers: F32x2,
    vectors: F32x2,
    keys: U64In,
    embed_w: F32In,
    counts: F32x2In,
    admitted: U8In,
    embedx: F32x2In,
) -> None:
    meta, n, taken = meta_array[0], len(keys), 0
    for i in range(n):
        prefetch(row_of(index, home_of(meta, hash_of(meta, keys[min(i + LOOKAHEAD, n - 1)]))))
        soon = hash_of(meta, keys[min(i + LOOKAHEAD // 2, n - 1)])
        prefetch(row_of(headers, max(0, candidate(meta, index, soon))))
        place, at = find(meta, index, headers, keys[i])
        if place == NONE:
            place = meta.free_header
            if place == NONE:
                place = meta.used_headers
                meta.used_headers += 1
            else:
                meta.free_header = cast_to(row_of(headers, place), np.int32)[0]
            cast_to(row_of(headers, place), np.uint64)[0] = keys[i]
            cast_to(row_of(headers, place), np.int32)[_VECTOR] = NONE
            insert(meta, index, at, keys[i], place)
        header = row_of(headers, place)
        words, header[_EMBED_W] = cast_to(header, np.int32), embed_w[i]
        if len(counts):
            header[_COUNTS], header[_COUNTS + 1] = counts[i, 0], counts[i, 1]
        if not admitted[i]:
            _free_vector(meta, vectors, words)
            continue
        if words[_VECTOR] == NONE and meta.free_vector == NONE:
            words[_VECTOR] = meta.used_vectors
            meta.used_vectors += 1
        elif words[_VECTOR] == NONE:
            words[_VECTOR] = meta.free_vector
            meta.free_vector = cast_to(row_of(vectors, meta.free_vector), np.int32)[0]
        copy_floats(embedx.shape[1], (row_of(vectors, words[_VECTOR]), row_of(embedx, taken)))
        taken += 1


@kernel
def _remove(meta_array: MetaArray, index: U64, headers: F32x2, vectors: F32x2, keys: U64In) -> None:
    meta, n = meta_array[0], len(keys)
    for i in range(n):
        prefetch(row_of(index, home_of(meta, hash_of(meta, keys[min(i + LOOKAHEAD, n - 1)]))))
        place, at = find(meta, index, headers, keys[i])
        if place != NONE:
            remove(index, at)
            words = cast_to(row_of(headers, place), np.int32)
            _free_vector(meta, vectors, words)
            words[_VECTOR], words[0], meta.free_header = FREE, meta.free_header, place
            meta.rows -= 1


@inline
def _other_bits(count: int, one: Pointer, other: Pointer) -> bool:
    bits = 0
    for at in range(count):
        bits |= cast_to(one, np.int32)[at] ^ cast_to(other, np.int32)[at]
    return bits != 0


@kernel
def _differs(
    headers: F32x2,
    vectors: F32x2,
    places: I32,
    embed_w: F32In,
    counts: F32x2In,
    admitted: U8In,
    embedx: F32x2In,
    found: U8,
) -> None:
    n, taken = len(places), 0
    for i in range(n):
        prefetch(row_of(headers, max(0, places[min(i + LOOKAHEAD, n - 1)])))
        soon = _vector_of(headers, places[min(i + LOOKAHEAD // 2, n - 1)])
        prefetch(row_of(vectors, max(0, soon)))
        header, vector = row_of(headers, max(0, places[i])), _vector_of(headers, places[i])
        differs = places[i] == NONE or (vector != NONE) != (admitted[i] != 0)
        differs |= _other_bits(1, advance(header, _EMBED_W), row_of(embed_w, i))
        if len(counts):
            differs |= _other_bits(2, advance(header, _COUNTS), row_of(counts, i))
        if admitted[i] and not differs:
            differs = _other_bits(embedx.shape[1], row_of(vectors, vector), row_of(embedx, taken))
        found[i] = differs
        taken += admitted[i] != 0
