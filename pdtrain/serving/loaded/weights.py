"""A loaded model's tables, and how they change to those of another version while it predicts.

The rows that differ are first gathered aside. The switch to the new version then takes no time:
a read finds the changes before the table. Afterwards they are merged into it, a few at a time.
"""

from collections.abc import Iterable
from contextlib import AbstractContextManager

import numpy as np

from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.core.arrays import I32, U64, F32x2
from pdtrain.recipe.schema import Recipe
from pdtrain.serving.loaded.pacer import Pacer
from pdtrain.serving.saved_model import SavedModel
from pdtrain.tables.memory.layout import NONE
from pdtrain.tables.row_chunks import RowChunk, is_among, select
from pdtrain.tables.weight_table import WeightTable

_MERGED_AT_ONCE = 4096  # rows, for which a prediction waits less than a millisecond
_READ_FIELDS = ("keys", "show", "click", "embed_w", "admitted", "embedx")


class TableChanges:
    """What turns one table into its next version. Making it only reads the table."""

    def __init__(
        self, table: WeightTable, chunks: Iterable[RowChunk], pacer: Pacer, *, whole: bool
    ) -> None:
        """The chunks are a delta's or, if `whole`, all the rows of the next version."""
        self._table, self.rows = table, WeightTable(table.dim, table.with_counts)
        self._pacer = pacer
        is_gone, evicted, added = np.ones(table.places * whole, np.bool_), [], 0
        for chunk in pacer.over(chunks):
            if "evicted" in chunk:
                evicted.append(chunk["evicted"][table.find(chunk["evicted"]) != NONE])
                continue
            places = table.find(chunk["keys"])
            added += int(np.count_nonzero(places == NONE))
            if whole:
                is_gone[places[places != NONE]] = False
            pacer.pause()
            weights = {name: chunk[name] for name in _READ_FIELDS}
            self.rows.put(select(weights, table.differs(chunk, places)))
        self._removed = np.concatenate([table.keys_at(np.flatnonzero(is_gone)), *evicted])
        self._changed = self.rows.rows
        self.rows_afterwards = table.rows + added - len(self._removed)
        self.rows.put(_zeros(self._removed, table.dim))  # which is how an unseen key reads

    def merge(self, lock: AbstractContextManager[object]) -> None:
        """Change the table. It may be repeated after an interruption."""
        for start in self._pacer.over(range(0, len(self._removed), _MERGED_AT_ONCE)):
            keys = self._removed[start : start + _MERGED_AT_ONCE].copy()
            with lock:
                self._table.remove(keys)
        for start in self._pacer.over(range(0, self._changed, _MERGED_AT_ONCE)):
            chunk = self.rows.chunk(start, min(start + _MERGED_AT_ONCE, self._changed))
            with lock:
                self._table.put(chunk)


class ModelWeights:
    """The tables of a saved model, by name and in the recipe's order."""

    def __init__(self, recipe: Recipe, saved: SavedModel, only_keys: U64 | None = None) -> None:
        """With `only_keys`, which are sorted, all other keys read as unseen."""
        self.tables = {
            name: WeightTable(spec.width - 1, recipe.needs_counts(name))
            for name, spec in recipe.tables.items()
        }
        self.changes: dict[str, TableChanges] = {}  # in force, and not yet merged
        for name, table in self.tables.items():
            for chunk in _in_order(saved, name):
                if "evicted" in chunk:
                    table.remove(chunk["evicted"])
                elif only_keys is None:
                    table.put(chunk)
                elif len(only_keys):
                    table.put(select(chunk, is_among(chunk["keys"], only_keys)))

    def pull(self, keys: Iterable[U64]) -> tuple[list[F32x2], list[F32x2], list[I32]]:
        """Return for each table its keys' rows, counts and places, which are NONE if unseen."""
        all_rows, all_counts, all_places = [], [], []
        for (name, table), wanted in zip(self.tables.items(), keys, strict=True):
            rows = np.empty((len(wanted), 1 + table.dim), np.float32)
            counts = np.empty((len(wanted) * table.with_counts, 2), np.float32)
            places = table.read(wanted, rows, counts)
            if changes := self.changes.get(name):
                changed = changes.rows.read(wanted, rows, counts, keep_others=True)
                np.maximum(places, changed, out=places)
            all_rows.append(rows)
            all_counts.append(counts)
            all_places.append(places)
        return all_rows, all_counts, all_places

    def changes_to(
        self, saved: SavedModel, pacer: Pacer, *, by_delta: bool
    ) -> dict[str, TableChanges]:
        """Read what differs in another version: `by_delta`, as that version tells it."""
        found = {}
        for name, table in pacer.over(self.tables.items()):
            if by_delta and isinstance(saved, Checkpoint):
                found[name] = TableChanges(table, saved.changed_chunks(name), pacer, whole=False)
                if found[name].rows_afterwards == saved.manifest.tables[name]:
                    continue  # otherwise the delta's parent is not what was loaded
            found[name] = TableChanges(table, saved.rows(name), pacer, whole=True)
        return found

    def merge_changes(self, lock: AbstractContextManager[object]) -> None:
        """Whoever pulls holds the lock."""
        for changes in self.changes.values():
            changes.merge(lock)
        self.changes = {}


def _in_order(saved: SavedModel, table: str) -> Iterable[RowChunk]:
    """A stream's chain is long, and to apply it costs less than to pick each row's last version."""
    if not isinstance(saved, Checkpoint):
        return saved.rows(table)
    return (chunk for each in reversed(saved.chain) for chunk in each.own_chunks(table))


def _zeros(keys: U64, dim: int) -> RowChunk:
    return dict.fromkeys(("show", "click", "embed_w"), np.zeros(len(keys), np.float32)) | {
        "keys": keys,
        "admitted": np.zeros(len(keys), np.bool_),
        "embedx": np.empty((0, dim), np.float32),
    }
