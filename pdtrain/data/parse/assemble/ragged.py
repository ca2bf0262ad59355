"""From tokens to rows where a column may have any number of values, or ids are raw."""

from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from pdtrain.core.arrays import F32, I32, U8, U64, F32In, F32x2, I32In, I32x2, I64x2In, U8In
from pdtrain.core.jit import kernel
from pdtrain.data.formats.known_formats import FORMATS
from pdtrain.data.formats.tokens import Fault, Tokens, reject
from pdtrain.data.io.numbers import drop_zero_fraction, parse_number, parse_uint64
from pdtrain.data.parse.cell_to_key import cell_key
from pdtrain.data.parse.column_rules import (
    LABEL,
    LISTED,
    NUMBER,
    SEED,
    SLOT,
    WEIGHT,
    WIDTH,
    note_unlisted,
    read_label,
)
from pdtrain.recipe.data import Data

# Kinds of key: hashed, or one of two kinds of raw id.
# With _PADDED, id 0 is dropped. With _FILLED, a slot without ids gets id 0.
_HASHED, _PADDED, _FILLED = range(3)

Element = TypeVar("Element", bound=np.generic)


def assemble_ragged(
    data: Data, rules: tuple[Any, ...], parts: Iterator[tuple[U8, Tokens]], numbers: F32x2
) -> tuple[int, U64, F32, I32]:
    """Fill in the `numbers` of the good rows. Return their count, keys, values and offsets."""
    assert data.format
    kind = _HASHED if not data.raw_keys else _PADDED if data.zero_is_padding else _FILLED
    slots, rows, used = rules[-1], 0, 0
    keys, values = np.empty(0, np.uint64), np.empty(0, np.float32)
    offsets = np.zeros(len(numbers) * slots + 1, np.int32)
    for text, part in parts:
        part_rows = len(part.faults)
        most = int(part.token_offsets[part_rows]) + part_rows * slots * (kind == _FILLED)
        if used + most > len(keys):
            size = max((used + most) * 3 // 2, most * len(numbers) // part_rows * 9 // 8)
            keys = _grown(keys, used, min(size, 16 * (used + most) + (1 << 22)))
            values = _grown(values, used, len(keys)) if FORMATS[data.format].has_values else values
        arguments: tuple[Any, ...] = (
            *rules,
            kind,
            text,
            *part,
            rows,
            numbers,
            keys,
            values,
            offsets,
        )
        rows = _assemble(*arguments)
        used = int(offsets[rows * slots])
    return rows, keys[:used], values[:used], offsets[: rows * slots + 1]


def _grown(array: NDArray[Element], used: int, size: int) -> NDArray[Element]:
    larger = np.empty(size, array.dtype)
    larger[:used] = array[:used]
    return larger


@kernel
def _assemble(
    uses: I64x2In,
    label_column: int,
    label_kind: int,
    label_words: I64x2In,
    weight_column: int,
    point: int,
    slots: int,
    key_kind: int,
    text: U8In,
    tokens: I32x2,
    token_values: F32In,
    token_offsets: I32In,
    faults: I32x2,
    out_row: int,
    numbers: F32x2,
    keys: U64,
    values: F32,
    offsets: I32,
) -> int:
    """Append the good rows from `out_row` on, and return the new number of rows."""
    last = numbers.shape[1]
    seen = np.empty(len(uses), np.int64)  # how many numbers each column has had
    places = np.empty(slots, np.int64)  # how many keys each slot has, and then where the next goes
    token_keys = np.empty(token_offsets[len(faults)], np.uint64)
    for row in range(len(faults)):
        if faults[row, 0]:
            continue
        for at in range(last):
            numbers[out_row, at] = np.nan
        for at in range(len(seen)):
            seen[at] = 0
        for at in range(slots):
            places[at] = 0
        label, weight = np.nan, np.nan
        span = range(np.uint64(token_offsets[row]), np.uint64(token_offsets[row + 1]))
        for token in span:
            column: Any = np.uint32(tokens[token, 0])
            start, end = int(tokens[token, 1]), int(tokens[token, 2])
            slot = uses[column, SLOT]
            if slot >= 0:
                if key_kind == _HASHED:
                    key = cell_key(text, start, end, np.uint64(uses[column, SEED]), point)
                else:
                    digits_end = drop_zero_fraction(text, start, end, point)
                    key, is_id = parse_uint64(text, start, digits_end)
                    if not is_id:
                        reject(faults, row, Fault.ID, column, start, end)
                if key_kind == _PADDED and key == 0:
                    slot = -1
                else:
                    token_keys[token] = key
                    places[np.uint64(slot)] += 1
            if uses[column, NUMBER] >= 0:
                number = parse_number(text, start, end, point)
                if number == np.inf:
                    reject(faults, row, Fault.NUMBER, column, start, end)
                place = uses[column, NUMBER] + min(seen[column], uses[column, WIDTH] - 1)
                numbers[out_row, place] = number
                seen[column] += 1
                if column == weight_column:
                    weight = number
                    if weight < 0:
                        reject(faults, row, Fault.WEIGHT, column, start, end)
            elif column == label_column:
                repeated = not np.isnan(label)
                label = read_label(text, start, end, point, label_kind, label_words)
                if repeated or not np.isfinite(label):
                    reject(faults, row, Fault.LABEL, column, start, end)
                elif label_kind == LISTED and label < 0:
                    label = note_unlisted(faults, row, start, end)
            tokens[token, 0] = slot
        if label_column >= 0 and np.isnan(label):
            reject(faults, row, Fault.LABEL, label_column, 0, 0)
        for at in range(len(seen)):
            if seen[at] != 0 and seen[at] != uses[at, WIDTH]:
                reject(faults, row, Fault.WIDTH, at, seen[at], seen[at])
        if faults[row, 0]:
            continue
        numbers[out_row, last + LABEL] = label if label_column >= 0 else 0
        numbers[out_row, last + WEIGHT] = 1 if np.isnan(weight) else weight
        used = np.int64(offsets[out_row * slots])
        for at in range(slots):
            count, places[at] = places[at], used
            if count == 0 and key_kind == _FILLED:
                keys[used], count = 0, 1
                if len(values):
                    values[used] = 1
            used += count
            offsets[out_row * slots + at + 1] = used
        for token in span:
            if tokens[token, 0] >= 0:
                token_slot = np.uint32(tokens[token, 0])
                target = np.uint64(places[token_slot])
                keys[target] = token_keys[token]
                if len(values):
                    values[target] = token_values[token]
                places[token_slot] += 1
        out_row += 1
    return out_row
