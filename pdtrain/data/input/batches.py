"""Joining and reordering batches."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from pdtrain.core.arrays import F32, I32, I64, U64
from pdtrain.core.batch import NO_MORE_LABELS, Batch


def empty_batch(dense_width: int) -> Batch:
    floats, keys = np.empty(0, np.float32), np.empty(0, np.uint64)
    dense = np.empty((0, dense_width), np.float32)
    return Batch(floats, floats, dense, keys, np.empty(0, np.int32), floats, keys)


def concatenate(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    offsets, values = np.empty(0, np.int32), np.empty(0, np.float32)
    if any(len(batch.offsets) for batch in batches):
        counts = np.concatenate([[0], *(np.diff(_offsets(batch)) for batch in batches)])
        offsets = np.cumsum(counts, dtype=np.int32)
    if any(len(batch.values) for batch in batches):
        values = np.concatenate(
            [b.values if len(b.values) else np.ones(len(b.keys), np.float32) for b in batches]
        )
    return Batch(
        np.concatenate([batch.labels for batch in batches]),
        np.concatenate([batch.weights for batch in batches]),
        np.concatenate([batch.dense for batch in batches]),
        np.concatenate([batch.keys for batch in batches]),
        offsets,
        values,
        np.concatenate([batch.groups for batch in batches]),
        [row for batch in batches for row in batch.bad],
        np.concatenate([b.more_labels for b in batches if len(b)] or [NO_MORE_LABELS]),
    )


def spread_over(count: int, most: int) -> I64:
    """Choose rising places, one from each stretch. A fixed stride would miss what alternates."""
    if count <= most:
        return np.arange(count)
    bounds = np.arange(most + 1) * count // most
    return np.random.default_rng(0).integers(bounds[:-1], bounds[1:])


def reorder(batch: Batch, order: I64, slots: int) -> Batch:
    keys, offsets, values = take_cells(batch, (order[:, None] * slots + np.arange(slots)).ravel())
    return Batch(
        batch.labels[order],
        batch.weights[order] if len(batch.weights) else batch.weights,
        batch.dense[order],
        keys,
        offsets,
        values,
        batch.groups[order] if len(batch.groups) else batch.groups,
        more_labels=batch.more_labels[order] if len(batch.more_labels) else batch.more_labels,
    )


def take_cells(batch: Batch, cells: I64) -> tuple[U64, I32, F32]:
    """Return the keys, offsets and values of some cells, each given as row × slots + slot."""
    offsets, places = batch.offsets, cells
    if len(offsets):
        starts = offsets[cells]
        counts = offsets[cells + 1] - starts
        offsets = np.cumsum(np.r_[0, counts], dtype=np.int32)
        places = np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])
    return batch.keys[places], offsets, batch.values[places] if len(batch.values) else batch.values


def scatter(batches: Sequence[Batch], positions: I64, slots: int) -> Batch:
    """Join batches so that row r of them all, counted in turn, becomes row `positions[r]`."""
    if any(len(batch.offsets) or len(batch.values) for batch in batches):
        order = np.empty_like(positions)
        order[positions] = np.arange(len(positions))
        return reorder(concatenate(batches), order, slots)
    batches = [batch for batch in batches if len(batch)] or batches[:1]
    by_batch = np.split(positions, np.cumsum([len(batch) for batch in batches[:-1]], dtype=int))

    first, rows = batches[0], len(positions)
    if not rows:
        return first
    # One large array gets huge pages, where several smaller ones would fault page by page.
    # The arrays of 8-byte items come first, so that all are aligned.
    names = ("keys", "groups", "dense", "labels", "weights", "more_labels")
    row_bytes = [getattr(first, name).nbytes // len(first) for name in names]
    memory = np.split(np.empty(rows * sum(row_bytes), np.uint8), rows * np.cumsum(row_bytes))
    arrays = {}
    for name, size, result in zip(names, row_bytes, memory, strict=False):
        if size:
            row = np.dtype((np.void, size))  # numpy moves a row fastest as one item
            for batch, places in zip(batches, by_batch, strict=True):
                result.view(row)[places] = getattr(batch, name).reshape(-1).view(row)
        arrays[name] = result.view(getattr(first, name).dtype)
    arrays["dense"] = arrays["dense"].reshape(rows, first.dense.shape[1])
    more = arrays["more_labels"]
    arrays["more_labels"] = more.reshape(rows, -1) if len(more) else NO_MORE_LABELS
    return dataclasses.replace(first, bad=[], **arrays)


def _offsets(batch: Batch) -> I32:
    return batch.offsets if len(batch.offsets) else np.arange(len(batch.keys) + 1, dtype=np.int32)
