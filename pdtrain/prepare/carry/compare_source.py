"""Warnings for `--from`: how a new job's data differs from its source's."""

from collections.abc import Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from pdtrain.core.batch import Batch
from pdtrain.data.input.batches import spread_over
from pdtrain.data.profile.columns import Columns
from pdtrain.data.profile.compare import Comparison
from pdtrain.data.profile.stored import Profile
from pdtrain.prepare.carry.inputs import slots_with_rows
from pdtrain.prepare.carry.labels import kept_labels, meaning_of
from pdtrain.recipe.schema import Recipe
from pdtrain.tables.row_chunks import RowChunk

_KEYS_OF_A_SLOT = 256
_FILTER_MASK = np.uint64((1 << 20) - 1)


class SourceComparison:
    """Compares a sample of new data with a source model, whose rows it sees as they are copied."""

    def __init__(self, recipe: Recipe, source: Recipe, profile: Profile, sample: Batch) -> None:
        kept = set(slots_with_rows(source, recipe))
        slot_profiles = {name: each for name, each in profile.slots.items() if name in kept}
        labels = {
            recipe.data.labels[number]: profile.labels[name]
            for number, earlier in kept_labels(source, recipe).items()
            if (name := source.targets[earlier].label or "") in profile.labels
            and meaning_of(source, earlier) == meaning_of(recipe, number)
        }
        profile = replace(profile, slots=slot_profiles, labels=labels)
        self._comparison = Comparison(recipe, profile, None)
        self._comparison.add_rows(sample, labels=True, most=2048)
        columns, slots = Columns(recipe.data), recipe.data.slots
        embedded = {name for each in recipe.model.embeddings.values() for name in each.slots}
        self._slot_keys = [np.empty(0, np.uint64) for _ in slots]
        for at, name in enumerate(columns.of_slot):
            if name in embedded and len(keys := columns.keys(sample, at)):
                self._slot_keys[at] = keys[spread_over(len(keys), _KEYS_OF_A_SLOT)]
        self._keys = np.concatenate([np.empty(0, np.uint64), *self._slot_keys])
        self._is_known = np.zeros(len(self._keys), bool)
        # Most of a large table's keys are ruled out by their lowest bits.
        self._may_match = np.zeros(int(_FILTER_MASK) + 1, bool)
        self._may_match[self._keys & _FILTER_MASK] = True

    def watch(self, chunks: Iterable[RowChunk]) -> Iterator[RowChunk]:
        for chunk in chunks:
            keys = chunk["keys"]
            if len(keys := np.sort(keys[self._may_match[keys & _FILTER_MASK]])):
                self._is_known |= (
                    keys.take(keys.searchsorted(self._keys), mode="clip") == self._keys
                )
            yield chunk

    def warn(self) -> None:
        """Once all tables have been watched."""
        counts = np.array([len(keys) for keys in self._slot_keys], np.int64)
        slots = np.repeat(np.arange(len(counts)), counts)
        self._comparison.add_keys(
            counts, np.bincount(slots[~self._is_known], minlength=len(counts))
        )
        self._comparison.warn()
