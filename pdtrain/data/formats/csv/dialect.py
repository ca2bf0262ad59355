"""Works out how a CSV file was saved: separator, title rows, header and decimal mark."""

import codecs
import collections
import csv
import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from pdtrain.core.errors import InputError
from pdtrain.data.formats.column_names import fold_name, numbered_columns
from pdtrain.data.formats.csv.quoting import Quoting, quoting_of
from pdtrain.data.io.file_layout import FileLayout, bom_length
from pdtrain.recipe.data import Data

SEPARATORS = "\t;,|\x01 "  # of two that fit equally well, the earlier wins
_LONG_SEPARATORS = "::", "||", "|~|", "~|~"
_STAND_IN = "\x1f"  # for a separator of several characters, which Python's reader does not take
_ROWS = 200
_TITLE_ROWS = 30
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+")


class _Row(NamedTuple):
    line: int  # the lines above it
    end: int  # the lines up to its end
    cells: list[str]


def sniff(prefix: bytes, data: Data) -> FileLayout:
    csv.field_size_limit(max(csv.field_size_limit(), len(prefix)))
    bom, above = bom_length(prefix), data.title_rows or 0
    lines = prefix[bom:].splitlines(keepends=True)[: above + _ROWS]
    texts = [line.decode(errors="replace") for line in lines]
    wanted = data.columns or [*data.labels, *(data.dense or []), *(data.sparse or [])]
    known = {fold_name(name) for name in wanted if name and not _NUMBER.fullmatch(name)}

    text = prefix[bom + sum(map(len, lines[:above])) :]
    usual = [*SEPARATORS, *(_LONG_SEPARATORS if data.has_rules(2) else ())]
    quotings = {
        separator: quoting_of(text, separator, data)
        for separator in ([data.separator] if data.separator else usual)
        if separator in (data.separator, ",")
        or any(separator in line for line in texts[above:][:50])
    }
    tables = {each: _split_lines(texts, above, each, quotings[each]) for each in quotings}
    separator = max(tables, key=lambda each: _separator_score(tables[each], known, each))
    separator = _longest_alike(separator, tables)
    rows, quoting = tables[separator], quotings[separator]
    if not rows:
        columns, start = tuple(data.columns or ()), bom + sum(map(len, lines[:above]))
        return FileLayout(format="csv", columns=columns, separator=separator, start=start)

    width = _usual_width(rows)
    top, named = _first_table_row(rows, width, known, data)
    first, body = rows[top], [row.cells for row in rows[top + 1 :] if len(row.cells) == width]
    if data.has_rules(2):  # files that were joined have their header several times
        body = [cells for cells in body if _unmarked(cells) != first.cells] or body[:1] * (
            not named
        )
    header = (
        data.header if data.header is not None else named or _is_header(first.cells, body, data)
    )
    taken = first.end if header else first.line
    return FileLayout(
        format="csv",
        columns=_header_names(first.cells)
        if header
        else headerless_columns(width, data, [first.cells, *body]),
        separator=separator,
        **quoting._asdict(),
        headers=_spellings(lines[first.line : taken], data) if data.has_rules(2) else (),
        decimal=data.decimal or _decimal_mark(body if header else [first.cells, *body], data),
        start=bom + sum(map(len, lines[:taken])),
        line=taken + 1,
        title_rows=top,
    )


def _longest_alike(separator: str, tables: dict[str, list[_Row]]) -> str:
    """Prefer `||` to the `|` that it holds, if no `|` stands alone."""
    for longer, rows in tables.items():
        if separator in longer != separator and rows:
            parts, width = longer.count(separator), _usual_width(rows)
            is_regular = all(len(row.cells) == width for row in rows[-20:-1])
            if is_regular and _usual_width(tables[separator]) - 1 == parts * (width - 1):
                return longer
    return separator


def _unmarked(cells: list[str]) -> list[str]:
    return [cells[0].removeprefix("\ufeff"), *cells[1:]]


def _spellings(lines: list[bytes], data: Data) -> tuple[bytes, ...]:
    """Return a header's line as it may come again: in the text, and in the file's own bytes."""
    if len(lines) != 1:
        return ()
    header = lines[0].rstrip(b"\r\n")
    raw = header.decode(errors="replace").encode(data.encoding or "cp1252", "replace")
    return tuple(dict.fromkeys([header, codecs.BOM_UTF8 + header, raw]))


def headerless_columns(width: int, data: Data, rows: Sequence[list[str]] = ()) -> tuple[str, ...]:
    """Name the columns of a file without a header. It may lack all of its labels."""
    if data.columns is None:
        return numbered_columns(width)
    inputs = tuple(name for name in data.columns if name not in data.labels)
    if width == len(inputs):
        return inputs
    spare = any(cell for row in rows for cell in row[len(data.columns) :])
    if rows and (width < len(data.columns) or spare):
        raise InputError(
            f"it has {width} columns and no header, but data.columns names {len(data.columns)}. "
            "Add a header, or check data.separator and data.header"
        )
    return tuple(data.columns)


def _split_lines(texts: list[str], above: int, separator: str, quoting: Quoting) -> list[_Row]:
    """Only the number of cells must be exact, and the text of names and numbers."""
    texts, quote = texts[above:], quoting.quote
    if quoting.escape:
        escaped = quote if quoting.quoted else separator[0]
        pair = re.compile(f"{re.escape(quoting.escape)}[{re.escape(quoting.escape + escaped)}]")
        texts = [pair.sub("_", text) for text in texts]
    if len(separator) > 1:
        texts, separator = [text.replace(separator, _STAND_IN) for text in texts], _STAND_IN
    options: dict[str, Any] = {"delimiter": separator, "quotechar": quote}
    if quoting.quoted:
        reader = csv.reader(texts, skipinitialspace=separator != " ", **options)
        numbered = [(above + reader.line_num, cells) for cells in reader]
    else:
        split = [text.split(separator) for text in texts]
        if quoting.quoted_in_line:
            split = [
                _unquoted(text, options) or cells for text, cells in zip(texts, split, strict=True)
            ]
        numbered = list(enumerate(split, above + 1))
    rows, line = [], above
    for end, cells in numbered:
        cells = [cell.strip(" \t\r\n\0") for cell in cells]
        if any(cells):
            rows.append(_Row(line, end, cells))
        line = end
    return rows


def _unquoted(text: str, options: dict[str, Any]) -> list[str] | None:
    try:
        return next(csv.reader([text], skipinitialspace=True, strict=True, **options))
    except csv.Error:
        return None


def _usual_width(rows: list[_Row]) -> int:
    counts = collections.Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width] * min(width, 3), width))


def _known_names(row: _Row, known: set[str]) -> int:
    return len(known.intersection(fold_name(cell.lstrip("# ")) for cell in row.cells))


def _separator_score(rows: list[_Row], known: set[str], separator: str) -> tuple[int, float]:
    if not rows:
        return 0, 0.0
    width = _usual_width(rows)
    regular = sum(len(row.cells) == width for row in rows) / len(rows)
    if width == 1:
        regular = 0.4 if separator == "," else 0.0
    named = max(_known_names(row, known) for row in rows[:_TITLE_ROWS])
    return named, regular * (0.5 if separator == " " else 1)


def _first_table_row(rows: list[_Row], width: int, known: set[str], data: Data) -> tuple[int, bool]:
    """Return the first row below any titles, and whether it holds names that the recipe knows."""
    candidates = rows[: _TITLE_ROWS if data.title_rows is None else 1]

    def filled(row: _Row) -> int:
        return sum(map(bool, row.cells))

    best = max(candidates, key=lambda row: (_known_names(row, known), len(row.cells) == width))
    if (
        data.header is not False
        and 2 * _known_names(best, known) >= min(len(known), filled(best)) > 0
    ):
        return rows.index(best), True
    for index, row in enumerate(candidates):
        # A title has few cells and starts with a word. Anything else is a row, even a bad one.
        is_short = len(row.cells) != width or (filled(row) == 1 and width > 2)
        is_words = not any(_NUMBER.fullmatch(cell) for cell in row.cells[:1])
        is_title = is_short and is_words and 2 * filled(row) <= max(width, 2)
        if not is_title and not (row.cells[0].startswith("#") and len(row.cells) != width):
            return index, False
    return 0, False


def _is_header(cells: list[str], body: list[list[str]], data: Data) -> bool:
    absent = {"", *data.missing}
    columns = [set(column) - absent for column in zip(*body, strict=True)] or [set()] * len(cells)
    pairs = [pair for pair in zip(cells, columns, strict=False) if pair[0] not in absent]
    numbers = [bool(_NUMBER.fullmatch(cell)) for cell, _ in pairs]
    words_over_numbers = sum(
        not is_number and bool(column) and all(map(_NUMBER.fullmatch, column))
        for is_number, (_, column) in zip(numbers, pairs, strict=True)
    )
    if words_over_numbers > sum(numbers):
        return True
    return not any(numbers) and not any(cell in column for cell, column in pairs)


def _header_names(cells: list[str]) -> tuple[str, ...]:
    cells = [cells[0].removeprefix("# "), *cells[1:]]
    cells = list(itertools.dropwhile(lambda cell: not cell, reversed(cells)))[::-1]
    return tuple(
        cell or spare for cell, spare in zip(cells, numbered_columns(len(cells)), strict=True)
    )


def _decimal_mark(rows: list[list[str]], data: Data) -> str:
    """Choose the comma if it is the only mark seen where it cannot be grouping thousands."""
    marks = set()
    for column in zip(*rows, strict=False):
        cells = set(column) - {"", *data.missing}
        if all(map(_NUMBER.fullmatch, cells)):
            plain = [cell for cell in cells if not _GROUPED.fullmatch(cell)]
            marks |= {mark for mark in ".," for cell in plain if cell.count(mark) == 1}
    return "," if marks == {","} else "."
