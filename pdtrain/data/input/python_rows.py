"""A batch from rows that are Python mappings, with the keys that a file of them would give."""

import math
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from pdtrain.core.arrays import U8
from pdtrain.core.batch import Batch
from pdtrain.core.errors import InputError
from pdtrain.data.formats.column_names import ColumnIndex, find_column
from pdtrain.data.formats.known_formats import FORMATS, is_tabular
from pdtrain.data.formats.list_items import items_of, list_rules
from pdtrain.data.formats.tokens import Tokens
from pdtrain.data.io.byte_scan import padded
from pdtrain.data.io.file_layout import PARQUET_ITEM_SEPARATOR, FileLayout
from pdtrain.data.parse.parser import Parser
from pdtrain.data.parse.recipe_cache import cached_by_recipe
from pdtrain.data.parse.scaling import Scaling
from pdtrain.data.parse.spelling.numbers import EXACT_IN_FLOAT
from pdtrain.data.parse.spelling.values import WHOLE_LISTS, warn_of_lost_digits
from pdtrain.recipe.data import Data
from pdtrain.recipe.schema import Recipe

_SPACES = "".join(map(chr, range(33)))


def batch_from_rows(
    recipe: Recipe,
    scaling: Scaling | None,
    rows: Iterable[Mapping[str, object]],
    shared: Mapping[str, object] = {},
) -> Batch:
    """Make a batch of rows that map columns to values. A row that cannot be read is an InputError.

    A value is a text, a number or None; a list of those; or, where the format has valued
    features, a mapping from feature to value. A table's row must have every column
    that is not among the `shared` ones.
    """
    data = recipe.data
    assert data.format
    names = data.input_columns
    text, tokens, values, token_offsets = bytearray(), [], [], [0]
    for number, row in enumerate(rows, 1):
        if FORMATS[data.format].names_in_rows and isinstance(row, Mapping):
            require_a_known_column(data, row, f"row {number}")
        for column, name in enumerate(names):
            try:
                cell = shared[name] if name in shared else _cell(row, name, data)
                for item, value in cell_items(data, name, cell):
                    start = len(text)
                    text += item.encode()
                    tokens.append((column, start, len(text)))
                    values.append(value)
            except (InputError, UnicodeError) as error:
                raise InputError(f"row {number}: {error}") from None
        token_offsets.append(len(tokens))
    faults = np.zeros((len(token_offsets) - 1, 4), np.int32)
    part = Tokens(
        np.array(tokens, np.int32).reshape(-1, 3),
        np.array(values, np.float32),
        np.array(token_offsets, np.int32),
        faults,
    )
    return batch_from_tokens(recipe, scaling, padded(bytes(text)), part)


def batch_from_tokens(recipe: Recipe, scaling: Scaling | None, text: U8, part: Tokens) -> Batch:
    """The tokens' columns are `data.input_columns`. A row that cannot be read is an InputError."""
    parts = iter([part] if len(part.faults) else [])
    parsed = _parser(recipe, scaling).assemble(text, parts, part.faults)
    for index, reason in parsed.reasons.items():
        raise InputError(f"row {index + 1}: {reason}")
    return parsed.batch


@cached_by_recipe
def _parser(recipe: Recipe, scaling: Scaling | None) -> Parser:
    data = recipe.data
    assert data.format
    layout = FileLayout(format=data.format, columns=tuple(data.input_columns), separator=",")
    return Parser(recipe, layout, scaling, labels=False)


def require_a_known_column(data: Data, names: Collection[object], where: str) -> None:
    """Where rows name their own columns, any may lack. But only unknown ones are a mistake."""
    others = [name for name in names if name not in (data.columns or ())]
    if others and not any(name in names for name in data.input_columns):
        raise InputError(
            f"{where} has none of the model's slots, but {', '.join(map(repr, others[:5]))}; "
            f"the model reads {', '.join(map(repr, data.input_columns[:5]))}"
        )


def _cell(row: Mapping[str, object], name: str, data: Data) -> object:
    assert data.format
    if not isinstance(row, Mapping):
        raise InputError(f"expected a mapping from column to value, got {type(row).__name__}")
    if name in row or FORMATS[data.format].names_in_rows:
        return row.get(name)
    return list(row.values())[find_column(ColumnIndex(list(map(str, row))), name)]


def cell_items(data: Data, name: str, cell: object) -> list[tuple[str, float]]:
    """Return the text and the value of each id or number in a cell."""
    assert data.format
    separator = (data.lists or {}).get(name)
    single = is_tabular(data.format) and separator is None
    if single and type(cell) in (str, int):  # most cells
        text = str(cell).strip(_SPACES)
        return [("" if text in data.missing else text, 1.0)]
    spelling = data.spelling.get(name)
    if isinstance(cell, Mapping | str) and FORMATS[data.format].has_values:
        pairs = cell.items() if isinstance(cell, Mapping) else map(_feature, cell.split())
        try:
            items = [(_text(feature, data, name), float(value)) for feature, value in pairs]
        except (TypeError, ValueError):
            items = [("", math.nan)]
        if not all(abs(value) < 3e38 for _, value in items):
            raise InputError(f'column "{name}": every feature\'s value must be a finite number')
        return items
    if isinstance(cell, list | tuple | np.ndarray | Mapping):
        if spelling and spelling.values in WHOLE_LISTS and not isinstance(cell, Mapping):
            return [
                (f"[{PARQUET_ITEM_SEPARATOR.join(_text(item, data, name) for item in cell)}]", 1.0)
            ]
        if single or isinstance(cell, Mapping):
            raise InputError(f'column "{name}" cannot take a {type(cell).__name__}')
        return [(_text(item, data, name), 1.0) for item in cell]
    text = _text(cell, data, name)
    if is_tabular(data.format) and text in data.missing:
        text = ""
    if separator is None:
        return [(text, 1.0)] if text or single else []
    return [(item, 1.0) for item in items_of(text, list_rules(data)[name])]


def _feature(word: str) -> tuple[str, str]:
    """Read `7:0.5` or `7`, as in a file."""
    feature, colon, value = word.rpartition(":")
    return (feature, value) if colon else (word, "1")


def _text(value: object, data: Data, name: str) -> str:
    """Write a value as it would stand in a Parquet file's text."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating):
        if EXACT_IN_FLOAT < abs(float(value)) < 1e20 and name in (data.sparse or ()):
            warn_of_lost_digits(name, value)
        if value.is_integer() and abs(float(value)) < 2**63:
            return str(int(value))
        return "" if math.isnan(value) else str(value)
    if isinstance(value, bytes):
        value = value.decode()
    if value is None or isinstance(value, str):
        return (value or "").strip(_SPACES)
    return "" if (text := str(value).strip(_SPACES)) == "NaT" else text
