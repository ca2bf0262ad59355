"""A table's memory, and the conversion of its rows to and from chunks."""

import hashlib
import secrets
import threading
from typing import NamedTuple

import numpy as np

from pdtrain.core.arrays import I32, F32x2, I32x2
from pdtrain.core.errors import PdtrainError
from pdtrain.recipe import tables as schema
from pdtrain.tables.memory import layout
from pdtrain.tables.memory.growable_array import GrowableArray
from pdtrain.tables.memory.layout import (
    COUNTERS,
    NONE,
    SEGMENT,
    SEGMENT_ROWS,
    VECTOR,
    VERSION,
    RowLayout,
)
from pdtrain.tables.row_chunks import RowChunk


class RawRows(NamedTuple):
    """A copy of some rows in their in-memory layout."""

    headers: I32x2
    vectors: F32x2  # of the admitted ones, in order

    @property
    def bytes(self) -> int:
        return self.headers.nbytes + self.vectors.nbytes

    def where(self, mask: np.typing.NDArray[np.bool_]) -> "RawRows":
        if mask.all():
            return self
        vectors = self.vectors.compress(mask[self.headers[:, VECTOR] >= 0], axis=0)
        return RawRows(self.headers.compress(mask, axis=0), vectors)


class RowStorage:
    """The arrays that hold a table's index, row headers and vectors, with its metadata."""

    def __init__(self, name: str, spec: schema.Table, seed: int) -> None:
        self.name = name
        self.layout = RowLayout.of(spec)
        self.parts = layout.parts_of(spec)
        self.index = GrowableArray(np.uint64)
        self.headers = GrowableArray(np.float32, self.layout.header_words)
        self.vectors = GrowableArray(np.float32, max(1, self.layout.vector_words))
        # Held while the arrays are resized, and while a snapshot's writer reads them.
        self.resize_lock = threading.Lock()
        self.meta_array = np.zeros(1, layout.META)
        self.meta = meta = self.meta_array[0]
        named_seed = hashlib.blake2b(f"{seed}/{name}".encode(), digest_size=8).digest()
        meta["seed"] = int.from_bytes(named_seed, "little")
        meta["salt"] = secrets.randbits(64)  # so that crafted keys cannot fill one segment
        meta["version"], meta["counter_words"] = 1, self.layout.counter_words
        meta["nonclk_coeff"], meta["click_coeff"] = (
            spec.nonclk_coeff or 0,
            spec.click_coeff or 0,
        )
        meta["admission"] = ("score", "count", "probability").index(spec.admission or "score")
        meta["threshold"] = spec.admission_probability or spec.embedx_threshold or 0
        meta["admit_at_once"] = self.layout.dim > 0 and not meta["threshold"]
        self._room = 0  # for at least so many new rows, beyond all that have been reserved
        self.clear()
        self.reserve(1)

    def clear(self) -> None:
        meta = self.meta
        self.index.array[: meta["segments"] * SEGMENT] = 0
        for field in ("rows", "admitted", "used_headers", "used_vectors", "mask"):
            meta[field] = 0
        meta["free_header"], meta["free_vector"], meta["segments"] = NONE, NONE, 1

    @property
    def bytes(self) -> int:
        meta, row = self.meta, self.layout
        words = meta["used_headers"] * row.header_words + meta["used_vectors"] * row.vector_words
        return int(4 * words + 8 * SEGMENT * meta["segments"])

    def reserve(self, more: int) -> None:
        """Make room for `more` new rows and as many new vectors: kernels allocate nothing."""
        self._room -= more
        if self._room >= 0:  # reading `meta` is slow, and most steps need not
            return
        rows = int(self.meta["used_headers"]) + more
        if rows > layout.MAX_ROWS:
            raise PdtrainError(
                f"table {self.name} has reached {layout.MAX_ROWS:,} rows on one pserver. "
                f"Use more pservers, or set tables.{self.name}.max_rows"
            )
        vectors = int(self.meta["used_vectors"]) + more if self.layout.dim else 0
        for growable, size in (
            (self.index, (rows // SEGMENT_ROWS + 2) * SEGMENT),
            (self.headers, rows),
            (self.vectors, vectors),
        ):
            if size > len(growable.array):
                with self.resize_lock:
                    growable.reserve(size)
        self._room = min(
            layout.MAX_ROWS - rows,
            (len(self.index.array) // SEGMENT - 2) * SEGMENT_ROWS - rows,
            len(self.headers.array) - rows,
            len(self.vectors.array) - vectors if self.layout.dim else layout.MAX_ROWS,
        )

    def copy(self, rows: I32) -> RawRows:
        headers = self.headers.array.view(np.int32).take(rows, axis=0)
        vectors = headers[:, VECTOR]
        # A row that changes meanwhile may name any vector. The snapshot drops such rows.
        return RawRows(headers, self.vectors.array.take(vectors[vectors >= 0], axis=0, mode="clip"))

    def to_chunk(self, copies: list[RawRows]) -> RowChunk:
        headers, vectors = (
            np.concatenate(each) if len(copies) > 1 else each[0]
            for each in zip(*copies, strict=True)
        )
        row, floats = self.layout, headers.view(np.float32)
        if row.counter_words:
            counts = floats[:, COUNTERS : row.embed_w].view(row.counter_type)
            embed_w = floats[:, row.embed_w : row.embed_w + 1 + row.embed_w_state]
        else:
            counts = np.zeros((len(headers), 2), np.float32)
            embed_w = counts[:, :1]
        chunk = {
            "keys": headers.view(np.uint64)[:, 0],
            "show": counts[:, 0],
            "click": counts[:, 1],
            "unseen_days": np.maximum(-headers[:, VERSION], 0).astype(np.uint16),
            "embed_w": embed_w[:, 0],
            "embed_w_state": embed_w[:, 1:],
            "admitted": headers[:, VECTOR] >= 0,
            "embedx": vectors[:, : row.dim],
            "embedx_state": vectors[:, row.dim : row.vector_words],
        }
        return {name: np.ascontiguousarray(array) for name, array in chunk.items()}

    def fill(self, rows: I32, chunk: RowChunk) -> None:
        """Write a chunk into headers that were just allocated for its keys."""
        row, first, admitted = self.layout, int(self.meta["used_vectors"]), chunk["admitted"]
        headers = np.zeros((len(rows), row.header_words), np.int32)
        floats, count = headers.view(np.float32), len(chunk["embedx"])
        headers.view(np.uint64)[:, 0] = chunk["keys"]
        headers[:, VERSION] = -chunk["unseen_days"].astype(np.int32)
        headers[:, VECTOR] = np.where(
            admitted, np.cumsum(admitted, dtype=np.int32) + (first - 1), NONE
        )
        if row.counter_words:
            counts = floats[:, COUNTERS : row.embed_w].view(row.counter_type)
            counts[:, 0], counts[:, 1] = chunk["show"], chunk["click"]
            floats[:, row.embed_w] = chunk["embed_w"]
            floats[:, row.embed_w + 1 :][:, : row.embed_w_state] = chunk["embed_w_state"]
        whole = np.dtype((np.void, 4 * row.header_words))  # one copy per row, not one per word
        self.headers.array.view(whole)[:, 0][rows] = headers.view(whole)[:, 0]
        if count:
            vectors = self.vectors.array[first : first + count]
            vectors[:, : row.dim], vectors[:, row.dim :] = chunk["embedx"], chunk["embedx_state"]
        self.meta["used_vectors"] += count
        self.meta["admitted"] += count
