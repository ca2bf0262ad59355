"""Counting, for each slot, the keys that a model does not have."""

from typing import Protocol

import numpy as np

from pdtrain.core.arrays import I32, I64
from pdtrain.core.batch import Batch
from pdtrain.models.lookup import Lookup, max_lengths
from pdtrain.recipe.schema import Recipe
from pdtrain.tables.memory.layout import NONE


class KeyTally(Protocol):
    """Adds up how many keys were unseen."""

    def add_keys(self, keys: I64, unseen: I64) -> None:
        """Take each slot's number of keys, and how many of them the model does not have."""


class UnseenCounter:
    """Counts every key that is read. A slot in several tables is counted in the last."""

    def __init__(self, recipe: Recipe) -> None:
        tables = list(recipe.tables)
        table_of = {
            slot: tables.index(each.table or name)
            for name, each in recipe.model.embeddings.items()
            for slot in each.slots
        }
        self._tables = np.array([table_of.get(slot, -1) for slot in recipe.data.slots], np.int64)
        self._lengths = np.zeros(len(self._tables), np.int64)
        for number, table in enumerate(tables):
            np.copyto(self._lengths, max_lengths(recipe, table), where=self._tables == number)

    def count(self, batch: Batch, lookup: Lookup, places: list[I32]) -> tuple[I64, I64]:
        """Return each slot's number of keys, and of unseen ones. `places` are from the pull."""
        shape, offsets = (len(batch), len(self._tables)), batch.offsets
        keys, unseen = np.full(shape[1], len(batch)), np.zeros(shape[1], np.int64)
        if len(offsets):
            keys = np.minimum(np.diff(offsets).reshape(shape), self._lengths).sum(axis=0)
        for table, (found, index) in enumerate(zip(places, lookup.indexes, strict=True)):
            if (is_new := found == NONE).any():
                at = np.flatnonzero(is_new.take(index, mode="clip"))  # other slots hold anything
                cells = offsets.searchsorted(at, "right") - 1 if len(offsets) else at
                if len(offsets):
                    cells = cells[offsets[cells + 1] - at <= self._lengths[cells % shape[1]]]
                unseen += np.bincount(cells % shape[1], minlength=shape[1]) * (
                    self._tables == table
                )
        return keys, unseen
