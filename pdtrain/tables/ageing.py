"""Ageing the rows of a live table, by the rule that ages those of a checkpoint."""

from collections.abc import Iterator

import numpy as np

from pdtrain.core.arrays import I32
from pdtrain.recipe import tables as schema
from pdtrain.tables.memory.layout import COUNTERS, FREE, VERSION
from pdtrain.tables.memory.row_storage import RowStorage
from pdtrain.tables.row_chunks import aged
from pdtrain.tables.row_limit import remove_rows

_CHUNK_ROWS = 1 << 16


def age_in_place(storage: RowStorage, spec: schema.Table) -> Iterator[I32]:
    """Age all rows by a day, and yield those that stay."""
    layout, headers = storage.layout, storage.headers.array[: int(storage.meta["used_headers"])]
    for start in range(0, len(headers), _CHUNK_ROWS):
        part = headers[start : start + _CHUNK_ROWS]
        versions = part.view(np.int32)[:, VERSION]
        rows = np.flatnonzero(versions != FREE).astype(np.int32)
        counts = np.zeros((len(part), 2), np.float32)
        if layout.counter_words:
            counts = part[:, COUNTERS : layout.embed_w].view(layout.counter_type)
        unseen = np.maximum(-versions[rows], 0).astype(np.uint16)
        chunk = {"keys": rows, "show": counts[rows, 0], "click": counts[rows, 1]}
        chunk = aged(chunk | {"unseen_days": unseen}, spec, 1)
        kept = chunk["keys"]
        counts[kept, 0], counts[kept, 1] = chunk["show"], chunk["click"]
        versions[kept] = -chunk["unseen_days"].astype(np.int32)
        remove_rows(storage, start + np.setdiff1d(rows, kept, assume_unique=True))
        yield start + kept
