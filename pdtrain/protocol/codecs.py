"""Float32 rows at half width, as `cluster.wire` may have them travel. Dense blocks are rows too."""

import math
from collections.abc import Sequence

import numpy as np

from pdtrain.core.arrays import F32, F32x2
from pdtrain.protocol.frames import Array, MalformedFrame
from pdtrain.recipe.cluster import Wire


def join_arrays(arrays: Sequence[Array]) -> F32:
    """Return the bytes of contiguous arrays as words, with each array padded to 8 bytes."""
    joined, at = np.zeros(sum(_padded(each.nbytes) for each in arrays), np.uint8), 0
    for array in arrays:
        joined[at : at + array.nbytes] = array.reshape(-1).view(np.uint8)
        at += _padded(array.nbytes)
    return joined.view(np.float32)


class ArrayReader:
    """Takes apart what `join_arrays` has joined. It takes no length on trust."""

    def __init__(self, words: F32) -> None:
        self.rest = words

    def take(self, dtype: type[np.generic], *shape: int) -> Array:
        size = _padded(math.prod(shape) * np.dtype(dtype).itemsize) // 4
        if min(shape) < 0 or size > len(self.rest):
            raise MalformedFrame(f"expected an array of {np.dtype(dtype)} and shape {shape}")
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken.view(dtype)[: math.prod(shape)].reshape(shape)


def _padded(size: int) -> int:
    return size + -size % 8


class Codec:
    """Turns rows into the arrays that travel, and back. This one is bf16."""

    def __init__(self) -> None:
        from pdtrain.protocol import half_precision

        self._half = half_precision

    def narrow(self, rows: F32x2) -> list[Array]:
        halves = np.empty(rows.shape, np.uint16)
        self._half.to_bf16(rows, halves)
        return [halves]

    def widen(self, arrays: ArrayReader, shape: tuple[int, int]) -> F32x2:
        halves = arrays.take(np.uint16, *shape)
        self._half.from_bf16(halves, rows := np.empty(shape, np.float32))
        return rows


class _Fp16(Codec):
    def narrow(self, rows: F32x2) -> list[Array]:
        halves, exponents = np.empty(rows.shape, np.uint16), np.empty(len(rows), np.int8)
        self._half.to_fp16(rows, halves, exponents)
        return [halves, exponents]

    def widen(self, arrays: ArrayReader, shape: tuple[int, int]) -> F32x2:
        halves, exponents = arrays.take(np.uint16, *shape), arrays.take(np.int8, shape[0])
        self._half.from_fp16(halves, exponents, rows := np.empty(shape, np.float32))
        return rows


def codec_for(wire: Wire) -> Codec | None:
    """Return None for rows that travel as they are."""
    return None if wire == "fp32" else {"fp16": _Fp16, "bf16": Codec}[wire]()
