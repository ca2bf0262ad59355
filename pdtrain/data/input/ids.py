"""The keys of ids that are listed outside the data, as the data's own ids would get them."""

import re

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from numpy.typing import NDArray

from pdtrain.core.arrays import U64
from pdtrain.core.errors import InputError
from pdtrain.data.formats.known_formats import is_tabular
from pdtrain.data.input.frames import batch_from_python
from pdtrain.recipe.schema import Recipe


class UnreadableId(InputError):
    """An id cannot be made a key. `index` is its place among those that were given."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(reason)
        self.index = index


def keys_of_ids(recipe: Recipe, column: str, ids: pa.Array) -> tuple[U64, NDArray[np.bool_]]:
    """Return the keys of a column's ids, and which ids have one: padding has none."""
    data = replace(recipe.data, dense=[], sparse=[column], buckets={}, crosses=[])
    if column in (data.lists or {}) or not is_tabular(data.format or "csv"):
        ids = pa.ListArray.from_arrays(np.arange(len(ids) + 1, dtype=np.int32), ids)
    try:
        batch = batch_from_python(replace(recipe, data=data), None, pa.table({column: ids}))
    except InputError as error:
        if found := re.fullmatch(r"row (\d+): (.*)", str(error), re.DOTALL):
            raise UnreadableId(int(found[1]) - 1, found[2]) from None
        raise
    if not len(batch.offsets):
        return batch.keys, np.ones(len(ids), np.bool_)
    has_key = np.diff(batch.offsets) == 1
    return batch.keys[batch.offsets[:-1][has_key]], has_key
