"""Turns the rows of one layout into a batch, as a recipe asks."""

import copy
import functools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from pdtrain.core.arrays import U8, I32x2
from pdtrain.core.batch import Batch
from pdtrain.core.data_warning import MissedKind
from pdtrain.core.errors import InputError
from pdtrain.data.formats.column_names import ColumnIndex, absent_columns, find_column
from pdtrain.data.formats.known_formats import FORMATS, is_tabular
from pdtrain.data.formats.row_tokenizer import RowTokenizer
from pdtrain.data.formats.tokens import Fault, Tokens
from pdtrain.data.io.file_layout import FileLayout
from pdtrain.data.parse.assemble.tabular import assemble_tabular
from pdtrain.data.parse.batch_builder import BatchBuilder
from pdtrain.data.parse.column_rules import CLASSES, LABEL, LISTED
from pdtrain.data.parse.missed import MissedRows, missed_rows
from pdtrain.data.parse.recipe_cache import cached_by_recipe
from pdtrain.data.parse.scaling import Scaling
from pdtrain.data.parse.spelling.tokens import Respeller, SpeltColumn, converts
from pdtrain.recipe.data import Data
from pdtrain.recipe.schema import Recipe


@dataclass(slots=True)
class ParseResult:
    """The batch that some rows gave, and why the others were rejected."""

    batch: Batch  # the good rows
    reasons: dict[int, str]  # what is wrong with each of the others, in order
    missed: MissedRows = field(default_factory=dict)


class Parser:
    """Turns rows of one file layout into batches.

    It holds no state between calls. Making one raises InputError if the layout lacks a column.
    """

    def __init__(
        self,
        recipe: Recipe,
        layout: FileLayout,
        scaling: Scaling | None,
        *,
        labels: bool = True,
        groups: bool = False,
    ) -> None:
        data = self._data = recipe.data
        self._layout = layout
        self._tokenizer = RowTokenizer(layout, data)
        columns = ColumnIndex(layout.columns, exact=FORMATS[layout.format].names_in_rows)
        uses = np.full((len(layout.columns), 4), -1, np.int64)

        builder = self._builder = BatchBuilder(recipe, scaling, labels, groups)
        for name, place in builder.number_places.items():
            uses[find_column(columns, name), :2] = place, data.width_of(name)
        for slot, (name, seed) in enumerate(builder.seeds.items()):
            uses[find_column(columns, name), 2:] = slot, seed.astype(np.int64)
        self._rules = (
            uses,
            -1 if builder.label is None else find_column(columns, builder.label),
            builder.label_kind,
            builder.label_words,
            find_column(columns, builder.weight) if builder.weight else -1,
            ord(layout.decimal),
            len(builder.seeds),
        )
        self._labels = [(find_column(columns, each.column), each) for each in builder.label_rules]
        self._reading_labels = None
        if builder.has_several_labels:
            from pdtrain.data.parse.assemble.several_labels import reading_labels

            self._reading_labels = reading_labels
        self._respeller = _respeller_of(data, layout, columns, builder)
        self._ragged = None
        if not is_tabular(layout.format) or data.lists or data.raw_keys:
            from pdtrain.data.parse.assemble.ragged import assemble_ragged

            self._ragged = functools.partial(assemble_ragged, data, self._rules)

    def parse(self, text: U8, spans: I32x2) -> ParseResult:
        """Parse the rows in the order given. Quoted cells may be rewritten in `text`."""
        faults = np.zeros((len(spans), 4), np.int32)
        notes: list[I32x2] = []
        text, parts = self._tokenizer(text, spans, self._layout.partitions, faults, notes)
        # The digits of JSON's floats are written into the room behind the rows.
        rows_end = len(text) // (1 + FORMATS[self._layout.format].room)
        parsed = self.assemble(text, parts, faults, range(rows_end, len(text)))
        if notes:
            places = np.concatenate(notes)
            kind: MissedKind = "stray_quote" if self._layout.separator else "unknown_column"
            parsed.missed |= missed_rows(kind, text, places[faults[places[:, 0], 0] == 0])
        return parsed

    def with_layout(self, layout: FileLayout) -> "Parser":
        """Return the parser of a file that differs only in the values of its partitions."""
        parser = copy.copy(self)
        parser._layout = layout
        return parser

    def assemble(
        self, text: U8, parts: Iterator[Tokens], faults: I32x2, floats: range = range(0)
    ) -> ParseResult:
        """Turn tokens into a batch. The faults of the parts are views of `faults`."""
        count, slots, rows = len(faults), len(self._builder.seeds), 0
        numbers, keys = self._builder.allocate(count, with_keys=not self._ragged)
        spelt = (
            self._respeller.parts(text, parts, floats)
            if self._respeller
            else ((text, part) for part in parts)
        )
        labels = None
        if self._reading_labels:
            labels = np.empty((count, len(self._labels)), np.float32)
            spelt = self._reading_labels(spelt, self._labels, ord(self._layout.decimal), labels)
        if self._ragged:
            rows, keys, values, offsets = self._ragged(spelt, numbers)
        else:
            values, offsets = np.empty(0, np.float32), np.empty(0, np.int32)
            for source, (tokens, _, token_offsets, part_faults) in spelt:
                rows = assemble_tabular(
                    *self._rules, source, tokens, token_offsets, part_faults, rows, numbers, keys
                )
            keys = keys[: rows * slots]
            if not (good := ~np.isnan(numbers[:rows, LABEL])).all():
                numbers, keys = numbers[:rows][good], keys.reshape(rows, slots)[good].reshape(-1)
                rows = len(numbers)
        if labels is not None and rows < count:
            labels = labels[faults[:, 0] == 0]
        batch = self._builder.build(numbers[:rows], keys, values, offsets, labels)
        bad = np.flatnonzero(faults[:, 0]).tolist() if rows < count else []
        reasons = {row: self._reason(text, *faults[row].tolist()) for row in bad}
        return ParseResult(batch, reasons, self._missed_labels(text, faults))

    def _missed_labels(self, text: U8, faults: I32x2) -> MissedRows:
        if self._builder.label_kind not in (LISTED, CLASSES):
            return {}
        are_classes = self._builder.label_kind == CLASSES
        rows = np.flatnonzero(faults[:, 3] > faults[:, 2])
        rows = rows[faults[rows, 0] == (Fault.LABEL if are_classes else 0)]
        places = np.column_stack([rows, faults[rows, 2:]]).astype(np.int32)
        return missed_rows("unknown_class" if are_classes else "unknown_label", text, places)

    def _reason(self, text: U8, fault: int, column: int, start: int, end: int) -> str:
        found = text[start : min(end, start + 80)].tobytes().decode(errors="replace")
        shown = json.dumps(found + "…" * (end > start + 80), ensure_ascii=False)
        names = self._layout.columns
        if fault == Fault.CELLS:
            hint = ""
            if self._layout.quoted_in_line and (text[start:end] == ord('"')).any():
                hint = """. If quoted cells hold line breaks, set data.quote = '"'"""
            return (
                f"expected {len(self._layout.own_columns)} columns, found {column}: {shown}{hint}"
            )
        if fault == Fault.TOKEN:
            return f"expected {FORMATS[self._layout.format].token_syntax}, found {shown}"
        if fault == Fault.JSON:
            return f"expected one JSON object on the line, but cannot read {shown}"
        where = f'column "{names[column]}"' if column >= 0 else "after the last column"
        if fault == Fault.WIDTH:
            return f"{where}: expected {self._data.width_of(names[column])} numbers, found {start}"
        if fault in (Fault.LABEL, Fault.STAGE):
            return f"{where}: {self._label_reason(fault, column, shown if found else None)}"
        if fault == Fault.NUMBER and re.fullmatch(r"[-+]?\d+([.,'\s]\d+)+", found):
            return (
                f'{where}: {shown} is not a number with the decimal mark "{self._layout.decimal}"; '
                "set data.decimal, or save it without thousands separators"
            )
        explanations = {
            Fault.QUOTE: (
                "has text after its closing quote; double any quote inside a cell, or set "
                """data.escape = '\\' for backslashes, or data.quote = "" for no quoting"""
            ),
            Fault.NUMBER: "is not a finite number",
            Fault.ID: "is not an unsigned 64-bit integer, as data.raw_keys requires",
            Fault.WEIGHT: "is a negative weight",
            Fault.COUNT: "is not the count of the values that follow",
            Fault.NESTED: "is not one value. A list of values needs its column in data.lists",
        }
        return f"{where}: {shown} {explanations[Fault(fault)]}"

    def _label_reason(self, fault: int, column: int, shown: str | None) -> str:
        rule = dict(self._labels)[column]
        before = None if rule.needs is None else self._labels[rule.needs][1].column
        if fault == Fault.STAGE:
            return (
                f'it is {shown} where "{before}" is 0, but in a funnel each label needs the one '
                f'before it in data.label. If "{rule.column}" comes first, list it first. '
                f'Otherwise set "{before}" to 1 in such rows, or use model.kind = "mmoe"'
            )
        if shown is None:
            return "the label is missing" + f', although "{before}" is 1' * bool(before)
        return f"{shown} is not a valid label ({rule.expected})"


def _respeller_of(
    data: Data, layout: FileLayout, columns: ColumnIndex, builder: BatchBuilder
) -> Respeller | None:
    spelt = {
        find_column(columns, name): SpeltColumn(name, spelling, layout.duration_unit(name))
        for name, spelling in data.spelling.items()
        if name in builder.seeds and converts(spelling)
        # A token that is also read as a number has to keep its decimal mark.
        if name not in builder.number_places
        or ("," in (spelling.values or "")) == (layout.decimal == ",")
    }
    return Respeller(len(layout.columns), spelt, layout.decimal) if spelt else None


def parsing_layout(layout: FileLayout, data: Data) -> FileLayout:
    """Return what matters of a layout to its parser. Files that agree in this can share one."""
    kept = {}
    if layout.partitions:
        used, names = ColumnIndex(data.used_columns), layout.columns[len(layout.own_columns) :]
        kept = {n: value for n, value in zip(names, layout.partitions, strict=True) if used.find(n)}
    kept |= dict.fromkeys(absent_columns(data, layout.columns), "")
    columns, partitions = (*layout.own_columns, *kept), tuple(kept.values())
    return replace(
        layout, columns=columns, partitions=partitions, nested=(), start=0, line=1, title_rows=0
    )


def parser_for(
    name: str, recipe: Recipe, layout: FileLayout, scaling: Scaling | None, **options: bool
) -> Parser:
    """Make the parser of the file `name`, which any error then names."""
    layout = parsing_layout(layout, recipe.data)
    blank = replace(layout, partitions=("",) * len(layout.partitions))
    try:
        return _shared_parser(recipe, blank, scaling, **options).with_layout(layout)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


# A table may have thousands of partitions, whose parsers share all but the values.
_shared_parser = cached_by_recipe(Parser)
