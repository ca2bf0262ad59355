"""Rows, or their gradients, packed into a run of 4-byte words as they travel.

    header    four integers: the rows, the vectors, `width` and `dim`
    counts    show and click of each row, where they are wanted
    leading   the first `width` floats of each row: its `embed_w`, or else the whole row
    flags     a byte for each row, which says whether it has a vector. None if `dim` is 0
    vectors   the other `dim` floats of the rows that have one, in order

Most keys are rare, and have no vector. Their zeros need not travel, nor their gradients, which the
table would drop. Every kernel that reads or writes packed rows finds their parts by `parts_of`.
"""

import numpy as np

from pdtrain.core.arrays import F32, I8, F32In, F32x2, F32x2In, I8In
from pdtrain.core.intrinsics.floatwise import copy_floats, copy_or_clear
from pdtrain.core.intrinsics.pointers import advance, cast_to, row_of
from pdtrain.core.jit import inline, kernel

HEADER_WORDS = 4
SPARE_WORDS = HEADER_WORDS + 2  # with padding
NO_COUNTS, NO_FLAGS = np.empty((0, 2), np.float32), np.empty(0, np.int8)

Header = tuple[int, int, int, int]


@inline
def parts_of(at: int, header: Header, has_counts: bool) -> tuple[int, int, int, int]:
    """Return where the leading floats, the flags and the vectors start, and the even end."""
    rows, vectors, width, dim = header
    leading = at + HEADER_WORDS + 2 * rows * has_counts
    flags = leading + rows * width
    first_vector = flags + (rows + 3) // 4 * (dim > 0)
    return leading, flags, first_vector, (first_vector + vectors * dim + 1) & -2


def words_per_row(width: int) -> int:
    """With `SPARE_WORDS`, this bounds the size of packed rows that are `width` floats wide."""
    return width + 3


@inline
def read_header(words: F32In, at: int) -> Header:
    header = cast_to(row_of(words, at), np.int32)
    return header[0] + 0, header[1] + 0, header[2] + 0, header[3] + 0


@inline
def finish(words: F32, at: int, header: Header, has_counts: bool) -> int:
    """Write the header and the padding of rows that are in place, and return their end."""
    _, flags, first_vector, end = parts_of(at, header, has_counts)
    integers = cast_to(row_of(words, at), np.int32)
    integers[0], integers[1], integers[2], integers[3] = header
    for spare in range(4 * flags + header[0], 4 * first_vector):
        cast_to(row_of(words, 0), np.int8)[spare] = 0
    words[first_vector + header[1] * header[3] : end] = 0
    return end


# The flags are too irregular for the CPU to predict, so no kernel branches on them.


@kernel
def pack(
    rows: F32x2In, counts: F32x2In, has_vector: I8In, start: int, stop: int, out: F32, at: int
) -> int:
    """Pack rows[start:stop] with their counts into out[at:], and return the end.

    Without `has_vector` the rows stay whole.
    """
    count, kept, dim = stop - start, 0, rows.shape[1] - 1 if len(has_vector) else 0
    width = rows.shape[1] - dim
    leading, flags, vectors, end = parts_of(at, (count, count, width, dim), True)
    if end > len(out) or stop > min(len(rows), len(counts), len(has_vector) if dim else stop):
        raise ValueError("the rows do not fit")
    copy_floats(2 * count, (row_of(out, at + HEADER_WORDS), row_of(counts, start)))
    if not dim:
        copy_floats(count * width, (row_of(out, leading), row_of(rows, start)))
    for i in range(count if dim else 0):
        row, is_kept = row_of(rows, start + i), row_of(has_vector, start)[i] != 0
        row_of(out, leading)[i], cast_to(row_of(out, flags), np.int8)[i] = row[0], is_kept
        copy_floats(dim, (row_of(out, vectors + kept * dim), advance(row, 1)))
        kept += is_kept
    return finish(out, at, (count, kept, width, dim), True)


@kernel
def unpack(
    words: F32In, at: int, rows: F32x2, counts: F32x2, has_vector: I8, start: int, stop: int
) -> int:
    """Fill rows[start:stop], with zeros for the vectors that are left out, and return the end.

    It fills `counts` and `has_vector` too, unless they are empty. It returns -1, and writes
    nothing, unless words[at:] begins with such rows.
    """
    if not 0 <= at <= len(words) - HEADER_WORDS:
        return -1
    count, given, width, dim = header = read_header(words, at)
    leading, flags, vectors, end = parts_of(at, header, len(counts) > 0)
    if (
        count != stop - start
        or not 0 <= given <= count
        or width + dim != rows.shape[1]
        or not (dim == 0 or width == 1)
        or end > len(words)
    ):
        return -1
    if len(counts):
        copy_floats(2 * count, (row_of(counts, start), row_of(words, at + HEADER_WORDS)))
    if not dim:
        copy_floats(count * width, (row_of(rows, start), row_of(words, leading)))
    taken = 0
    for i in range(count if dim else 0):
        row = row_of(rows, start + i)
        is_given = (cast_to(row_of(words, flags), np.int8)[i] != 0) & (taken < given)
        row[0] = row_of(words, leading)[i]
        source = row_of(words, vectors + min(taken, given - 1) * dim) if given else advance(row, 1)
        copy_or_clear(dim, (advance(row, 1), source, is_given))
        taken += is_given
        if len(has_vector):
            row_of(has_vector, start)[i] = is_given
    return end


def place_whole_rows(out: F32, at: int, count: int, width: int) -> tuple[F32x2, int]:
    """Lay out whole rows without counts in out[at:]. Return them, to be filled, and their end."""
    leading, flags, _, end = parts_of(at, (count, 0, width, 0), False)
    out[at:leading].view(np.int32)[:], out[flags:end] = (count, 0, width, 0), 0
    return out[leading:flags].reshape(count, width), end


def packed(counts: F32x2, rows: F32x2) -> F32:
    """Return whole rows and their counts, packed."""
    words = np.empty(SPARE_WORDS + len(rows) * words_per_row(rows.shape[1]), np.float32)
    return words[: pack(rows, counts, NO_FLAGS, 0, len(rows), words, 0)]
