"""Matrix products for layers, cut into parts that threads take as they come.

A part is some of the outputs, never some of a sum. The caller takes parts too, and waits only for
those that a helper has begun, so a helper that gets no core delays nothing.
"""

import queue
import threading
import weakref
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from pdtrain.core.arrays import F32, I64, ArraySpec, F32In, I64In
from pdtrain.core.intrinsics import atomics
from pdtrain.core.jit import inline, kernel
from pdtrain.models.matrix.blocks import NO_FLOOR, corner, multiply_blocks, new_workspace
from pdtrain.models.matrix.simd import FLOAT, TILE_COLUMNS, TILE_ROWS

_LEAST_PART = 1 << 20  # multiply-adds. Less is done sooner than another core has the factors
_LEAST_PART_ROWS = 96  # each part copies its columns of `b`, which fewer rows do not repay
_PATIENCE = 2000  # how often a helper looks for a part before it sleeps: about a millisecond
_UNCLAIMED, _UNFINISHED = 0, 16  # counters of parts, in cache lines of their own
_NO_BIAS = np.empty(0, np.float32)

# A stack of matrices is its address, and its steps in bytes: to the next matrix, row and column.
_PRODUCT = np.dtype(
    [(name, "i8", 4) for name in ("a", "b", "out", "shape")]
    + [("parts", "i8", 3), ("bias", "i8"), ("floor", "f4")],
    align=True,
)
_Product = Annotated[NDArray[np.void], ArraySpec(_PRODUCT)]
_Matrix = Annotated[NDArray[np.float32], ArraySpec("float32", 2, strided=True)]
_MatrixIn = Annotated[NDArray[np.float32], ArraySpec("float32", 2, readonly=True, strided=True)]
_NO_MATRIX = np.empty((0, 0), np.float32)
_ONE_MATRIX = np.array([1, 0, 0, 0])  # how many each stack has, then each one's step to the next


class Multiplier:
    """Multiplies float32 matrices on up to `threads` threads. It has one caller at a time."""

    def __init__(self, threads: int = 1) -> None:
        self.threads = threads
        self._product, self._counters = np.zeros(1, _PRODUCT), np.zeros(32, np.int64)
        self._workspace = new_workspace()
        self._helpers = 0  # each is started by the first product that has a part for it
        self._sleepers: list[None] = []
        self._calls: queue.SimpleQueue[bool] = queue.SimpleQueue()
        weakref.finalize(self, self._calls.put, False)

    def __call__(
        self, a: F32, b: F32, out: F32, bias: F32 = _NO_BIAS, *, relu: bool = False
    ) -> F32:
        """Set `out` to bias + a · b, through a ReLU if asked, and return it.

        The three are matrices, or stacks of as many. `a` and `b` may be any views, such as `x.T`.
        Each output adds its products to its bias one by one, in order, whatever the shapes.
        """
        if self.threads > 1:
            self._call_helpers(min(self.threads, a.size * out.shape[-1] // _LEAST_PART) - 1)
        first, stack = out, _ONE_MATRIX
        if out.ndim == 3:
            if not len(a) == len(b) == len(out):
                raise ValueError("the matrices do not fit each other")
            if not len(out):
                return out
            stack = np.array([len(out), a.strides[0], b.strides[0], out.strides[0]])
            a, b, first = a[0], b[0], out[0]
        _multiply(
            a, b, first, stack, bias, relu, self.threads,
            self._product, self._counters, self._workspace,
        )  # fmt: skip
        return out

    def _call_helpers(self, wanted: int) -> None:
        while self._helpers < wanted:
            shared = self._product, self._counters, self._calls, self._sleepers
            threading.Thread(target=_help, args=shared, name="multiply", daemon=True).start()
            self._helpers += 1
        for _ in range(wanted - self._helpers + len(self._sleepers)):
            self._sleepers.pop()
            self._calls.put(True)


def _help(
    product: _Product, counters: I64, calls: queue.SimpleQueue[bool], sleepers: list[None]
) -> None:
    workspace, is_called = new_workspace(), True
    while is_called:
        nothing = _NO_MATRIX, _NO_MATRIX, _NO_MATRIX, _ONE_MATRIX, _NO_BIAS, False, 0
        _multiply(*nothing, product, counters, workspace)
        sleepers.append(None)
        is_called = calls.get()
    calls.put(False)  # the multiplier is gone: tell the next helper


@inline
def _locate(matrix: _MatrixIn, step: int, place: Any) -> None:
    place[0], place[1] = matrix.ctypes.data, step
    place[2], place[3] = matrix.strides


@inline
def _describe(
    a: _MatrixIn,
    b: _MatrixIn,
    out: _Matrix,
    stack: I64In,
    bias: F32In,
    relu: bool,
    threads: int,
    product: Any,
) -> int:
    """Write a product down for all threads, and return into how many parts it is cut."""
    count, (rows, columns), depth = stack[0], out.shape, a.shape[1]
    if (
        a.shape != (rows, depth)
        or b.shape != (depth, columns)
        or (len(bias) != 0 and len(bias) != columns)
        or (rows > 0 and columns > 1 and out.strides[1] != FLOAT)
    ):
        raise ValueError("the matrices do not fit each other")
    _locate(a, stack[1], product.a)
    _locate(b, stack[2], product.b)
    _locate(out, stack[3], product.out)
    product.shape[0], product.shape[1], product.shape[2] = count, rows, depth
    product.shape[3] = columns
    product.bias = bias.ctypes.data if len(bias) else 0
    product.floor = 0 if relu else NO_FLOOR
    most = max(1, min(threads, count * rows * depth * columns // _LEAST_PART))
    by_count = max(1, min(most, count))
    by_rows = max(1, min(most // by_count, rows // _LEAST_PART_ROWS))
    by_columns = max(1, min(most // by_count // by_rows, columns // TILE_COLUMNS))
    product.parts[0], product.parts[1], product.parts[2] = by_count, by_rows, by_columns
    return int(by_count * by_rows * by_columns)


@inline
def _share(size: int, unit: int, part: int, parts: int) -> tuple[int, int]:
    """Return the start and the length of one of about equal parts, which are cut between units."""
    units = (size + unit - 1) // unit
    start = units * part // parts * unit
    return start, min(size, units * (part + 1) // parts * unit) - start


@kernel
def _multiply(
    left: _MatrixIn,
    right: _MatrixIn,
    result: _Matrix,
    stack: I64In,
    bias: F32In,
    relu: bool,
    threads: int,
    described: _Product,
    counters: I64,
    workspace: F32,
) -> None:
    """Compute parts: the caller until its product is done, a helper until it is long idle.

    A helper gives no `threads`, and no product.
    """
    product, new_parts, idle = described[0], 0, 0
    if threads:
        new_parts = _describe(left, right, result, stack, bias, relu, threads, product)
        atomics.write(counters, _UNFINISHED, new_parts)
        atomics.write(counters, _UNCLAIMED, new_parts)
    while atomics.read(counters, _UNFINISHED) if new_parts else idle < _PATIENCE:
        is_open = atomics.read(counters, _UNCLAIMED) > 0
        part = atomics.decrement(counters, _UNCLAIMED) if is_open else -1
        if part < 0:
            atomics.yield_core()
            idle += 1
            continue
        # The description cannot change while this part is unfinished.
        a, b, out, shape, parts = product.a, product.b, product.out, product.shape, product.parts
        first, count = _share(shape[0], 1, part // parts[2] // parts[1], parts[0])
        row, rows = _share(shape[1], TILE_ROWS, part // parts[2] % parts[1], parts[1])
        column, columns = _share(shape[3], TILE_COLUMNS, part % parts[2], parts[2])
        for each in range(first, first + count):
            multiply_blocks(
                corner((a[0] + each * a[1], a[2], a[3]), row, 0),
                corner((b[0] + each * b[1], b[2], b[3]), 0, column),
                product.bias + FLOAT * column if product.bias else 0,
                product.floor,
                corner((out[0] + each * out[1], out[2], FLOAT), row, column),
                (rows, shape[2], columns),
                int(np.int64(workspace.ctypes.data)),
            )
        atomics.decrement(counters, _UNFINISHED)
        idle = 0
