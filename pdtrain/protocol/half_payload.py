"""A step's payload at half width. Keys, flags and counts stay exact."""

from collections.abc import Sequence

import numpy as np

from pdtrain.core.arrays import F32
from pdtrain.protocol.codecs import ArrayReader, Codec, join_arrays
from pdtrain.protocol.frames import Array, MalformedFrame
from pdtrain.tables.packed_rows import HEADER_WORDS, parts_of


def narrow(codec: Codec, payload: F32, at: int, has_counts: Sequence[bool]) -> F32:
    """Narrow the packed rows of each table, from `at` on. What is before and after them stays."""
    arrays: list[Array] = [payload[:at]]
    for counts in has_counts:
        rows, vectors, width, dim = payload[at : at + HEADER_WORDS].view(np.int32).tolist()
        leading, flags, first_vector, end = parts_of(at, (rows, vectors, width, dim), counts)
        arrays += [
            payload[at:leading],
            *codec.narrow(payload[leading:flags].reshape(rows, width)),
            payload[flags:first_vector],
            *codec.narrow(payload[first_vector:][: vectors * dim].reshape(vectors, dim)),
        ]
        at = end
    return join_arrays([*arrays, payload[at:]])


def widen(
    codec: Codec,
    payload: F32,
    dense_shape: tuple[int, int],
    shapes: Sequence[tuple[int, int]],
    has_counts: Sequence[bool],
) -> F32:
    """Return a payload as it was at full width. `shapes` has each table's `width` and `dim`."""
    arrays = ArrayReader(payload)
    parts = [codec.widen(arrays, dense_shape).reshape(-1)]
    for shape, counts in zip(shapes, has_counts, strict=True):
        rows, vectors, width, dim = header = tuple(arrays.take(np.int32, HEADER_WORDS).tolist())
        if (width, dim) != shape or not 0 <= vectors <= rows <= 2 * len(payload):
            raise MalformedFrame("its rows do not have the table's shape")
        leading, flags, first_vector, end = parts_of(0, header, counts)
        words = np.zeros(end, np.float32)
        words[HEADER_WORDS:leading] = arrays.take(np.float32, leading - HEADER_WORDS)
        words[leading:flags] = codec.widen(arrays, (rows, width)).reshape(-1)
        words[flags:first_vector] = arrays.take(np.float32, first_vector - flags)
        words[first_vector:][: vectors * dim] = codec.widen(arrays, (vectors, dim)).reshape(-1)
        words[:HEADER_WORDS].view(np.int32)[:] = header
        parts.append(words)
    return np.concatenate([*parts, arrays.rest])
