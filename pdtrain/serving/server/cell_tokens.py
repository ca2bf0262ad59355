"""Cuts a request's cells into tokens in one call, where `cell_items` would take one for each.

The cells come as compact JSON, which msgspec writes far faster than Python can look at them.
The tokens are those of `cell_items`. A rare kind of cell makes the kernel give up.
"""

import re

import numpy as np

from pdtrain.core.arrays import I32, U8, I32x2, I64x2, I64x2In, U8In, U64In
from pdtrain.core.jit import inline, kernel
from pdtrain.data.formats.json_lines.values import (
    CLOSE_LIST,
    COMMA,
    OPEN_LIST,
    number_end,
    string_end,
    unescape,
    word_end,
)
from pdtrain.data.formats.known_formats import FORMATS, is_tabular
from pdtrain.data.formats.list_items import emit_items, list_rules
from pdtrain.data.formats.missing_words import is_missing
from pdtrain.data.formats.tokens import emit
from pdtrain.data.io.byte_scan import MINUS, POINT, QUOTE, ZERO, byte_at, trim, word_at
from pdtrain.data.io.numbers import drop_zero_fraction
from pdtrain.data.parse.spelling.values import WHOLE_LISTS
from pdtrain.recipe.data import Data

# A column's row of `rules`: its list rule or 0, and flags.
_LIST_RULE, _IS_SINGLE, _TAKES_LISTS, _TAKES_TEXT, _IS_SPELT = range(5)
_TINY = np.uint64(int.from_bytes(b"0.0000", "little"))  # Python writes such a number as 1e-05
_EXACT_DIGITS = 15


def column_rules(data: Data) -> I64x2:
    """Return a row for each of `data.input_columns`."""
    assert data.format
    lists, has_values = list_rules(data), FORMATS[data.format].has_values
    key_columns = {*(data.sparse or ()), *data.crossed_columns}
    misses_exponents = any(re.search(r"\de", word) for word in data.missing)
    rules = np.zeros((len(data.input_columns), _IS_SPELT + 1), np.int64)
    for rule, name in zip(rules, data.input_columns, strict=True):
        is_whole = name in data.spelling and data.spelling[name].values in WHOLE_LISTS
        rule[_LIST_RULE] = lists.get(name, 0)
        rule[_IS_SINGLE] = is_tabular(data.format) and name not in lists
        rule[_TAKES_LISTS], rule[_TAKES_TEXT] = not (rule[_IS_SINGLE] or is_whole), not has_values
        rule[_IS_SPELT] = name in key_columns or misses_exponents  # a float's very text matters
    return rules


@inline
def _scalar(text: U8, at: int, is_spelt: bool) -> tuple[int, int, int]:
    """Return where a value's text starts and ends, and where the value does, or -1 to give up."""
    first = byte_at(text, at)
    if first == QUOTE:
        after, is_escaped = string_end(text, at, len(text))
        start, end = trim(
            text, at + 1, unescape(text, at + 1, after - 1) if is_escaped else after - 1
        )
        return start, end, after
    if first != MINUS and not 0 <= first - ZERO <= 9:
        after, is_null = word_end(text, at)
        return at, at if is_null else after, after
    after, has_exponent = number_end(text, at)
    digits, end = at + (first == MINUS), drop_zero_fraction(text, at, after, POINT)
    if is_spelt and (has_exponent or _starts_tiny(text, digits)):
        return at, at, -1
    if is_spelt and end < after and end - digits > _EXACT_DIGITS:
        return at, at, -1
    return digits if end - digits == 1 and byte_at(text, digits) == ZERO else at, end, after


@inline
def _starts_tiny(text: U8In, at: int) -> bool:
    return bool(word_at(text, at) & np.uint64((1 << 48) - 1) == _TINY)


@kernel
def cut_cells(
    text: U8,
    rules: I64x2In,
    places: I64x2In,
    cells: int,
    missing_lengths: U64In,
    missing: I64x2In,
    token_offsets: I32,
) -> tuple[I32x2, bool]:
    """Return the rows' tokens, and whether every cell could be read.

    The text is a list of lists of `cells` cells in all, and only the first list may be empty.
    Row r has cell places[c, 0] + r × places[c, 1] in column c.
    """
    rows, columns = len(token_offsets) - 1, np.empty(cells, np.int32)
    for column in range(len(places)):
        for row in range(rows if places[column, 1] else 1):
            columns[places[column, 0] + row * places[column, 1]] = column
    found = np.empty((len(text), 3), np.int32)  # only the pages in use take memory
    firsts = np.zeros(cells + 1, np.int64)
    at, count = 5 if byte_at(text, 2) == CLOSE_LIST else 2, 0
    for cell in range(cells):
        column = columns[cell]
        rule, is_spelt = rules[column, _LIST_RULE], rules[column, _IS_SPELT] != 0
        if byte_at(text, at) == OPEN_LIST and rules[column, _TAKES_LISTS]:
            at += 1
            while at >= 0 and byte_at(text, at) != CLOSE_LIST:
                start, end, at = _scalar(text, at + (byte_at(text, at) == COMMA), is_spelt)
                count = emit(found, count, column, start, end)
            at += at >= 0
        elif byte_at(text, at) == QUOTE and not rules[column, _TAKES_TEXT]:
            at = -1
        else:
            start, end, at = _scalar(text, at, is_spelt)
            if at >= 0 and is_missing(missing_lengths, missing, text, start, end):
                end = start
            if at >= 0 and rule:
                count = emit_items(text, found, count, column, start, end, rule)
            elif end > start or rules[column, _IS_SINGLE]:
                count = emit(found, count, column, start, end)
        if at < 0:
            return found, False
        at += 3 if byte_at(text, at) == CLOSE_LIST else 1  # `],[` or a comma
        firsts[cell + 1] = count

    shared = 0
    for column in range(len(places)):
        if not places[column, 1]:
            shared += firsts[places[column, 0] + 1] - firsts[places[column, 0]]
    tokens, count = np.empty((count + shared * (rows - 1), 3), np.int32), 0
    for row in range(rows):
        for column in range(len(places)):
            cell = places[column, 0] + row * places[column, 1]
            for token in range(firsts[cell], firsts[cell + 1]):
                count = emit(tokens, count, column, found[token, 1], found[token, 2])
        token_offsets[row + 1] = count
    return tokens, True
