"""From tokens to rows of keys and numbers, for a plain table. `ragged` does all other data."""

import numpy as np

from pdtrain.core.arrays import (
    I64,
    U64,
    F32x2,
    F32x2In,
    F64In,
    I32In,
    I32x2,
    I64x2In,
    U8In,
)
from pdtrain.core.jit import inline, kernel
from pdtrain.data.formats.tokens import Fault, reject
from pdtrain.data.scan import POINT, byte_at, word_at
from pdtrain.data.values import (
    drop_zero_fraction,
    key_of,
    look_up,
    number_of,
    quick_key,
    quick_number,
)

# What a column is used for: where its numbers go and how many they are, and which slot its keys
# go to and with which seed. -1 is nowhere.
NUMBER, WIDTH, SLOT, SEED = range(4)
# The last two numbers of a row.
WEIGHT, LABEL = -2, -1
# Kinds of label: any number; 1, 0, -1 or a known word; a known word, else 0; a known word.
ANY_NUMBER, BINARY, POSITIVES, CLASSES = range(4)
_ROWS = 16


@inline
def read_label(text: U8In, start: int, end: int, point: int, kind: int, words: I64x2In) -> float:
    """Read a label. One that is empty or not allowed is not finite."""
    if kind <= BINARY or start == end:
        number = number_of(text, start, end, point)
        if kind == BINARY and (number == 0) | (abs(number) == 1):
            return max(number, 0.0)
        if kind == ANY_NUMBER or start == end:
            return number
    end = drop_zero_fraction(text, start, end - (byte_at(text, end - 1) == POINT), point)
    found = look_up(words, text, start, end, True)
    return found if found >= 0 else 0.0 if kind == POSITIVES else np.inf


@inline
def _gather(
    text: U8In,
    flat: I32In,
    firsts: I32In,
    record: int,
    columns: I64,
    words: U64,
    lengths: I64,
    at: int,
) -> None:
    """Copy the first eight bytes and the length of some cells of a record."""
    starts = np.uint64(3 * firsts[record] + 1)
    for index in range(len(columns)):
        token, place = starts + np.uint64(3 * columns[index]), np.uint64(at + index)
        words[place] = word_at(text, flat[token])
        lengths[place] = flat[token + np.uint64(1)] - flat[token]


@kernel
def assemble_table(
    uses: I64x2In,
    label_column: int,
    label_kind: int,
    label_words: I64x2In,
    weight_column: int,
    point: int,
    slots: int,
    text: U8In,
    tokens: I32x2,
    firsts: I32In,
    faults: I32x2,
    row: int,
    numbers: F32x2,
    keys: U64,
) -> int:
    """Fill in a row for each record whose tokens are sound, from `row` on. Return the next row.

    Such a record has one token for each column. A few rows at a time first take a vectorised path
    that suits most cells of a click log; the cells that it does not suit are then read one by one.
    """
    flat, flat_numbers, width = tokens.reshape(-1), numbers.reshape(-1), numbers.shape[1]
    key_columns, number_columns = np.empty(slots, np.int64), np.empty(width - 2, np.int64)
    seeds = np.empty(_ROWS * slots, np.uint64)
    for column in range(len(uses)):
        if uses[column, SLOT] >= 0:
            key_columns[uses[column, SLOT]] = column
            for at in range(uses[column, SLOT], len(seeds), slots):
                seeds[at] = uses[column, SEED]
        if uses[column, NUMBER] >= 0:
            number_columns[uses[column, NUMBER]] = column
    words, lengths = np.zeros(len(seeds), np.uint64), np.zeros(len(seeds), np.int64)
    digits, counts = np.zeros(_ROWS * width, np.uint64), np.zeros(_ROWS * width, np.int64)
    key_done, number_done = np.empty(len(words), np.int64), np.empty(len(digits), np.int64)
    chosen, record = np.empty(_ROWS, np.int64), 0
    while record < len(faults):
        rows = 0
        while rows < _ROWS and record < len(faults):
            if not faults[record, 0]:
                _gather(text, flat, firsts, record, key_columns, words, lengths, rows * slots)
                _gather(text, flat, firsts, record, number_columns, digits, counts, rows * width)
                chosen[rows], rows = record, rows + 1
            record += 1
        all_keys = all_numbers = 1
        for at in range(rows * slots):
            key, done = quick_key(words[at], lengths[at], seeds[at])
            keys[np.uint64(row * slots + at)], key_done[at] = key, done
            all_keys &= done
        for at in range(rows * width):
            number, done = quick_number(digits[at], counts[at])
            flat_numbers[np.uint64(row * width + at)], number_done[at] = number, done
            all_numbers &= done
        for index in range(rows):
            source = chosen[index]
            first = firsts[source]
            for at in range(0 if all_keys else slots):
                if not key_done[index * slots + at]:
                    token = np.uint64(first + key_columns[at])
                    key = key_of(text, tokens[token, 1], tokens[token, 2], seeds[at], point)
                    keys[np.uint64(row * slots + at)] = key
            for at in range(0 if all_numbers else width - 2):
                if not number_done[index * width + at]:
                    token = np.uint64(first + number_columns[at])
                    start, end = tokens[token, 1], tokens[token, 2]
                    numbers[row, at] = number = number_of(text, start, end, point)
                    if number == np.inf:
                        reject(faults, source, Fault.NUMBER, number_columns[at], start, end)
            label, weight = 0.0, np.nan
            if weight_column >= 0:
                weight = numbers[row, uses[weight_column, NUMBER]]
                if weight < 0:
                    start, end = tokens[first + weight_column, 1], tokens[first + weight_column, 2]
                    reject(faults, source, Fault.WEIGHT, weight_column, start, end)
            if label_column >= 0:
                start, end = tokens[first + label_column, 1], tokens[first + label_column, 2]
                label = read_label(text, start, end, point, label_kind, label_words)
                if not np.isfinite(label):
                    reject(faults, source, Fault.LABEL, label_column, start, end)
            # The caller drops a row whose label is NaN.
            numbers[row, width + LABEL] = np.nan if faults[source, 0] else label
            numbers[row, width + WEIGHT] = 1 if np.isnan(weight) else weight
            row += 1
    return row


@inline
def _log1p(number: float) -> float:
    """Return sign(x)·log(1 + |x|) in steps that the compiler can vectorise, unlike libm's."""
    bits = np.float64(1.0 + abs(number)).view(np.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # leaves a mantissa from √½ to √2
    excess = float(np.int64(bits - (exponent << 52)).view(np.float64)) - 1.0
    excess = abs(number) if exponent == 0 else excess
    ratio = excess / (2.0 + excess)
    square = ratio * ratio
    series = 2 / 7 + square * (2 / 9 + square * (2 / 11))
    series = 2.0 + square * (2 / 3 + square * (2 / 5 + square * series))
    return float(np.copysign(np.int32(exponent) * 0.6931471805599453 + ratio * series, number))


@kernel
def scale_dense(numbers: F32x2In, log: bool, mean: F64In, scale: F64In, dense: F32x2) -> None:
    """Transform and standardise the first numbers of each row. A missing one is 0.

    `dense` may start where `numbers` does: rows are read before their place is written to.
    """
    rows, width, stride = len(dense), dense.shape[1], numbers.shape[1]
    flat, block = numbers.reshape(-1), np.empty(64 * stride)
    for first in range(0, rows, 64):
        count = min(64, rows - first)
        for at in range(count * stride):
            number: float = np.float64(flat[np.uint64(first * stride + at)])
            number = 0.0 if np.isnan(number) else number
            block[at] = _log1p(number) if log else number
        for row in range(count):
            for at in range(width):
                centred = block[np.uint64(row * stride + at)] - mean[at]
                dense[np.uint64(first + row), at] = centred * scale[at]
