"""A batch from a request's rows or columns, as `predict` would make it, but with checked names."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from pdtrain.core.arrays import I64x2
from pdtrain.core.batch import Batch
from pdtrain.core.errors import InputError, did_you_mean
from pdtrain.data.formats.column_names import ColumnIndex, find_column, list_names
from pdtrain.data.formats.known_formats import FORMATS, is_tabular
from pdtrain.data.formats.missing_words import missing_words
from pdtrain.data.formats.tokens import Tokens
from pdtrain.data.input.python_rows import batch_from_rows, batch_from_tokens, cell_items
from pdtrain.data.io.byte_scan import padded
from pdtrain.data.parse.scaling import Scaling
from pdtrain.recipe.schema import Recipe
from pdtrain.serving.server import limits
from pdtrain.serving.server.cell_tokens import column_rules, cut_cells

Cells = dict[str, Any]
_NO_VALUES = np.empty(0, np.float32)


class _Sources(NamedTuple):
    """Where a request has each of the model's input columns."""

    own: dict[str, str]  # the recipe's name, and the request's
    shared: dict[str, str | None]  # None: the request lacks it, as its format allows
    own_cells: Callable[[Cells], Any]  # of one row
    by_row: I64x2  # the `places` of `cut_cells`, where the shared cells are followed by rows


class RequestReader:
    """Reads the requests to one model. Whatever is wrong with one is an InputError."""

    def __init__(self, recipe: Recipe, scaling: Scaling | None) -> None:
        data = self._data = recipe.data
        assert data.format
        self._recipe, self._scaling, self._inputs = recipe, scaling, data.input_columns
        self._format, self._rules = FORMATS[data.format], column_rules(data)
        self._missing = missing_words(tuple(data.missing) if is_tabular(data.format) else ())
        known = [*data.used_columns, *(data.columns or ())]
        self._known = ColumnIndex(known, exact=self._format.names_in_rows)
        self._sources = functools.lru_cache(maxsize=64)(self._find_sources)

    def from_rows(self, rows: list[Cells], shared: Cells) -> Batch:
        limits.require_rows_within_limit(len(rows))
        if not rows:
            return batch_from_rows(self._recipe, self._scaling, [])
        sources, first = self._sources_of_row(1, rows[0], shared), rows[0]
        common = self._shared_cells(sources, shared, len(rows))
        if len(first) == len(sources.own):
            are_alike = len(set(map(len, rows))) == 1  # and none lacks a name, as is seen below
        else:
            are_alike = all(row.keys() == first.keys() for row in rows)
        try:
            cells = list(map(sources.own_cells, rows)) if sources.own else []
        except KeyError:
            are_alike = False
        if are_alike and (batch := self._cut([common, *cells], sources.by_row, len(rows))):
            return batch
        return self._read_cell_by_cell(rows, shared)

    def from_columns(self, columns: Cells, shared: Cells) -> Batch:
        count = _row_count(columns)
        limits.require_rows_within_limit(count)
        if not count:
            return self.from_rows([], shared)
        sources = self._sources(tuple(columns), tuple(shared))
        common = self._shared_cells(sources, shared, count)
        places = sources.by_row.copy()
        is_own = places[:, 1] > 0
        places[is_own] = [(len(common) + at * count, 1) for at in range(len(sources.own))] or 0
        cells = [common, *map(columns.get, sources.own.values())]
        if batch := self._cut(cells, places, count):
            return batch
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return self._read_cell_by_cell(rows, shared)

    def _cut(self, cells: list[Any], places: I64x2, rows: int) -> Batch | None:
        text, offsets = padded(msgspec.json.encode(cells)), np.zeros(rows + 1, np.int32)
        count = len(cells[0]) + rows * (len(places) - len(cells[0]))
        tokens, is_read = cut_cells(text, self._rules, places, count, *self._missing, offsets)
        if not is_read:
            return None
        values = np.ones(len(tokens), np.float32) if self._format.has_values else _NO_VALUES
        part = Tokens(tokens, values, offsets, np.zeros((rows, 4), np.int32))
        return batch_from_tokens(self._recipe, self._scaling, text, part)

    def _read_cell_by_cell(self, rows: list[Cells], shared: Cells) -> Batch:
        named = []
        for number, row in enumerate(rows, 1):
            sources = self._sources_of_row(number, row, shared)
            common = {name: shared.get(given or "") for name, given in sources.shared.items()}
            own = {name: row[given] for name, given in sources.own.items()}
            if number == 1:
                self._check_cells("shared", common)
            self._check_cells(f"row {number}", own)
            named.append(common | own)
        return batch_from_rows(self._recipe, self._scaling, named)

    def _check_cells(self, where: str, cells: Cells) -> None:
        for name, cell in cells.items():
            if isinstance(cell, list) and any(isinstance(item, list | dict) for item in cell):
                raise InputError(f'{where}: column "{name}" cannot take a list of lists or objects')
            if isinstance(cell, dict) or where == "shared":
                try:
                    cell_items(self._data, name, cell)
                except (InputError, OverflowError) as error:
                    raise InputError(f"{where}: {error}") from None

    def _shared_cells(self, sources: _Sources, shared: Cells, rows: int) -> list[Any]:
        cells = [None if given is None else shared[given] for given in sources.shared.values()]
        if shared:
            size = rows * len(msgspec.json.encode(cells))
            limits.require_bytes_within_limit(size, "`shared`, counted once for each row,")
        return cells

    def _sources_of_row(self, number: int, row: Cells, shared: Cells) -> _Sources:
        try:
            return self._sources(tuple(row), tuple(shared))
        except InputError as error:
            self._require_known(tuple(shared), "shared: ")
            raise InputError(f"row {number}: {error}") from None

    def _find_sources(self, names: tuple[str, ...], shared_names: tuple[str, ...]) -> _Sources:
        self._require_known(names, "")
        self._require_known(shared_names, "shared: ")
        may_lack = self._format.names_in_rows
        in_rows, in_shared = (ColumnIndex(each, exact=may_lack) for each in (names, shared_names))
        own: dict[str, str] = {}
        shared: dict[str, str | None] = {}
        for name in self._inputs:
            if in_shared.find(name):
                shared[name] = shared_names[find_column(in_shared, name)]
            elif in_rows.find(name):
                own[name] = names[find_column(in_rows, name)]
            elif may_lack:
                shared[name] = None
            else:
                raise InputError(f'column "{name}" is missing; where it has no value, send null')
        order = {name: at for at, name in enumerate([*shared, *own])}
        by_row = np.array([(order[name], len(own) * (name in own)) for name in self._inputs])
        return _Sources(own, shared, _getter(list(own.values())), by_row)

    def _require_known(self, names: Sequence[str], where: str) -> None:
        for name in names:
            if not self._known.find(name):
                hint = did_you_mean(name[:100], self._inputs)
                raise InputError(
                    f'{where}unknown column "{name[:100]}"{hint}; '
                    f"the model reads {list_names(self._inputs, 40)}"
                )


def _getter(names: list[str]) -> Callable[[Cells], Any]:
    return operator.itemgetter(*names) if len(names) > 1 else lambda row: [row[names[0]]]


def _row_count(columns: Cells) -> int:
    first, count = None, 0
    for name, column in columns.items():
        if not isinstance(column, list):
            raise InputError(
                f'column "{name[:100]}" must be a list with a value for each row; '
                "a value for all rows belongs in `shared`"
            )
        if first is None:
            first, count = name, len(column)
        elif len(column) != count:
            raise InputError(
                f'column "{first[:100]}" has {count:,} values, '
                f'but "{name[:100]}" has {len(column):,}'
            )
    return count
