"""From tokens to rows of keys and numbers, for a plain table. `ragged` does all other data."""

import numpy as np

from pdtrain.core.arrays import (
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
from pdtrain.data.scan import POINT, byte_at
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
    """Append the good records from `row` on, and return the new number of rows.

    A record has exactly one token for each column, and keys are hashed. Each record's cells first
    take a path without branches; those for which that did not do are then read again.
    """
    flat, last = tokens.reshape(-1), numbers.shape[1]
    # Where each key's and each number's token starts, counted from the record's first.
    key_at, number_at = np.empty(slots, np.uint64), np.empty(last - 2, np.uint64)
    seeds, again = np.empty(slots, np.uint64), np.empty(slots + last, np.int64)
    for column in range(len(uses)):
        if uses[column, SLOT] >= 0:
            key_at[uses[column, SLOT]], seeds[uses[column, SLOT]] = 3 * column, uses[column, SEED]
        if uses[column, NUMBER] >= 0:
            number_at[uses[column, NUMBER]] = 3 * column
    for record in range(len(faults)):
        if faults[record, 0]:
            continue
        first, first_key = firsts[record], np.uint64(row * slots)
        starts, ends = np.uint64(3 * first + 1), np.uint64(3 * first + 2)
        left = 0
        for at in range(slots):
            token = key_at[at]
            key, done = quick_key(text, flat[starts + token], flat[ends + token], seeds[at])
            keys[first_key + np.uint64(at)], again[np.uint64(left)] = key, at
            left += not done
        for each in range(left):
            at = again[each]
            token = key_at[at]
            key = key_of(text, flat[starts + token], flat[ends + token], seeds[at], point)
            keys[first_key + np.uint64(at)] = key
        left = 0
        for at in range(last - 2):
            token = number_at[at]
            number, done = quick_number(text, flat[starts + token], flat[ends + token])
            numbers[np.uint64(row), at], again[np.uint64(left)] = number, at
            left += not done
        for each in range(left):
            token = number_at[again[each]]
            start, end = flat[starts + token], flat[ends + token]
            numbers[row, again[each]] = number = number_of(text, start, end, point)
            if number == np.inf:
                reject(faults, record, Fault.NUMBER, token // np.uint64(3), start, end)
        label, weight = 0.0, np.nan
        if weight_column >= 0:
            weight = numbers[row, uses[weight_column, NUMBER]]
            if weight < 0:
                start, end = tokens[first + weight_column, 1], tokens[first + weight_column, 2]
                reject(faults, record, Fault.WEIGHT, weight_column, start, end)
        if label_column >= 0:
            start, end = tokens[first + label_column, 1], tokens[first + label_column, 2]
            label = read_label(text, start, end, point, label_kind, label_words)
            if not np.isfinite(label):
                reject(faults, record, Fault.LABEL, label_column, start, end)
        numbers[row, last + LABEL] = label
        numbers[row, last + WEIGHT] = 1 if np.isnan(weight) else weight
        row += faults[record, 0] == 0
    return row


@inline
def _log1p(number: float) -> float:
    """Return sign(x)·log(1 + |x|) in steps that the compiler can vectorise, unlike libm's."""
    bits = np.float64(1.0 + abs(number)).view(np.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # leaves a mantissa from √½ to √2
    excess = np.int64(bits - (exponent << 52)).view(np.float64) - 1.0
    excess = abs(number) if exponent == 0 else excess
    ratio = excess / (2.0 + excess)
    square = ratio * ratio
    series = 2 / 7 + square * (2 / 9 + square * (2 / 11))
    series = 2.0 + square * (2 / 3 + square * (2 / 5 + square * series))
    return float(np.copysign(np.int32(exponent) * 0.6931471805599453 + ratio * series, number))


@kernel
def scale_dense(numbers: F32x2In, log: bool, mean: F64In, scale: F64In, dense: F32x2) -> None:
    """Transform and standardise the first numbers of each row. A missing one is 0."""
    rows, width, stride = len(dense), dense.shape[1], numbers.shape[1]
    flat, block = numbers.reshape(-1), np.empty(64 * stride)
    for first in range(0, rows, 64):
        count = min(64, rows - first)
        for at in range(count * stride):
            number = np.float64(flat[np.uint64(first * stride + at)])
            number = 0.0 if np.isnan(number) else number
            block[at] = _log1p(number) if log else number
        for row in range(count):
            for at in range(width):
                centred = block[np.uint64(row * stride + at)] - mean[at]
                dense[np.uint64(first + row), at] = centred * scale[at]
