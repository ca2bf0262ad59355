"""A sparse table: one pserver's rows, by key."""

import importlib
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from pdtrain.core.arrays import F32, I32, U64, F32x2
from pdtrain.core.buckets import BUCKETS
from pdtrain.recipe import tables as schema
from pdtrain.recipe.schema import Recipe
from pdtrain.tables.kernels import step as step_kernels
from pdtrain.tables.memory.layout import FREE, NONE, VERSION
from pdtrain.tables.memory.row_storage import RowStorage
from pdtrain.tables.packed_rows import (
    HEADER_WORDS,
    NO_FLAGS,
    SPARE_WORDS,
    packed,
    unpack,
    words_per_row,
)
from pdtrain.tables.row_chunks import RowChunk
from pdtrain.tables.snapshot import TableSnapshot

if TYPE_CHECKING:
    from pdtrain.tables.row_limit import RowLimit


class Push(msgspec.Struct, gc=False):
    """One lane's gradients and counts for some keys of one table."""

    keys: U64  # distinct
    places: I32  # row numbers from the pull of those keys, which may be stale or NONE
    words: F32
    at: int = 0  # where the packed rows begin in `words`

    @classmethod
    def of_rows(cls, keys: U64, places: I32, counts: F32x2, gradients: F32x2) -> "Push":
        """`counts` has show and click, and `gradients` whole rows. `places` may be empty."""
        _require_shape(counts, len(keys), 2)
        places = places if len(places) else np.full(len(keys), NONE, np.int32)
        return cls(keys, places, packed(counts, gradients))

    def unpacked(self) -> tuple[F32x2, F32x2]:
        """Return the counts, and the gradients as whole rows."""
        count, _, width, dim = self.words[self.at :][:HEADER_WORDS].view(np.int32).tolist()
        counts, rows = np.empty((count, 2), np.float32), np.empty((count, width + dim), np.float32)
        unpack(self.words, self.at, rows, counts, NO_FLAGS, 0, count)
        return counts, rows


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
        _require_shape(rows_out, count := len(keys), self.width)
        if counts_out.size:
            _require_shape(counts_out, count, 2)
        words = np.empty(SPARE_WORDS + count * words_per_row(self.width), np.float32)
        places, _ = self.pull_packed(keys, words, 0, counts_out.size > 0, training)
        unpack(words, 0, rows_out, counts_out, NO_FLAGS, 0, count)
        return places

    def pull_packed(
        self, keys: U64, out: F32, at: int, with_counts: bool, training: bool
    ) -> tuple[I32, int]:
        """Like `pull`, but pack the rows into out[at:], and return their end too."""
        storage, places = self._storage, np.empty(len(keys), np.int32)
        return places, step_kernels.pull(
            storage.meta_array,
            storage.parts,
            storage.index.array,
            storage.headers.array,
            storage.vectors.array,
            keys,
            places,
            out,
            at,
            with_counts,
            training,
        )

    def push(self, pushes: Sequence[Push], step: int, rate: float) -> None:
        """Sum the pushes per key in the order given, and make one update of each key."""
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
                rate,
            )
            if self._limit:
                self._enforce_limit(self._limit, merged)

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

    def snapshot(self, delta: bool, *, with_changes: bool = False) -> TableSnapshot:
        """Freeze all rows, or those changed since the last committed snapshot. One at a time.

        `with_changes`, a full one has the chunks of that delta, and the rest as `UnchangedRows`.
        """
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

            since = self._committed_version if delta or with_changes else None
            self._snapshot = TableSnapshot(
                self._storage,
                self._lock,
                since,
                [] if since is None else evicted,
                on_close,
                with_unchanged=with_changes and not delta,
            )
            self._storage.meta["version"] += 1
            return self._snapshot

    def pull_state(self, keys: U64, out: F32x2) -> None:
        """Copy out whole rows, `state_width` wide. An unseen key reads as a new row would."""
        from pdtrain.tables.kernels import geo

        _require_shape(out, len(keys), self.state_width)
        storage, words = self._storage, np.empty(SPARE_WORDS + out.size, np.float32)
        places, _ = self.pull_packed(keys, words, 0, False, False)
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
            if self._limit:
                self._enforce_limit(self._limit, len(keys))

    def _gather(self, pushes: Sequence[Push]) -> int:
        """Find or allocate the pushes' rows, and sum their gradients. They may then be changed."""
        storage, total, merged = self._storage, 0, 0
        for push in pushes:
            total += len(push.keys)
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
        for push in pushes:
            merged = step_kernels.gather(
                *arrays, merged, push.keys, push.places, push.words, push.at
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

    def _enforce_limit(self, limit: "RowLimit", merged: int) -> None:
        rows, versions = self._touched[:merged].T
        limit.add_rows(rows[versions == FREE], created=int(self._storage.meta["version"]))
        if len(chosen := limit.choose_victims()):
            if self._snapshot:
                versions = self._storage.headers.array.view(np.int32)[chosen, VERSION]
                self._snapshot.preserve(chosen, versions)
            limit.evict(chosen)


def _push_without_gradients(keys: U64) -> Push:
    nothing = np.zeros((len(keys), 2), np.float32)
    return Push.of_rows(keys, np.empty(0, np.int32), nothing, np.empty((len(keys), 0), np.float32))


def _require_shape(array: NDArray[Any], *shape: int) -> None:
    """Kernels check no bounds."""
    if array.shape != shape:
        raise ValueError(f"expected an array of shape {shape}, got {array.shape}")
