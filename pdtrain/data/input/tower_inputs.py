"""Reading only the columns of one tower of a `two_tower` model."""

import dataclasses

import numpy as np
from msgspec.structs import replace

from pdtrain.core.batch import Batch
from pdtrain.data.parse.recipe_cache import cached_by_recipe
from pdtrain.data.parse.scaling import Scaling
from pdtrain.recipe.data import cross_slot
from pdtrain.recipe.schema import Recipe
from pdtrain.recipe.towers import Tower, tower_columns, tower_slots


class TowerInputs:
    """A recipe and a scaling that read one tower's columns, and the way back to whole batches."""

    def __init__(self, recipe: Recipe, scaling: Scaling, tower: Tower) -> None:
        data, columns, slots = recipe.data, tower_columns(recipe, tower), tower_slots(recipe, tower)
        own = replace(
            data,
            sparse=[name for name in data.sparse or () if name in columns],
            dense=[name for name in data.dense or () if name in columns],
            buckets={name: bins for name, bins in data.buckets.items() if name in columns},
            crosses=[parts for parts in data.crosses if cross_slot(parts) in slots],
            lists={name: each for name, each in (data.lists or {}).items() if name in columns},
        )
        self.recipe, self._whole = replace(recipe, data=own), data
        self._dense = data.dense_places(columns)
        self.scaling = Scaling(
            *(tuple(each[at] for at in self._dense) for each in (scaling.mean, scaling.scale))
        )
        self.places = np.flatnonzero([slot in slots for slot in data.slots])  # of its slots

    def widen(self, batch: Batch) -> Batch:
        """Return a batch of the whole recipe, whose other slots are empty and other numbers 0."""
        dense = np.zeros((len(batch), self._whole.dense_width), np.float32)
        dense[:, self._dense] = batch.dense
        counts = np.zeros((len(batch), len(self._whole.slots)), np.int32)
        shape = len(batch), len(self.places)
        counts[:, self.places] = np.diff(batch.offsets).reshape(shape) if len(batch.offsets) else 1
        offsets = np.cumsum(np.r_[0, counts.ravel()], dtype=np.int32)
        return dataclasses.replace(batch, dense=dense, offsets=offsets)


# Parsers are kept by their recipe's identity, so repeated calls need the same one.
tower_inputs = cached_by_recipe(TowerInputs)
