"""A table whose weights never change, and which gains and loses no row."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from pdtrain.core.arrays import U64, F32x2
from pdtrain.core.builtin.rules import sparse_rule_number
from pdtrain.recipe import tables as schema
from pdtrain.tables.memory.layout import BY_SCORE, NONE
from pdtrain.tables.table import Push, SparseTable


class FrozenTable(SparseTable):
    """An unknown key reads as zeros, in training too.

    Shows and clicks are counted only where the model reads them, so that otherwise a step costs
    the table nothing, and a delta has none of its rows.
    """

    def __init__(self, name: str, spec: schema.Table, seed: int, *, counts: bool) -> None:
        super().__init__(name, replace(spec, max_rows=None), seed)
        self._counts = counts
        # The kernels that count then leave every weight and all optimizer state as they are.
        parts, meta = self._storage.parts, self._storage.meta
        parts["rule"] = sparse_rule_number("sgd")
        parts["lr"] = parts["initial_range"] = 0
        parts["low"], parts["high"] = -np.inf, np.inf
        meta["admission"], meta["threshold"], meta["admit_at_once"] = BY_SCORE, np.inf, 0

    def push(self, pushes: Sequence[Push], step: int, rate: float) -> None:
        if self._counts:
            counted = [(each.keys, each.unpacked()[0]) for each in pushes]
            super().push([self._counts_only(*each) for each in counted], step, rate)

    def merge_state(self, keys: U64, counts: F32x2, delta: F32x2, share: float, step: int) -> None:
        if self._counts:
            super().push([self._counts_only(keys, counts)], step, 0)

    def _counts_only(self, keys: U64, counts: F32x2) -> Push:
        rows = np.empty((len(keys), self.width), np.float32)
        places = self.pull(keys, rows, np.empty((0, 2), np.float32), training=False)
        known = places != NONE
        return Push.of_rows(keys[known], places[known], counts[known], np.zeros_like(rows[known]))
