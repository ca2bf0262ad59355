"""Warnings about a stream's rows, as a trainer reads them."""

import time
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from pdtrain.core.arrays import U64
from pdtrain.core.batch import Batch
from pdtrain.core.data_warning import (
    MOST_WARNINGS,
    DataWarning,
    Missed,
    WarningLog,
    missed_warnings,
    warn,
)
from pdtrain.data.parse.scaling import Scaling
from pdtrain.data.profile.columns import Columns
from pdtrain.data.profile.compare import NEARLY_ALL_UNSEEN, USUALLY_SEEN, Comparison
from pdtrain.data.profile.stored import Profile
from pdtrain.recipe.schema import Recipe

_STANDING_SECONDS = 600.0  # after its cause was last seen
_LEAST_ROWS = 50  # of one comparison, which may take several small entries
_MOST_ROWS, _LEAST_KEYS = 1024, 10  # whose keys are compared; distinct ones
_SHARE_OF_TIME = 0.01  # where entries come faster, only some are compared


class StreamWatch:
    """Compares entries with the job's profile. One thread adds, and any may ask for warnings."""

    def __init__(self, recipe: Recipe, profile: Profile | None, scaling: Scaling) -> None:
        self._recipe, self._profile, self._scaling = recipe, profile, scaling
        self._comparison: Comparison | None = None
        self._rows, self._due_at = 0, 0.0
        self._columns = Columns(recipe.data)
        # By slot: some keys of the last entry that was compared, and the share that was new.
        self._last_keys: dict[str, tuple[U64, float]] = {}
        self._seen: dict[tuple[str, str | None], tuple[DataWarning, float]] = {}

    def warnings(self) -> tuple[DataWarning, ...]:
        since = time.monotonic() - _STANDING_SECONDS
        return tuple(warning for warning, at in self._seen.values() if at > since)

    def add(self, warning: DataWarning) -> None:
        key = warning.kind, warning.column
        others = [(other, seen) for other, seen in self._seen.items() if other != key]
        self._seen = dict([*others[1 - MOST_WARNINGS :], (key, (warning, time.monotonic()))])

    def add_missed(self, missed: Mapping[Missed, int], where: str) -> None:
        for warning in missed_warnings(missed, where, self._recipe.data.first_label):
            self.add(warning)

    def compare(self, batch: Batch, where: str) -> None:
        if time.monotonic() < self._due_at:
            return
        began = time.thread_time()
        comparison = self._comparison or Comparison(self._recipe, self._profile, self._scaling)
        comparison.add_rows(batch, labels=True)
        self._comparison, self._rows = comparison, self._rows + len(batch)
        if self._rows >= _LEAST_ROWS:
            self._comparison, self._rows = None, 0
            with WarningLog() as log:
                comparison.warn()
                self._compare_keys(batch)
            for warning in log.warnings:
                self.add(replace(warning, text=f"{where}: {warning.text}"))
        self._due_at = time.monotonic() + (time.thread_time() - began) / _SHARE_OF_TIME

    def _compare_keys(self, batch: Batch) -> None:
        """A trainer does not know the model's keys, so an earlier entry's stand in for them."""
        batch, slots = batch.rows(0, _MOST_ROWS), self._profile.slots if self._profile else {}
        for at, (slot, column) in enumerate(self._columns.of_slot.items()):
            if slot != column or slot not in slots or slots[slot].unseen > USUALLY_SEEN:
                continue
            if len(distinct := np.unique(keys := self._columns.keys(batch, at))) < _LEAST_KEYS:
                continue
            known, before = self._last_keys.get(slot, (distinct[:0], 1.0))
            new = 1 - float(np.isin(keys, known).mean())
            self._last_keys[slot] = distinct, new
            if new >= NEARLY_ALL_UNSEEN and before <= USUALLY_SEEN:
                warn(
                    "unseen_keys",
                    column,
                    f'{new:.0%} of the ids in "{column}" are new, against {before:.0%} in the rows '
                    "before. Check that they are written as they were, and that no columns have "
                    "changed places",
                )
