"""The items that a `two_tower` model ranks, read from files that have its item tower's columns."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from pdtrain.core.arrays import U64
from pdtrain.core.batch import BadRow, Batch
from pdtrain.core.data_warning import warn
from pdtrain.core.errors import InputError
from pdtrain.data.formats.column_names import ColumnIndex, numbered_columns
from pdtrain.data.formats.detect import layout_of
from pdtrain.data.formats.known_formats import is_tabular
from pdtrain.data.input.batches import concatenate, reorder
from pdtrain.data.input.sequential import expand_inputs, read_batches
from pdtrain.data.input.tower_inputs import TowerInputs
from pdtrain.data.input.window_rows import WindowRows
from pdtrain.data.io.file_layout import FileLayout
from pdtrain.data.io.paths import as_list
from pdtrain.data.io.text_reader import open_text
from pdtrain.data.parse.key_rule import namespace_of
from pdtrain.data.parse.scaling import Scaling
from pdtrain.recipe.data import Data
from pdtrain.recipe.schema import Recipe

MAX_ITEMS = 1 << 27


class Items(NamedTuple):
    """Some items, none of which has come before."""

    batch: Batch  # of the item tower's columns
    identities: U64  # each one's key in the first of `model.item`
    excluded_as: U64  # its key in the column `data.exclude`
    names: list[str]  # the text of its first column


def read_items(inputs: TowerInputs) -> Iterator[Items]:
    """Yield `data.items` in their order. Of several rows with one id, the first counts."""
    own, data = inputs.recipe, inputs.recipe.data
    identity, exclude, paths = own.model.item[0], data.exclude, as_list(data.items or data.eval)
    own = replace(own, data=(data := _with_own_columns(data, paths)))
    name = 0 if is_tabular(data.format or "csv") else identity
    pieces = read_batches(own, inputs.scaling, paths, labels=False, keep=[name])
    again = None
    if exclude and (namespace := namespace_of(data, exclude)) != namespace_of(data, identity):
        rekeyed = replace(data, namespaces=data.namespaces | {identity: namespace})
        again = read_batches(replace(own, data=rekeyed), None, paths, labels=False)
    seen, bad, count = set[int](), list[BadRow](), 0
    for piece in pieces:
        batch, names = piece.batch, list(itertools.compress(piece.kept[0], piece.good))
        other = next(again, None) if again else piece
        if other is None or len(other.batch.keys) != len(batch.keys):
            raise InputError(f"{paths[0]} is read twice, so it must be a file that stays as it is")
        bad, count = bad + batch.bad, count + len(piece.good)
        if len(bad) > data.max_bad_rows and not data.max_bad_share:
            break
        rows, places = batch.last_keys(data.slots.index(identity), len(data.slots))
        new = []
        for number, key in enumerate(batch.keys[places].tolist()):
            if key not in seen:
                seen.add(key)
                new.append(number)
        if len(seen) > MAX_ITEMS:
            raise InputError(f"there are over {MAX_ITEMS:,} items. Rank a sample of them")
        if new:
            rows, places = rows[new], places[new]
            keys = batch.keys[places], other.batch.keys[places]
            yield Items(reorder(batch, rows, len(data.slots)), *keys, [names[row] for row in rows])
    if len(bad) > data.bad_row_limit(count):
        raise InputError(f"{bad[0]}\nThis item cannot be read. Fix or remove its row")
    if bad:
        warn("bad_items", None, f"{len(bad):,} items cannot be read, and are left out: {bad[0]}")
    if not seen:
        raise InputError(f"there are no items in {', '.join(paths[:3])}")


def other_naming_column(recipe: Recipe) -> str | None:
    """Return the first column of `data.items`, which names them, unless that holds their ids."""
    layout = _first_layout(recipe.data, as_list(recipe.data.items))
    if layout is None or layout.own_columns == numbered_columns(len(layout.own_columns)):
        return None
    first = layout.own_columns[0]
    return None if ColumnIndex([first]).find(recipe.model.item[0]) else first


def _first_layout(data: Data, paths: list[str]) -> FileLayout | None:
    first = next(iter(expand_inputs(paths)), "")
    if isinstance(first, str) or not is_tabular(data.format or "csv"):  # a pipe is read only once
        return None
    with open_text(first, data.encoding) as reader:
        return layout_of(reader, replace(data, columns=None))


def _with_own_columns(data: Data, paths: list[str]) -> Data:
    """JSON Lines of items have keys of their own, and a bare list of ids has no header."""
    if (layout := _first_layout(data, paths)) is None:
        return data
    if layout.own_columns == numbered_columns(len(data.input_columns)) == ("c1",):
        return replace(data, columns=data.input_columns)
    return replace(data, columns=list(layout.own_columns)) if layout.format == "jsonl" else data


class ItemRows(WindowRows):
    """All items of a job's evaluation, as one window."""

    def __init__(self, recipe: Recipe, scaling: Scaling) -> None:
        inputs = TowerInputs(recipe, scaling, "item")
        parts = [each[:3] for each in read_items(inputs)]
        batches, identities, excluded_as = zip(*parts, strict=True)
        super().__init__(inputs.widen(concatenate(batches)), [], {})
        self.identities, self.excluded_as = np.concatenate(identities), np.concatenate(excluded_as)
