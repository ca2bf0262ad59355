"""What every format turns rows into: tokens, each a column and a range of the text."""

import enum
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from pdtrain.core.arrays import F32, I32, U8, I32x2, I64x2
from pdtrain.core.jit import inline
from pdtrain.data.io.rows import END, START
from pdtrain.data.io.word_table import word_table

# The arguments are the text, the spans of its rows, and then what is filled in:
#   tokens   column, start, end. There is room for a token per byte, and two more per row.
#            Notes fill it from its end; see `note`.
#   values   each token's value, in a format that has values
#   offsets  row r has the tokens from offsets[r] to offsets[r + 1]; offsets[0] is 0
#   faults   for a bad row: its Fault, column (or -1), start and end. Otherwise zeros.
Tokenizer = Callable[[U8, I32x2, I32x2, F32, I32, I32x2], None]


class Tokens(NamedTuple):
    """The arrays that a tokenizer filled in for some rows."""

    tokens: I32x2
    values: F32
    token_offsets: I32
    faults: I32x2


class Fault(enum.IntEnum):
    """Why a row cannot be read."""

    CELLS = 1  # too many or too few; their number stands in place of the column
    QUOTE = 2  # text follows a closing quote
    TOKEN = 3  # not written as the format's `token_syntax`
    NUMBER = 4
    ID = 5  # not an unsigned 64-bit integer, with raw keys
    LABEL = 6
    WEIGHT = 7
    WIDTH = 8  # a dense column has too many or too few numbers
    COUNT = 9  # in `multislot`, not the count of the values that follow
    JSON = 10  # not a JSON object; the text is that from the mistake on
    NESTED = 11  # a JSON list or object where a single value belongs
    STAGE = 12  # a funnel's label is 1, and the one before it is 0


@inline
def emit(tokens: I32x2, count: int, column: int, start: int, end: int) -> int:
    """Append a token to the `count` that there are, and return the new count."""
    tokens[count, 0], tokens[count, 1], tokens[count, 2] = column, start, end
    return count + 1


@inline
def reject(faults: I32x2, row: int, fault: Fault, column: int, start: int, end: int) -> None:
    """Mark a row as bad. Its first fault is the one that is kept."""
    if faults[row, 0] == 0:
        faults[row, 0], faults[row, 1] = fault.value, column
        faults[row, 2], faults[row, 3] = start, end


@inline
def note(tokens: I32x2, row: int, start: int, end: int) -> None:
    """Note text that the user should hear of, such as an unknown name. It has given no token.

    The last of `tokens` counts the notes, which lie before it.
    """
    tokens[-1, 0] += 1
    emit(tokens, len(tokens) - 1 - tokens[-1, 0], row, start, end)


def column_table(columns: Iterable[str], first: int = 0) -> I64x2:
    """Make the table in which a kernel looks up the columns from `first` on by name."""
    return word_table({name.encode(): index for index, name in enumerate(columns, first)})


def distinct_names(found: Iterable[bytes]) -> list[str]:
    return sorted(name.decode(errors="replace") for name in set(found))


# The tokens of this much text are still in the processor's cache when they are assembled.
_STEP_BYTES = 1 << 18


def tokenize(
    tokenizer: Tokenizer, text: U8, spans: I32x2, faults: I32x2, notes: list[I32x2], more: int = 0
) -> Iterator[Tokens]:
    """Yield the tokens of the rows, a few at a time and always in the same arrays.

    Each row gets room for `more` tokens than usual. `notes` gets the row, start and end of each.
    """
    if not len(spans):
        return
    sizes = spans[:, END] - spans[:, START] + (2 + more)
    step = max(1, _STEP_BYTES * len(sizes) // int(sizes.sum()))
    starts = range(0, len(sizes), step)
    room = int(np.add.reduceat(sizes, starts).max())
    tokens, values = np.empty((room + 1, 3), np.int32), np.empty(room, np.float32)
    token_offsets = np.zeros(step + 1, np.int32)
    for start in starts:
        part = Tokens(tokens, values, token_offsets, faults[start : start + step])
        tokens[-1, 0] = 0
        tokenizer(text, spans[start : start + step], *part)
        if noted := tokens[-1, 0]:
            notes.append(tokens[-1 - noted : -1] + np.array([start, 0, 0], np.int32))
        yield part
