"""One thread's matrix product, in blocks that stay in the cache.

A matrix is an address, with the bytes from one row to the next and from one column to the next.
"""

import numpy as np

from pdtrain.core.arrays import F32
from pdtrain.core.jit import inline
from pdtrain.models.matrix.simd import (
    FLOAT,
    LONG_ROW,
    PANEL_WIDTH,
    SQUARE,
    TILE_COLUMNS,
    TILE_ROWS,
    VECTOR,
    copy_float,
    copy_panel_row,
    copy_vector,
    full_tile,
    long_row_tile,
    narrow_tile,
    one_row_tile,
    transpose_square,
)

Matrix = tuple[int, int, int]

# A block of `a` is _ROWS × _DEPTH, and one of `b` is _DEPTH × _COLUMNS. No bit depends on them.
_ROWS, _DEPTH, _COLUMNS = 96, 256, 1024
_FEW_ROWS = 4 * TILE_ROWS  # these do not repay a copy of `b`
# Rows that lie a multiple of this apart crowd into few cache sets. So a copy's are a line longer.
_CROWDED, _LINE = 2048, 64
_ROW_STEP, _PANEL_STEP = FLOAT * _DEPTH + _LINE, FLOAT * PANEL_WIDTH * _DEPTH + _LINE
_STRIP_STEP = FLOAT * TILE_COLUMNS * _DEPTH + _LINE
# Where a thread's workspace has a row of zeros, the copy of a block of `b`, and that of `a`.
_ZEROS_AT = 0
_B_AT = _ZEROS_AT + FLOAT * LONG_ROW
_A_AT = _B_AT + _STRIP_STEP * _COLUMNS // TILE_COLUMNS
_WORKSPACE_BYTES = _A_AT + _PANEL_STEP * _ROWS // TILE_ROWS

NO_FLOOR = np.float32(-np.inf)


def new_workspace() -> F32:
    floats = np.zeros((_WORKSPACE_BYTES + 64) // FLOAT, np.float32)
    return floats[-floats.ctypes.data % 64 // FLOAT :]


@inline
def corner(matrix: Matrix, row: int, column: int) -> Matrix:
    """Return the part of a matrix that starts at this row and column."""
    return matrix[0] + row * matrix[1] + column * matrix[2], matrix[1], matrix[2]


@inline
def pack(source: Matrix, rows: int, columns: int, target: int, step: int) -> None:
    """Copy a matrix to where its columns are adjacent, and its rows `step` bytes apart."""
    address, down, across = source
    done_rows = done_columns = 0
    if across == FLOAT:
        done_rows, done_columns = rows, columns - columns % VECTOR
        for row in range(rows):
            for at in range(0, FLOAT * done_columns, FLOAT * VECTOR):
                copy_vector(address + row * down + at, target + row * step + at)
    elif down == FLOAT:
        done_rows, done_columns = rows - rows % SQUARE, columns - columns % SQUARE
        for column in range(0, done_columns, SQUARE):
            for row in range(0, done_rows, SQUARE):
                square = address + row * down + column * across
                transpose_square(square, across, target + row * step + column * FLOAT, step)
    for column in range(done_columns if done_rows == rows else 0, columns):
        for row in range(done_rows if column < done_columns else 0, rows):
            copy_float(address + row * down + column * across, target + row * step + column * FLOAT)


@inline
def _pack_strips(b: Matrix, depth: int, columns: int, target: int) -> int:
    """Copy the whole strips of `TILE_COLUMNS` adjacent columns, and return their columns.

    It reads along the rows, since memory gives long runs soonest.
    """
    strips, step = columns // TILE_COLUMNS if b[2] == FLOAT else 0, FLOAT * TILE_COLUMNS
    for level in range(depth):
        for strip in range(strips):
            source, to = b[0] + level * b[1] + strip * step, target + level * step
            for at in range(0, step, FLOAT * VECTOR):
                copy_vector(source + at, to + strip * _STRIP_STEP + at)
    return strips * TILE_COLUMNS


@inline
def _pack_panels(a: Matrix, rows: int, depth: int, target: int) -> None:
    """Copy a matrix into panels of `TILE_ROWS` rows, in the order in which a tile reads them."""
    whole = max(0, rows - PANEL_WIDTH + TILE_ROWS) // TILE_ROWS if a[1] == FLOAT else 0
    for level in range(depth):
        source, to = a[0] + level * a[2], target + level * FLOAT * PANEL_WIDTH
        for panel in range(whole):
            copy_panel_row(source + panel * FLOAT * TILE_ROWS, to + panel * _PANEL_STEP)
    for row in range(whole * TILE_ROWS, rows):
        to = target + row // TILE_ROWS * _PANEL_STEP + row % TILE_ROWS * FLOAT
        for level in range(depth):
            copy_float(a[0] + row * a[1] + level * a[2], to + level * FLOAT * PANEL_WIDTH)


@inline
def _tiles(
    a: Matrix,
    panel_step: int,
    b: tuple[int, int],
    start: tuple[int, int],
    out: Matrix,
    shape: tuple[int, int, int],
    floor: np.float32,
) -> None:
    """Compute up to `TILE_COLUMNS` columns of a block. `a` is the first of its panels."""
    (rows, depth, columns), row = shape, 0
    while row < rows:
        height = min(TILE_ROWS, rows - row)
        left = a[0] + row // TILE_ROWS * panel_step + row % TILE_ROWS * a[1], a[1], a[2]
        begin, to = (start[0] + row * start[1], start[1]), (out[0] + row * out[1], out[1])
        if columns < TILE_COLUMNS:
            for column in range(0, columns, VECTOR):
                at = FLOAT * column
                narrow_tile(
                    left, (b[0] + at, b[1]), (begin[0] + at, begin[1]), (to[0] + at, to[1]),
                    (height, depth, columns - column), floor,
                )  # fmt: skip
        elif height > 2:
            full_tile(left, b, begin, to, (height, depth, columns), floor)
        else:
            height = 1
            one_row_tile(left, b, begin, to, (height, depth, columns), floor)
        row += height


@inline
def multiply_blocks(
    a: Matrix,
    b: Matrix,
    bias: int,
    floor: np.float32,
    out: Matrix,
    shape: tuple[int, int, int],
    workspace: int,
) -> None:
    """out = max(floor, bias + a · b). `shape` has the rows, the depth and the columns.

    `bias` is the address of a row, or 0. A sum that is deeper than a block goes on from `out`.
    """
    rows, depth, columns = shape
    b_step, copy_of_a = FLOAT * TILE_COLUMNS, workspace + _A_AT
    reads_b_in_place = rows <= _FEW_ROWS and b[2] == FLOAT
    # A single row only waits for `b`, which long runs bring from memory soonest.
    done = columns - columns % LONG_ROW if rows == 1 and reads_b_in_place else 0
    for at in range(0, FLOAT * done, FLOAT * LONG_ROW):
        start = bias + at if bias else workspace + _ZEROS_AT, 0
        long_row_tile(a, (b[0] + at, b[1]), start, (out[0] + at, 0), shape, floor)
    for first_column in range(done, columns, _COLUMNS):
        end_column = min(columns, first_column + _COLUMNS)
        for level in range(0, max(1, depth), _DEPTH):
            levels = min(_DEPTH, depth - level)
            floor_here = floor if level + levels == depth else NO_FLOOR
            wanted = 0 if reads_b_in_place else end_column - first_column
            packed = _pack_strips(corner(b, level, first_column), levels, wanted, workspace + _B_AT)
            for row in range(0, rows, _ROWS):
                height, left = min(_ROWS, rows - row), corner(a, row, level)
                panel_step = TILE_ROWS * a[1]
                if a[2] != FLOAT:
                    _pack_panels(left, height, levels, copy_of_a)
                    left, panel_step = (copy_of_a, FLOAT, FLOAT * PANEL_WIDTH), _PANEL_STEP
                elif a[1] % _CROWDED == 0 and columns > 4 * TILE_COLUMNS:
                    pack(left, height, levels, copy_of_a, _ROW_STEP)
                    left, panel_step = (copy_of_a, _ROW_STEP, FLOAT), TILE_ROWS * _ROW_STEP
                for column in range(first_column, end_column, TILE_COLUMNS):
                    width = min(TILE_COLUMNS, end_column - column)
                    source, to = corner(b, level, column), corner(out, row, column)
                    strip = (column - first_column) // TILE_COLUMNS
                    right = workspace + _B_AT + strip * _STRIP_STEP, b_step
                    if reads_b_in_place and width == TILE_COLUMNS:
                        right = source[0], source[1]
                    elif row == 0 and column >= first_column + packed:
                        pack(source, levels, width, right[0], b_step)
                    start = bias + FLOAT * column if bias else workspace + _ZEROS_AT, 0
                    start = (to[0], to[1]) if level else start
                    _tiles(left, panel_step, right, start, to, (height, levels, width), floor_here)
