"""All the tables of one model, and pulling a batch's rows from them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from pdtrain.core.arrays import I32, U64, F32x2
from pdtrain.core.buckets import BUCKETS
from pdtrain.recipe.schema import Recipe
from pdtrain.tables.frozen_table import FrozenTable
from pdtrain.tables.table import SparseTable


class PulledRows(NamedTuple):
    """The rows and counts that a pull read, with one array for each table."""

    rows: list[F32x2]
    counts: list[F32x2]  # show and click; empty for a table whose counts the model does not read
    places: list[I32]  # each key's row number, for the push


class ModelTables:
    """All of a recipe's tables, in its order, each holding the keys of the given buckets."""

    def __init__(self, recipe: Recipe, buckets: range = range(BUCKETS)) -> None:
        seed = recipe.job.seed
        self._tables = [
            FrozenTable(name, spec, seed, counts=recipe.needs_counts(name))
            if spec.frozen
            else SparseTable(name, spec, seed, buckets)
            for name, spec in recipe.tables.items()
        ]
        self._needs_counts = [recipe.needs_counts(name) for name in recipe.tables]

    def __iter__(self) -> Iterator[SparseTable]:
        return iter(self._tables)

    def pull(self, keys: Iterable[U64], *, training: bool) -> PulledRows:
        """Read each table's keys. An unseen key is a new row in training, and otherwise zeros."""
        pulled = PulledRows([], [], [])
        for table, wanted, needs_counts in zip(self._tables, keys, self._needs_counts, strict=True):
            rows = np.empty((len(wanted), table.width), np.float32)
            counts = np.empty((len(wanted) * needs_counts, 2), np.float32)
            pulled.places.append(table.pull(wanted, rows, counts, training=training))
            pulled.rows.append(rows)
            pulled.counts.append(counts)
        return pulled
