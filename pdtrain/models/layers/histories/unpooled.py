"""A list's vectors one by one, for a torch module."""

import numpy as np

from pdtrain.core.arrays import F32x2
from pdtrain.models.layers.embedding_spec import EmbeddingSpec, embedding_specs
from pdtrain.models.layers.graph import EMPTY, Layer, PassContext
from pdtrain.models.layers.histories.limit import require_room
from pdtrain.models.layers.pooling import pool_rows
from pdtrain.recipe.schema import Recipe

_FIRST = np.zeros(1, np.int64)
_PLACE_FLOATS = 4  # what finding an id takes, beside its vector


class Unpooled(Layer):
    """The outputs of one slot's keys, in their order, each in a row of its own.

    Every example has `longest` rows, at least one. Those after its own `lengths` are zeros.
    """

    def __init__(self, name: str, spec: EmbeddingSpec, slot: int) -> None:
        super().__init__(name, [], spec.width)
        self.spec, self.slot = spec, slot
        self.lengths, self.longest = np.empty(0, np.int64), 1

    def forward(self, context: PassContext) -> F32x2:
        batch, spec = context.batch, self.spec
        starts, stops = batch.key_ranges(self.slot, spec.slot_count)
        starts = np.maximum(starts, stops - spec.max_length)
        self.lengths = stops - starts
        self.longest = int(self.lengths.max(initial=1))
        require_room(spec, len(batch), len(batch) * self.longest, spec.width + _PLACE_FLOATS)
        places = starts[:, None] + np.arange(self.longest)
        is_key = places < stops[:, None]
        # To the kernel, each row of the output is an example with one key or none.
        places, own_offsets = (
            places[is_key],
            np.cumsum(np.r_[False, is_key.ravel()], dtype=np.int32),
        )
        values = batch.values[places] if len(batch.values) else batch.values
        index, rows = context.indexes[spec.table][places], context.rows[spec.table]
        self._keys = index, own_offsets, values, 1, _FIRST, False, 1, rows
        output = self._output.rows(is_key.size)
        pool_rows(self._keys, context.counts[spec.table], spec.output, EMPTY, _FIRST, output)
        return output

    def backward(self, context: PassContext, gradient: F32x2) -> None:
        of_rows = context.row_gradients[self.spec.table]
        pool_rows(self._keys, None, self.spec.output, of_rows, _FIRST, gradient)


def unpooled_layers(recipe: Recipe) -> dict[str, Unpooled]:
    """Return a layer for each slot with `pooling = "none"`, by the slot's name."""
    slots = recipe.data.slots
    return {
        slots[slot]: Unpooled(f"unpooled.{slots[slot]}", spec, slot)
        for spec in embedding_specs(recipe)
        for slot in spec.slots.tolist()
        if spec.pooling == "none"
    }
