"""The kernels that every format shares: from tokens to rows of keys and numbers."""

import numpy as np

from pdtrain.core.arrays import (
    F32,
    I32,
    U64,
    F32In,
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
from pdtrain.data.values import drop_zero_fraction, integer_of, key_of, look_up, number_of

# What a column is used for: where its numbers go and how many they are, and which slot its keys
# go to and with which seed. -1 is nowhere.
NUMBER, WIDTH, SLOT, SEED = range(4)
# The last two numbers of a row.
WEIGHT, LABEL = -2, -1
# Kinds of label: none; any number; 1, 0, -1 or a known word; a known word, else 0; a known word.
NO_LABEL, ANY_NUMBER, BINARY, POSITIVES, CLASSES = range(5)
# Kinds of key. With PADDED, id 0 is dropped. With FILLED, a slot without ids gets id 0.
HASHED, PADDED, FILLED = range(3)


@inline
def _label(text: U8In, start: int, end: int, point: int, kind: int, words: I64x2In) -> float:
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
def assemble(
    uses: I64x2In,
    label_column: int,
    label_kind: int,
    label_words: I64x2In,
    weight_column: int,
    key_kind: int,
    point: int,
    slots: int,
    text: U8In,
    tokens: I32x2,
    token_values: F32In,
    firsts: I32In,
    faults: I32x2,
    row: int,
    numbers: F32x2,
    keys: U64,
    values: F32,
    offsets: I32,
) -> int:
    """Append the good records from `row` on, and return the new number of rows.

    Without `offsets`, every record has exactly one token for each column.
    """
    ragged, last = len(offsets) > 0, numbers.shape[1]
    seen = np.zeros(len(uses), np.int64)
    places = np.zeros(slots, np.int64)
    pending = np.empty(firsts[len(faults)] if ragged else 0, np.uint64)
    for record in range(len(faults)):
        if faults[record, 0]:
            continue
        if ragged:
            for at in range(last):
                numbers[row, at] = np.nan
            for at in range(len(seen)):
                seen[at] = 0
            for at in range(slots):
                places[at] = 0
        label, weight = np.nan, np.nan
        for token in range(np.uint64(firsts[record]), np.uint64(firsts[record + 1])):
            column = np.uint32(tokens[token, 0])
            start, end = np.int64(tokens[token, 1]), np.int64(tokens[token, 2])
            slot = uses[column, SLOT]
            if slot >= 0:
                if key_kind == HASHED:
                    key = key_of(text, start, end, np.uint64(uses[column, SEED]), point)
                else:
                    key, is_id = integer_of(
                        text, start, drop_zero_fraction(text, start, end, point)
                    )
                    if not is_id:
                        reject(faults, record, Fault.ID, column, start, end)
                if not ragged:
                    keys[np.uint64(row * slots + slot)] = key
                elif key_kind == PADDED and key == 0:
                    slot = -1
                else:
                    pending[token] = key
                    places[slot] += 1
            place = uses[column, NUMBER]
            if place >= 0:
                number = number_of(text, start, end, point)
                if number == np.inf:
                    reject(faults, record, Fault.NUMBER, column, start, end)
                if ragged:
                    place += min(seen[column], uses[column, WIDTH] - 1)
                    seen[column] += 1
                numbers[np.uint64(row), np.uint64(place)] = number
                if column == weight_column:
                    weight = number
                    if weight < 0:
                        reject(faults, record, Fault.WEIGHT, column, start, end)
            elif column == label_column:
                repeated = not np.isnan(label)
                label = _label(text, start, end, point, label_kind, label_words)
                if repeated or not np.isfinite(label):
                    reject(faults, record, Fault.LABEL, column, start, end)
            if ragged:
                tokens[token, 0] = slot
        if label_kind != NO_LABEL and np.isnan(label):
            reject(faults, record, Fault.LABEL, label_column, 0, 0)
        if ragged:
            for at in range(len(seen)):
                if seen[at] != 0 and seen[at] != uses[at, WIDTH]:
                    reject(faults, record, Fault.WIDTH, at, seen[at], seen[at])
        if faults[record, 0]:
            continue
        numbers[row, last + LABEL] = 0 if label_kind == NO_LABEL else label
        numbers[row, last + WEIGHT] = 1 if np.isnan(weight) else weight
        if ragged:
            used = np.int64(offsets[row * slots])
            for at in range(slots):
                count, places[at] = places[at], used
                if count == 0 and key_kind == FILLED:
                    keys[used], count = 0, 1
                    if len(values):
                        values[used] = 1
                used += count
                offsets[row * slots + at + 1] = used
            for each in range(firsts[record], firsts[record + 1]):
                slot = tokens[each, 0]
                if slot >= 0:
                    keys[places[slot]] = pending[each]
                    if len(values):
                        values[places[slot]] = token_values[each]
                    places[slot] += 1
        row += 1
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
