"""The pretrained vectors that `tables.NAME.init` names: checking them, and making rows of them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pdtrain.core.arrays import I64, U64, F32x2
from pdtrain.core.batch import Batch
from pdtrain.core.data_warning import warn
from pdtrain.core.errors import InputError, recipe_error
from pdtrain.data.formats.column_names import ColumnIndex, list_names
from pdtrain.data.input.ids import UnreadableId, keys_of_ids
from pdtrain.data.io.listing import list_files
from pdtrain.data.io.parquet_text import is_list, is_readable
from pdtrain.data.io.text_reader import open_text
from pdtrain.data.profile.columns import Columns
from pdtrain.data.profile.compare import LEAST_ROWS
from pdtrain.recipe.schema import Recipe
from pdtrain.tables.pretrained_rows import pretrained_rows
from pdtrain.tables.row_chunks import RowChunk

_BATCH_FLOATS = 1 << 19
_LEAST_COVERED = 0.1  # of the sampled ids


class _Piece(NamedTuple):
    path: str
    first: int  # its first row in the file, counted from 1
    ids: pa.Array
    vectors: pa.Array


class PretrainedVectors:
    """One table's file of vectors. Making one checks all of it, and keeps only the keys."""

    def __init__(self, recipe: Recipe, table: str) -> None:
        self.table, self._recipe, self._spec = table, recipe, recipe.tables[table]
        self._slots, lists = recipe.slots_of(table), recipe.data.lists or {}
        self._slot = min(self._slots, key=lambda slot: slot in lists)
        try:
            self._files = list_files(str(self._spec.init))
            keys = np.concatenate([np.empty(0, np.uint64), *(each for each, _ in self._read())])
            keys.sort()
            self.keys: U64 = keys
            self._check_keys()
        except InputError as error:
            raise recipe_error(f"tables.{table}.init", str(error)) from None

    def chunks(self) -> Iterator[RowChunk]:
        return (pretrained_rows(self._spec, keys, vectors) for keys, vectors in self._read())

    def find(self, keys: U64) -> tuple[I64, NDArray[np.bool_]]:
        """Return where some keys are in `self.keys`, and whether they are there."""
        places = np.minimum(self.keys.searchsorted(keys), len(self.keys) - 1)
        return places, self.keys[places] == keys

    def warn_if_unused(self, sample: Batch) -> None:
        """Ids that are written otherwise than the data's would load, and never be read."""
        columns, slots = Columns(self._recipe.data), self._recipe.data.slots
        keys = np.concatenate([columns.keys(sample, slots.index(slot)) for slot in self._slots])
        if len(keys) >= LEAST_ROWS and (share := self.find(keys)[1].mean()) < _LEAST_COVERED:
            example = next(self._pieces()).ids[0].as_py()
            warn(
                "unused_vectors",
                self._slot,
                f"{self._spec.init} has a vector for {share:.0%} of the sampled ids in "
                f'"{self._slot}". Check that its ids, such as "{example}", are those of the data',
            )

    def _check_keys(self) -> None:
        count, limit = len(self.keys), self._spec.max_rows
        if not count:
            raise InputError(f"there are no rows in {self._spec.init}")
        if limit and count > limit and not self._spec.frozen:
            raise InputError(
                f"{self._spec.init} has {count:,} vectors, but tables.{self.table}.max_rows is "
                f"{limit:,}. Raise that limit, or keep fewer vectors"
            )
        if len(repeated := np.unique(self.keys[1:][self.keys[1:] == self.keys[:-1]])):
            raise InputError(self._repeat_message(repeated))

    def _repeat_message(self, repeated: U64) -> str:
        places: list[str] = []
        for piece in self._pieces():
            for row in np.flatnonzero(self._keys(piece) == repeated[0])[:2].tolist():
                places.append(f'"{piece.ids[row].as_py()}" in {piece.path}:{piece.first + row}')
            if len(places) > 1:
                break
        others = f", and {len(repeated) - 1:,} more ids are repeated" * (len(repeated) > 1)
        return (
            f"the id {places[1]} repeats {places[0]}{others}. Keep one vector for each id, as "
            'pandas\' drop_duplicates("id") does'
        )

    def _read(self) -> Iterator[tuple[U64, F32x2]]:
        return ((self._keys(piece), self._vectors(piece)) for piece in self._pieces())

    def _pieces(self) -> Iterator[_Piece]:
        for file in self._files:
            with open_text(file, None) as opened:
                if not opened.parquet:
                    raise InputError(
                        f"{file.path} is not a Parquet file. Save the vectors as one, with the "
                        'columns "id" and "vector", which holds a list of numbers'
                    )
                reader, first = opened.parquet.arrays, 1
                names = self._column_names(file.path, reader.schema)
                rows = max(1, min(1 << 16, _BATCH_FLOATS // (self._spec.dim or 1)))
                for group in range(reader.metadata.num_row_groups):
                    for batch in reader.batches(group, names, rows=rows):
                        yield _Piece(file.path, first, *map(batch.column, names))
                        first += batch.num_rows

    def _column_names(self, path: str, schema: pa.Schema) -> list[str]:
        """The ids may also have the name of a slot, as in what `pdtrain embed` writes."""
        index, fields = ColumnIndex(schema.names), []
        for choices in (["id", *self._slots], ["vector"]):
            if not (found := [at for name in choices for at in index.find(name)]):
                raise InputError(
                    f'{path} has no column "{choices[0]}", but {list_names(schema.names, 8)}. '
                    'Save it with the columns "id" and "vector", which holds a list of numbers'
                )
            fields.append(schema.field(found[0]))
        ids, vectors = fields
        if is_list(ids.type) or not is_readable(ids.type):
            raise InputError(f'{path}: "{ids.name}" holds {ids.type}; save one id in each row')
        item = vectors.type.value_type if is_list(vectors.type) else pa.null()
        if not (pa.types.is_floating(item) or pa.types.is_integer(item)):
            raise InputError(
                f'{path}: "{vectors.name}" holds {vectors.type}; save each vector as a list of '
                "numbers, as list(matrix) gives them to pandas"
            )
        return [ids.name, vectors.name]

    def _keys(self, piece: _Piece) -> U64:
        _refuse_first(piece, np.asarray(piece.ids.is_null()), "has no id. Remove the row")
        try:
            keys, has_key = keys_of_ids(self._recipe, self._slot, piece.ids)
        except UnreadableId as error:
            raise InputError(f"{piece.path}:{piece.first + error.index}: {error}") from None
        _refuse_first(piece, ~has_key, "has an id that stands for none, as padding does. Remove it")
        return keys

    def _vectors(self, piece: _Piece) -> F32x2:
        dim, where = self._spec.dim or 0, f"tables.{self.table}.dim"
        _refuse_first(piece, np.asarray(piece.vectors.is_null()), "has no vector. Remove the row")
        lengths = np.asarray(pc.list_value_length(piece.vectors))
        if (is_wrong := lengths != dim).any():
            length = lengths[is_wrong][0]
            fix = f"Set {where} = {length}" if is_wrong.all() else "Give every vector that length"
            _refuse_first(piece, is_wrong, f"has {length} numbers, but {where} is {dim}. {fix}")
        with np.errstate(over="ignore"):
            vectors = np.asarray(piece.vectors.flatten()).astype(np.float32).reshape(-1, dim)
        problem = "has a number that is missing or not finite. Fix or remove the row"
        _refuse_first(piece, np.asarray(~np.isfinite(vectors).all(axis=1)), problem)
        return vectors


def open_pretrained(recipe: Recipe) -> list[PretrainedVectors]:
    return [PretrainedVectors(recipe, name) for name, each in recipe.tables.items() if each.init]


def _refuse_first(piece: _Piece, is_wrong: NDArray[np.bool_], problem: str) -> None:
    if is_wrong.any():
        row = int(is_wrong.argmax())
        named = "" if (value := piece.ids[row].as_py()) is None else f' (id "{value}")'
        raise InputError(f"{piece.path}:{piece.first + row}: this row{named} {problem}")
