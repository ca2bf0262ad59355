"""A sparse table: one pserver's rows, by key."""

import importlib
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdtrain.core.arrays import I8, I32, U64, F32x2
from pdtrain.core.buckets import BUCKETS
from pdtrain.recipe import tables as schema
from pdtrain.recipe.schema import Recipe
from pdtrain.tables.kernels import step as step_kernels
from pdtrain.tables.memory.layout import FREE, NONE, VERSION
from pdtrain.tables.memory.row_storage import RowStorage
from pdtrain.tables.row_chunks import RowChunk
from pdtrain.tables.snapshot import TableSnapshot
from pdtrain.tables.split_rows import NO_FLAGS, NO_VECTORS, SplitRows

if TYPE_CHECKING:
    from pdtrain.tables.row_limit import RowLimit


_NO_COUNTS = np.empty((0, 2), np.float32)


class Push(NamedTuple):
    """One lane's gradients and counts for some keys of one table."""

    keys: U64  # distinct
    places: I32  # row numbers from the pull of those keys, which may be stale; or empty
    counts: F32x2  # show, click
    gradients: F32x2  # embed_w, embedx... Or, with the next two, the parts of a `SplitRows`
    has_vector: I8 = NO_FLAGS
    vector_gradients: F32x2 = NO_VECTORS


def import_kernels(recipe: Recipe) -> None:
    """Import the optional kernels that the recipe's tables use, so that `load_all` has them."""
    if recipe.data.follow or any(spec.max_rows for spec in recipe.tables.values()):
        importlib.import_module("pdtrain.tables.row_limit")
    if recipe.train.mode == "geo":
        importlib.import_module("pdtrain.tables.kernels.geo")


class SparseTable:
    """A collision-free map from keys to rows, with their optimizer state.

    One thread at a time pulls, pushes and loads. Another may write out a snapshot meanwhile.
    """

    def __init__(
        self, name: str, spec: schema.Table, seed: int, buckets: range = range(BUCKETS)
    ) -> None:
        self.name, self.spec = name, spec.with_defaults()
        self._storage = RowStorage(name, self.spec, seed)
        self.width = self.spec.width
        self.state_width = 3 + int(self._storage.parts["words"].sum())
        self._touched = np.empty((0, 2), np.int32)  # see `step_kernels.gather`
        self._sums = np.empty((0, 2 + self.width), np.float32)
        self._lock = threading.RLock()  # held while rows change
        self._snapshot: TableSnapshot | None = None
        self._committed_version = 0
        self._limit: RowLimit | None = None
        if spec.max_rows:
            from pdtrain.tables import row_limit

            self._limit = row_limit.RowLimit(self._storage, spec.max_rows, buckets)

    @property
    def rows(self) -> int:
        return int(self._storage.meta["rows"])

    @property
    def admitted(self) -> int:
        return int(self._storage.meta["admitted"])

    @property
    def bytes(self) -> int:
        return self._storage.bytes + (self._limit.bytes if self._limit else 0)

    def pull(self, keys: U64, rows_out: F32x2, counts_out: F32x2, *, training: bool) -> I32:
        """Copy out rows, and counts unless `counts_out` is empty. Return their row numbers.

        Those are the `places` of the push, and spare it a search. An unseen key reads as a new row
        would in training, and otherwise as zeros.
        """
        _require_shape(rows_out, len(keys), self.width)
        return self._pull(keys, SplitRows(rows_out), counts_out, training)[0]

    def pull_split(self, keys: U64, counts_out: F32x2, *, training: bool) -> tuple[I32, SplitRows]:
        """Like `pull`, but return the rows too, without the vectors that would read as zeros."""
        count, dim = len(keys), self.width - 1
        out = SplitRows(np.empty((count, 1), np.float32))
        if dim:
            out = SplitRows(
                out.leading, np.empty(count, np.int8), np.empty((count, dim), np.float32)
            )
        places, with_vector = self._pull(keys, out, counts_out, training)
        return places, SplitRows(out.leading, out.has_vector, out.vectors[:with_vector])

    def push(self, pushes: Sequence[Push], step: int, rate: float) -> None:
        """Sum the pushes per key in the order given, and make one update of each key."""
        for push in pushes:
            _require_shape(push.counts, len(push.keys), 2)
            SplitRows(*push[3:]).require_shape(len(push.keys), self.width)
        storage = self._storage
        with self._lock:
            merged = self._gather(pushes)
            step_kernels.update(
                storage.meta_array,
                storage.parts,
                storage.headers.array,
                storage.vectors.array,
                self._touched,
                self._sums,
                merged,
                step,
                np.float32(rate),
            )
            self._enforce_limit(merged)

    def load(self, chunk: RowChunk) -> None:
        """Add saved rows, whose keys the table does not hold. They do not count as changed."""
        with self._lock:
            rows = self._allocate(chunk["keys"])
            self._storage.fill(rows, chunk)
            if self._limit:
                self._limit.add_rows(rows, created=0)

    def age(self) -> None:
        """Age all rows by a day, as `--from` does. No delta can hold that, nor an open snapshot."""
        from pdtrain.tables.ageing import age_in_place

        with self._lock:
            self._limit = self._limit and self._limit.emptied()
            for kept in age_in_place(self._storage, self.spec):
                if self._limit:
                    self._limit.add_rows(kept, created=0)

    def snapshot(self, delta: bool) -> TableSnapshot:
        """Freeze all rows, or those changed since the last committed snapshot. One at a time."""
        with self._lock:
            if self._snapshot:
                raise RuntimeError(f"table {self.name} already has an open snapshot")
            version = int(self._storage.meta["version"])
            evicted = self._limit.open_snapshot(version) if self._limit else []

            def on_close(committed: bool) -> None:
                self._snapshot = None
                self._committed_version = version if committed else self._committed_version
                if self._limit:
                    self._limit.close_snapshot(committed, self._committed_version)

            since = self._committed_version if delta else None
            self._snapshot = TableSnapshot(
                self._storage, self._lock, since, evicted if delta else [], on_close
            )
            self._storage.meta["version"] += 1
            return self._snapshot

    def pull_state(self, keys: U64, out: F32x2) -> None:
        """Copy out whole rows, `state_width` wide. An unseen key reads as a new row would."""
        from pdtrain.tables.kernels import geo

        _require_shape(out, len(keys), self.state_width)
        storage = self._storage
        embed_w = SplitRows(np.empty((len(keys), 1), np.float32))
        places, _ = self._pull(keys, embed_w, _NO_COUNTS, False)
        geo.read_states(
            storage.meta_array,
            storage.parts,
            storage.headers.array,
            storage.vectors.array,
            keys,
            places,
            out,
        )

    def put_state(self, keys: U64, state: F32x2) -> None:
        """Replace all rows, as a trainer does at the start of a round. No row limit applies."""
        from pdtrain.tables.kernels import geo

        _require_shape(state, len(keys), self.state_width)
        storage, self._limit = self._storage, None
        with self._lock:
            storage.clear()
            self._allocate(keys)
            arrays = storage.headers.array, storage.vectors.array
            geo.write_states(storage.meta_array, storage.parts, *arrays, self._touched, state)

    def merge_state(self, keys: U64, counts: F32x2, delta: F32x2, share: float, step: int) -> None:
        """Add a lane's round: its counts in full, and `share` of all its other changes."""
        from pdtrain.tables.kernels import geo

        _require_shape(counts, len(keys), 2)
        _require_shape(delta, len(keys), self.state_width)
        storage = self._storage
        with self._lock:
            if self._gather([_push_without_gradients(keys)]) != len(keys):
                raise ValueError(f"table {self.name} got a key twice in one round")
            geo.merge_states(
                storage.meta_array,
                storage.parts,
                storage.headers.array,
                storage.vectors.array,
                self._touched,
                counts,
                delta,
                np.float32(share),
            )
            self._enforce_limit(len(keys))

    def _pull(
        self, keys: U64, out: SplitRows, counts_out: F32x2, training: bool
    ) -> tuple[I32, int]:
        if counts_out.size:
            _require_shape(counts_out, len(keys), 2)
        storage, places = self._storage, np.empty(len(keys), np.int32)
        with_vector = step_kernels.pull(
            storage.meta_array,
            storage.parts,
            storage.index.array,
            storage.headers.array,
            storage.vectors.array,
            keys,
            places,
            *out,
            counts_out if counts_out.size else _NO_COUNTS,
            training,
        )
        return places, with_vector

    def _gather(self, pushes: Sequence[Push]) -> int:
        """Find or allocate the pushes' rows, and sum their gradients. They may then be changed."""
        storage, total, merged = self._storage, sum(len(push.keys) for push in pushes), 0
        storage.reserve(total)
        if total > len(self._touched):
            self._touched = np.empty((total + total // 4, 2), np.int32)
            self._sums = np.empty((len(self._touched), 2 + self.width), np.float32)
        arrays = (
            storage.meta_array,
            storage.index.array,
            storage.headers.array,
            self._touched,
            self._sums,
        )
        for keys, places, counts, gradients, has_vector, vectors in pushes:
            if len(places) != len(keys):
                places = np.full(len(keys), NONE, np.int32)
            merged = step_kernels.gather(
                *arrays, merged, keys, places, counts, gradients, has_vector, vectors
            )
        if self._snapshot:
            self._snapshot.preserve(self._touched[:merged, 0], self._touched[:merged, 1])
        return merged

    def _allocate(self, keys: U64) -> I32:
        """Return an unfilled header for each key."""
        before = self.rows
        self._gather([_push_without_gradients(keys)])
        if self.rows != before + len(keys):
            raise ValueError(f"table {self.name} was given a row for the same key twice")
        return self._touched[: len(keys), 0].copy()

    def _enforce_limit(self, merged: int) -> None:
        if not self._limit:
            return
        rows, versions = self._touched[:merged].T
        self._limit.add_rows(rows[versions == FREE], created=int(self._storage.meta["version"]))
        if len(chosen := self._limit.choose_victims()):
            if self._snapshot:
                versions = self._storage.headers.array.view(np.int32)[chosen, VERSION]
                self._snapshot.preserve(chosen, versions)
            self._limit.evict(chosen)


def _push_without_gradients(keys: U64) -> Push:
    nothing = np.zeros((len(keys), 2), np.float32)
    return Push(keys, np.empty(0, np.int32), nothing, np.empty((len(keys), 0), np.float32))


def _require_shape(array: NDArray[Any], *shape: int) -> None:
    """Kernels check no bounds."""
    if array.shape != shape:
        raise ValueError(f"expected an array of shape {shape}, got {array.shape}")
