"""Driving a table, and reading all of it back."""

import numpy as np

from pdtrain.recipe import tables as schema
from pdtrain.tables.row_chunks import describe_row, row_hashes
from pdtrain.tables.table import Push, SparseTable

NO_COUNTS = np.empty((0, 2), np.float32)
NO_PLACES = np.empty(0, np.int32)


def make(seed=7, **settings):
    return SparseTable("t", schema.Table(**settings), seed)


def as_keys(keys):
    return np.array(keys, np.uint64)


def pull(table, keys, training=True):
    rows = np.empty((len(keys), table.width), np.float32)
    table.pull(as_keys(keys), rows, NO_COUNTS, training=training)
    return rows


def push_of(table, keys, show=1, click=0, gradient=1.0, places=NO_PLACES):
    counts = np.empty((len(keys), 2), np.float32)
    counts[:, 0], counts[:, 1] = show, click
    gradients = np.empty((len(keys), table.width), np.float32)
    gradients[:] = gradient
    return Push.of_rows(as_keys(keys), places, counts, gradients)


def push(table, keys, step=0, rate=1.0, **values):
    table.push([push_of(table, keys, **values)], step, rate)


def random_push(table, random, count, universe):
    """Draw distinct keys, the low ones more often, with their counts and gradients."""
    keys = random.permutation(np.unique((universe * random.random(count) ** 2).astype(np.uint64)))
    show = random.integers(1, 6, len(keys))
    gradient = random.normal(size=(len(keys), table.width))
    return push_of(table, keys, show, random.binomial(show, 0.3), gradient)


def saved(table, delta=False, committed=True):
    snapshot = table.snapshot(delta)
    chunks = list(snapshot.chunks())
    snapshot.close(committed)
    return chunks


def rows_of(chunks):
    """Return every row's fields by key."""
    rows = [
        describe_row(chunk, at)
        for chunk in chunks
        if "keys" in chunk
        for at in range(len(chunk["keys"]))
    ]
    by_key = {row["key"]: row for row in rows}
    assert len(by_key) == len(rows)
    return by_key


def hashes_of(chunks):
    """Return every row's hash by key, which is quicker."""
    chunks = [chunk for chunk in chunks if "keys" in chunk]
    by_key = {
        key: hashed
        for chunk in chunks
        for key, hashed in zip(
            chunk["keys"].tolist(), row_hashes(chunk)[:, 0].tolist(), strict=True
        )
    }
    assert len(by_key) == sum(len(chunk["keys"]) for chunk in chunks)
    return by_key


def content(table):
    return hashes_of(saved(table, committed=False))


def evicted_in(chunks):
    return [key for chunk in chunks if "evicted" in chunk for key in chunk["evicted"].tolist()]
