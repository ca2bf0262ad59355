"""Chunks of rows outside a table: in checkpoints, exports and imports. Needs numpy only.

A chunk of n rows, m of them admitted, holds these arrays, which are the checkpoint format:

    keys            uint64 [n]
    show, click     float32 [n]; float64 under a Double accessor, zeros under the plain one
    unseen_days     uint16 [n]
    embed_w         float32 [n]
    embed_w_state   float32 [n, as the rule needs]
    admitted        bool [n]
    embedx          float32 [m, dim], in the order of the admitted rows
    embedx_state    float32 [m, as the rule needs]

A delta, and a stream's full checkpoint, also has chunks {"evicted": uint64 [n]}.
"""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdtrain.core.arrays import F64, U64, F32x2, U64x2
from pdtrain.core.elementary import whole_power
from pdtrain.recipe import tables as schema

RowChunk = dict[str, NDArray[Any]]

VECTOR_FIELDS = ("embedx", "embedx_state")
MAX_UNSEEN_DAYS = np.iinfo(np.uint16).max


class UnchangedRows(RowChunk):
    """A chunk of a full snapshot whose rows no push has touched since the last committed one."""


def select(chunk: RowChunk, mask: NDArray[np.bool_]) -> RowChunk:
    """Return the rows for which `mask` is true."""
    rows = np.flatnonzero(mask)
    vectors = np.flatnonzero(mask[chunk["admitted"]]) if "admitted" in chunk else rows
    return {
        name: array.take(vectors if name in VECTOR_FIELDS else rows, axis=0)
        for name, array in chunk.items()
    }


def is_among(keys: U64, sorted_keys: U64) -> NDArray[np.bool_]:
    """Say which keys are among some others, of which there is at least one."""
    order, found = keys.argsort(), np.empty(len(keys), np.bool_)
    keys = keys[order]  # a search for rising keys stays in the cache
    found[order] = sorted_keys.take(sorted_keys.searchsorted(keys), mode="clip") == keys
    return found


def without_vectors(chunk: RowChunk, dim: int, state: int) -> RowChunk:
    """Return the rows as a table of another dim has them before it admits any."""
    empty = {
        "embedx": np.empty((0, dim), np.float32),
        "embedx_state": np.empty((0, state), np.float32),
    }
    return chunk | empty | {"admitted": np.zeros(len(chunk["keys"]), np.bool_)}


def values(chunk: RowChunk, spec: schema.Table) -> F32x2:
    """Return [embed_w, embedx...] for each row, with zeros for a vector that is not admitted."""
    found = np.zeros((len(chunk["keys"]), spec.width), np.float32)
    found[:, 0] = chunk["embed_w"]
    found[chunk["admitted"], 1:] = chunk["embedx"]
    return found


def scores(chunk: RowChunk, spec: schema.Table) -> F64:
    spec = spec.with_defaults()
    show, click = chunk["show"].astype(np.float64), chunk["click"].astype(np.float64)
    return (show - click) * (spec.nonclk_coeff or 0) + click * (spec.click_coeff or 0)


def row_hashes(chunk: RowChunk) -> U64x2:
    """Hash each row to 128 bits. Their sum is a digest that does not depend on any order."""
    sums = np.zeros((2, len(chunk["keys"])), np.uint64)
    vector_sums = np.zeros((2, len(chunk["embedx"])), np.uint64)
    for name, array in chunk.items():
        if name == "keys" or not array.size:
            continue
        words = array.view(f"u{min(4, array.itemsize)}").reshape(len(array), -1)
        first = zlib.crc32(name.encode()) << 32
        factors = mixed(np.arange(first, first + 2 * words.shape[1], dtype=np.uint64)) | 1
        target = vector_sums if name in VECTOR_FIELDS else sums
        for column, pair in zip(words.T, factors.reshape(-1, 2, 1), strict=True):
            target += column.astype(np.uint64) * pair
    sums[:, chunk["admitted"]] += vector_sums
    seeds = np.array([[0x243F6A8885A308D3], [0x13198A2E03707344]], np.uint64)
    return np.ascontiguousarray(mixed(mixed(chunk["keys"] ^ seeds) + sums).T)


def mixed(words: U64) -> U64:
    """Scramble 64-bit words one to one (the finaliser of SplitMix64)."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def aged(chunk: RowChunk, spec: schema.Table, days: int) -> RowChunk:
    """Age rows by `days`. Each day decays show and click, evicts, and then counts as unseen."""
    if not days or spec.frozen:
        return chunk
    spec, chunk = spec.with_defaults(), dict(chunk)
    keep = np.ones(len(chunk["keys"]), bool)
    if spec.show_click_decay_rate is not None:
        decay = whole_power(spec.show_click_decay_rate, days)
        for name in ("show", "click"):
            decayed = chunk[name].astype(np.float64) * decay
            chunk[name] = np.where(decayed < 1e-30, 0, decayed).astype(chunk[name].dtype)
    if spec.delete_threshold:
        keep &= scores(chunk, spec) >= spec.delete_threshold
    unseen = chunk["unseen_days"].astype(np.int64) + days
    if spec.delete_after_unseen_days is not None:
        keep &= unseen - 1 <= spec.delete_after_unseen_days
    chunk["unseen_days"] = np.minimum(unseen, MAX_UNSEEN_DAYS).astype(np.uint16)
    return chunk if keep.all() else select(chunk, keep)


def describe_row(chunk: RowChunk, index: int) -> dict[str, object]:
    """Return one row for JSON. The fields of a vector that is not admitted are None."""
    vector = int(chunk["admitted"][:index].sum())
    row: dict[str, object] = {"key": int(chunk["keys"][index])}
    for name in ("show", "click", "unseen_days", "embed_w", "embed_w_state", "admitted"):
        row[name] = chunk[name][index].tolist()
    for name in VECTOR_FIELDS:
        row[name] = chunk[name][vector].tolist() if row["admitted"] else None
    return row
