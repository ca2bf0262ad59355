"""Turns Arrow tables into the batches that the same rows give as text."""

import functools
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from pdtrain.core.arrays import F32, I32, I64, U64, F32x2
from pdtrain.core.errors import InputError
from pdtrain.data.formats.column_names import ColumnIndex, absent_columns, find_column
from pdtrain.data.formats.list_items import list_rules
from pdtrain.data.io.byte_scan import padded
from pdtrain.data.io.parquet_text import (
    is_readable,
    text_layout,
    text_lines,
    value_texts,
    why_unreadable,
)
from pdtrain.data.io.partitions import partitions_of
from pdtrain.data.io.rows import split_rows
from pdtrain.data.parse.arrow import kernels, values
from pdtrain.data.parse.arrow.columns import Cells, Convert, read_column
from pdtrain.data.parse.arrow.values import Mask
from pdtrain.data.parse.batch_builder import BatchBuilder
from pdtrain.data.parse.column_rules import CLASSES, LABEL, LISTED, WEIGHT
from pdtrain.data.parse.labels import LabelRule
from pdtrain.data.parse.missed import MissedRows, missed_rows
from pdtrain.data.parse.parser import Parser, ParseResult
from pdtrain.data.parse.recipe_cache import cached_by_recipe
from pdtrain.data.parse.scaling import Scaling
from pdtrain.recipe.schema import Recipe

Table: TypeAlias = pa.Table | pa.RecordBatch
_shared_builder = cached_by_recipe(BatchBuilder)


class ArrowParser:
    """Turns tables of one schema into batches.

    `constants` are the values of further columns, the same in every row; a column of the schema
    wins over one. It holds no state between calls. Making one raises InputError if a column lacks.
    """

    def __init__(
        self,
        recipe: Recipe,
        schema: pa.Schema,
        scaling: Scaling | None,
        *,
        labels: bool = True,
        groups: bool = False,
        constants: Mapping[str, object] = {},
    ) -> None:
        self._recipe, self._data = recipe, recipe.data
        self._options = {"labels": labels, "groups": groups}
        builder = self._builder = _shared_builder(recipe, scaling, labels, groups)
        self._missing, self._lists = tuple(recipe.data.missing), list_rules(recipe.data)

        fields = [field for field in schema if is_readable(field.type)]
        own = ColumnIndex([field.name for field in fields])
        added = [name for name in constants if not own.find(name)]
        index = ColumnIndex([*own.names, *added]) if added else own
        label = [rule.column for rule in builder.label_rules]
        places = {
            name: _find(index, schema, name)
            for name in (*builder.number_places, *builder.seeds, *label)
        }
        # For each of the recipe's names, that of the column or constant.
        self._sources = {name: index.names[place] for name, place in places.items()}
        used = sorted(set(places.values()))
        self._constants = {
            name: _one_row(constants[name]) for name in added if name in self._sources.values()
        }
        self.columns = [fields[place].name for place in used if place < len(fields)]
        listed = {self._sources.get(name) for name in self._lists}
        self.dictionary_columns = [
            fields[place].name
            for place in used
            if place < len(fields)
            and values.is_text(fields[place].type)
            and fields[place].name not in listed
        ]

    def parse(self, table: Table) -> ParseResult:
        """Parse the rows in order. The table needs to have `columns` only."""
        rows, builder = table.num_rows, self._builder
        bad = np.zeros(rows, np.bool_)
        columns = [self._keys(table, name, seed, bad) for name, seed in builder.seeds.items()]
        is_ragged = any(cells.bounds is not None for cells in columns)
        numbers, keys = builder.allocate(rows, with_keys=not is_ragged)
        self._fill_numbers(table, numbers, bad)
        labels = self._several_labels(table, bad) if builder.has_several_labels else None
        missed = self._missed_labels(table, numbers[:, LABEL], bad)
        offsets = np.empty(0, np.int32)
        if is_ragged:
            keys, offsets = self._ragged_keys(columns, bad)
        else:
            by_row = keys.reshape(rows, len(columns))
            for slot, cells in enumerate(columns):
                indices = np.empty(0, np.int32) if cells.indices is None else cells.indices
                kernels.gather_keys(cells.values, indices, slot, by_row)
        reasons = {}
        if bad.any():
            reasons, numbers = self._reasons(table, np.flatnonzero(bad)), numbers[~bad]
            keys = keys if is_ragged else by_row[~bad].reshape(-1)
            labels = None if labels is None else labels[~bad]
        batch = builder.build(numbers, keys, np.empty(0, np.float32), offsets, labels)
        return ParseResult(batch, reasons, missed)

    def _missed_labels(self, table: Table, labels: F32, bad: Mask) -> MissedRows:
        """Find the labels that the recipe does not list, and make 0 of those that count so."""
        label, are_classes = self._builder.label, self._builder.label_kind == CLASSES
        if label is None or self._builder.label_kind not in (LISTED, CLASSES):
            return {}
        rows = np.flatnonzero(labels == np.inf if are_classes else (labels < 0) & ~bad)
        if not len(rows):
            return {}
        labels[rows] = 0
        constant = self._constants.get(source := self._sources[label])
        cells = _take(table.column(source), rows) if constant is None else constant.take(0 * rows)
        text, starts, ends = values.texts_of(cells, ()).padded()
        places = np.column_stack([rows, starts, ends]).astype(np.int32)
        return missed_rows("unknown_class" if are_classes else "unknown_label", text, places)

    def _read(self, table: Table, name: str, convert: Convert) -> Cells:
        source = self._sources[name]
        constant = self._constants.get(source)
        column = table.column(source) if constant is None else constant
        cells = read_column(column, convert, self._missing, self._lists.get(name))
        return cells if constant is None else cells.repeated(table.num_rows)

    def _keys(self, table: Table, name: str, seed: np.uint64, bad: Mask) -> Cells:
        if not self._data.raw_keys:
            spelling = self._data.spelling.get(name)
            convert = functools.partial(values.keys_of, seed=seed, name=name, spelling=spelling)
            return self._read(table, name, convert)
        cells = self._read(table, name, values.ids_of)
        items = cells.items()
        _mark_rows(items["is_bad"], cells, bad)
        ids = np.ascontiguousarray(items["id"])
        bounds = np.arange(len(ids) + 1) if cells.bounds is None else cells.bounds
        if self._data.zero_is_padding:
            return Cells(ids[ids != 0], None, np.r_[0, np.cumsum(ids != 0)][bounds])
        if cells.bounds is None:
            return Cells(ids)
        empty = np.diff(bounds) == 0  # such a slot gets id 0
        return Cells(np.insert(ids, bounds[1:][empty], 0), None, bounds + np.r_[0, empty.cumsum()])

    def _fill_numbers(self, table: Table, numbers: F32x2, bad: Mask) -> None:
        builder = self._builder
        for name, place in builder.number_places.items():
            cells, width = self._read(table, name, values.numbers_of), self._data.width_of(name)
            if cells.bounds is None:
                kernels.gather_numbers(cells.items(), place, numbers, bad.view(np.uint8))
                continue
            items, counts = cells.items(), np.diff(cells.bounds)
            _mark_rows(items == np.inf, cells, bad)
            full = counts == width
            bad |= ~full & (counts > 0)
            numbers[:, place : place + width] = np.nan
            numbers[full, place : place + width] = items[full.repeat(counts)].reshape(-1, width)
        if builder.weight:
            weights = numbers[:, builder.number_places[builder.weight]]
            bad |= weights < 0
            numbers[:, WEIGHT] = np.where(np.isnan(weights), 1, weights)
        else:
            numbers[:, WEIGHT] = 1
        if builder.label is None:
            numbers[:, LABEL] = 0
            return
        numbers[:, LABEL] = self._label(table, builder.label_rules[0])
        bad |= ~np.isfinite(numbers[:, LABEL])

    def _label(self, table: Table, rule: LabelRule) -> F32:
        convert = functools.partial(values.labels_of, kind=rule.kind, words=rule.words)
        return self._read(table, rule.column, convert).items()

    def _several_labels(self, table: Table, bad: Mask) -> F32x2:
        rules = self._builder.label_rules
        labels = np.column_stack([self._label(table, rule) for rule in rules])
        for label, rule in zip(labels.T, rules, strict=True):
            if rule.needs is not None:
                is_unreached = labels[:, rule.needs] == 0
                label[is_unreached & np.isnan(label)] = 0
                bad |= is_unreached & (label != 0) & rule.is_stage
            bad |= ~np.isfinite(label)
        return labels

    def _ragged_keys(self, columns: list[Cells], bad: Mask) -> tuple[U64, I32]:
        """Return the keys of the good rows by row and slot, and where those of each start."""
        counts = np.ones((len(bad), len(columns)), np.int64)
        for slot, cells in enumerate(columns):
            if cells.bounds is not None:
                counts[:, slot] = np.diff(cells.bounds)
        good = np.flatnonzero(~bad)
        counts = counts[good]
        if counts.sum() >= 1 << 31:
            raise InputError(f"{len(bad):,} rows with lists this long are too many at once")
        offsets = np.zeros(counts.size + 1, np.int32)
        np.cumsum(counts, out=offsets[1:])
        keys = np.empty(offsets[-1], np.uint64)
        for slot, cells in enumerate(columns):
            starts = good if cells.bounds is None else cells.bounds[good]
            kernels.place_keys(cells.items(), starts, slot, len(columns), offsets, keys)
        return keys, offsets

    def _reasons(self, table: Table, rows: I64) -> dict[int, str]:
        """Have the parser of text say what is wrong with some rows."""
        cells = {name: _take(table.column(name), rows) for name in self.columns}
        cells |= {name: _take(one, 0 * rows) for name, one in self._constants.items()}
        batch = pa.record_batch(list(cells.values()), names=list(cells))
        layout, text = text_layout(batch.schema), padded(text_lines(batch))
        parser = Parser(self._recipe, layout, None, **self._options)
        reasons = parser.parse(text, split_rows(text, layout, len(rows))[0]).reasons
        return {
            row: reasons.get(at, "a value cannot be read") for at, row in enumerate(rows.tolist())
        }


def arrow_parser_for(
    name: str, recipe: Recipe, schema: pa.Schema, scaling: Scaling | None, **options: bool
) -> ArrowParser:
    """Make the parser of the file `name`, with its partitions. Any error names the file."""
    constants = partitions_of(name)
    constants = constants | dict.fromkeys(
        absent_columns(recipe.data, [*schema.names, *constants]), ""
    )
    try:
        return ArrowParser(recipe, schema, scaling, constants=constants, **options)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _find(index: ColumnIndex, schema: pa.Schema, name: str) -> int:
    if not index.find(name) and (found := ColumnIndex(schema.names).find(name)):
        raise InputError(f'column "{name}" {why_unreadable(schema.field(found[0]).type)}')
    return find_column(index, name)


def _one_row(value: object) -> pa.Array:
    return values.text_array([value]) if isinstance(value, str) else pa.array([value])


def _take(column: pa.Array | pa.ChunkedArray, rows: I64) -> pa.Array:
    """Return the cells of some rows, in rising order, as one array without a dictionary."""
    parts, first = [], 0
    for chunk in column.chunks if isinstance(column, pa.ChunkedArray) else [column]:
        chosen = rows[(first <= rows) & (rows < first + len(chunk))] - first
        first += len(chunk)
        try:
            part = chunk.take(chosen)
        except pa.ArrowNotImplementedError:  # for string views
            part = pa.concat_arrays([chunk[:0], *(chunk[at : at + 1] for at in chosen.tolist())])
        is_encoded = isinstance(part, pa.DictionaryArray)
        parts.append(value_texts(part) if is_encoded else part)
    return pa.concat_arrays(parts)


def _mark_rows(bad_items: Mask, cells: Cells, bad: Mask) -> None:
    if cells.bounds is None:
        bad |= bad_items
    else:
        bad[cells.bounds.searchsorted(np.flatnonzero(bad_items), "right") - 1] = True
