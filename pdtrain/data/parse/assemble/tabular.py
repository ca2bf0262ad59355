"""From tokens to rows of keys and numbers, where each column has exactly one value to hash."""

import numpy as np

from pdtrain.core.arrays import (
    I64,
    U64,
    F32x2,
    I32In,
    I32x2,
    I64x2In,
    U8In,
)
from pdtrain.core.jit import inline, kernel
from pdtrain.data.formats.tokens import Fault, reject
from pdtrain.data.io.byte_scan import word_at
from pdtrain.data.io.numbers import fast_number, parse_number
from pdtrain.data.parse.cell_to_key import cell_key, fast_cell_key
from pdtrain.data.parse.column_rules import (
    LABEL,
    LISTED,
    NUMBER,
    SEED,
    SLOT,
    WEIGHT,
    note_unlisted,
    read_label,
)

_VECTOR_ROWS = 16


@inline
def _gather(
    text: U8In,
    flat: I32In,
    token_offsets: I32In,
    row: int,
    columns: I64,
    words: U64,
    lengths: I64,
    at: int,
) -> None:
    """Copy the first eight bytes and the length of some cells of a row."""
    starts = np.uint64(3 * token_offsets[row] + 1)
    for index in range(len(columns)):
        token, place = starts + np.uint64(3 * columns[index]), np.uint64(at + index)
        words[place] = word_at(text, flat[token])
        lengths[place] = flat[token + np.uint64(1)] - flat[token]


@kernel
def assemble_tabular(
    uses: I64x2In,
    label_column: int,
    label_kind: int,
    label_words: I64x2In,
    weight_column: int,
    point: int,
    slots: int,
    text: U8In,
    tokens: I32x2,
    token_offsets: I32In,
    faults: I32x2,
    out_row: int,
    numbers: F32x2,
    keys: U64,
) -> int:
    """Fill in a row for each input row without a fault, from `out_row` on. Return the next.

    Such a row has one token for each column. A few rows at a time first take a vectorised path
    that suits most cells of a click log; the cells that it does not suit are then read one by one.
    """
    flat, flat_numbers, width = tokens.reshape(-1), numbers.reshape(-1), numbers.shape[1]
    key_columns, number_columns = np.empty(slots, np.int64), np.empty(width - 2, np.int64)
    seeds = np.empty(_VECTOR_ROWS * slots, np.uint64)
    for column in range(len(uses)):
        if uses[column, SLOT] >= 0:
            key_columns[uses[column, SLOT]] = column
            for at in range(uses[column, SLOT], len(seeds), slots):
                seeds[at] = uses[column, SEED]
        if uses[column, NUMBER] >= 0:
            number_columns[uses[column, NUMBER]] = column
    words, lengths = np.zeros(len(seeds), np.uint64), np.zeros(len(seeds), np.int64)
    digits, counts = (
        np.zeros(_VECTOR_ROWS * width, np.uint64),
        np.zeros(_VECTOR_ROWS * width, np.int64),
    )
    key_done, number_done = np.empty(len(words), np.int64), np.empty(len(digits), np.int64)
    chosen, row = np.empty(_VECTOR_ROWS, np.int64), 0
    while row < len(faults):
        gathered = 0
        while gathered < _VECTOR_ROWS and row < len(faults):
            if not faults[row, 0]:
                _gather(
                    text, flat, token_offsets, row, key_columns, words, lengths, gathered * slots
                )
                _gather(
                    text, flat, token_offsets, row, number_columns, digits, counts, gathered * width
                )
                chosen[gathered], gathered = row, gathered + 1
            row += 1
        all_keys = all_numbers = 1
        for at in range(gathered * slots):
            key, done = fast_cell_key(words[at], lengths[at], seeds[at])
            keys[np.uint64(out_row * slots + at)], key_done[at] = key, done
            all_keys &= done
        for at in range(gathered * width):
            number, done = fast_number(digits[at], counts[at])
            flat_numbers[np.uint64(out_row * width + at)], number_done[at] = number, done
            all_numbers &= done
        for index in range(gathered):
            in_row = chosen[index]
            first = token_offsets[in_row]
            for at in range(0 if all_keys else slots):
                if not key_done[index * slots + at]:
                    token = np.uint64(first + key_columns[at])
                    key = cell_key(text, tokens[token, 1], tokens[token, 2], seeds[at], point)
                    keys[np.uint64(out_row * slots + at)] = key
            for at in range(0 if all_numbers else width - 2):
                if not number_done[index * width + at]:
                    token = np.uint64(first + number_columns[at])
                    start, end = tokens[token, 1], tokens[token, 2]
                    numbers[out_row, at] = number = parse_number(text, start, end, point)
                    if number == np.inf:
                        reject(faults, in_row, Fault.NUMBER, number_columns[at], start, end)
            label, weight = 0.0, np.nan
            if weight_column >= 0:
                weight = numbers[out_row, uses[weight_column, NUMBER]]
                if weight < 0:
                    start, end = tokens[first + weight_column, 1], tokens[first + weight_column, 2]
                    reject(faults, in_row, Fault.WEIGHT, weight_column, start, end)
            if label_column >= 0:
                start, end = tokens[first + label_column, 1], tokens[first + label_column, 2]
                label = read_label(text, start, end, point, label_kind, label_words)
                if not np.isfinite(label):
                    reject(faults, in_row, Fault.LABEL, label_column, start, end)
                elif label_kind == LISTED and label < 0:
                    label = note_unlisted(faults, in_row, start, end)
            # The caller drops a row whose label is NaN.
            numbers[out_row, width + LABEL] = np.nan if faults[in_row, 0] else label
            numbers[out_row, width + WEIGHT] = 1 if np.isnan(weight) else weight
            out_row += 1
    return out_row
