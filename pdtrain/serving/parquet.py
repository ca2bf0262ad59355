"""A table's rows as a Parquet file: all, or those that differ from an earlier checkpoint's."""

import os
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.core.arrays import U64
from pdtrain.recipe.tables import Table
from pdtrain.storage import files
from pdtrain.tables.memory.layout import RowLayout
from pdtrain.tables.row_chunks import RowChunk, row_hashes, scores, select, values

_EXPORTED = ("keys", "show", "click", "embed_w", "admitted", "embedx")


def export_table(
    folder: files.Location,
    table: str,
    checkpoint: Checkpoint,
    min_score: float | None,
    since: Checkpoint | None,
) -> dict[str, object]:
    """Write a table's files, and return its entry in the manifest."""
    spec, name = checkpoint.recipe.tables[table], f"{os.path.basename(table)}.parquet"
    dim, chunks = spec.dim or 0, _rows(checkpoint, table, min_score)
    counter = pa.from_numpy_dtype(RowLayout.of(spec).counter_type)
    schema = pa.schema(
        {
            "key": pa.uint64(),
            "show": counter,
            "click": counter,
            "embed_w": pa.float32(),
            "embedx": pa.list_(pa.float32()),
        }
    )
    earlier = since and _EarlierExport(_rows(since, table, min_score))
    changed = map(earlier.changed, chunks) if earlier else chunks
    pieces = (_columns(chunk, spec) for chunk in changed)
    entry = {
        "file": name,
        "rows": _write_parquet(files.join(folder, name), schema, pieces),
        "dim": dim,
        "unseen": {"show": 0.0, "click": 0.0, "embed_w": 0.0, "embedx": [0.0] * dim},
    }
    if earlier:
        files.make_folder(files.join(folder, "removed"))
        keys = pa.schema({"key": pa.uint64()})
        count = _write_parquet(files.join(folder, "removed", name), keys, [[earlier.removed()]])
        entry["removed"] = {"file": f"removed/{name}", "rows": count}
    return entry


class _EarlierExport:
    """The keys and row hashes of an earlier export, of any job, in 17 bytes a row."""

    def __init__(self, chunks: Iterable[RowChunk]) -> None:
        keys, hashes = [np.empty(0, np.uint64)], [np.empty(0, np.uint64)]
        for chunk in chunks:
            keys.append(chunk["keys"].copy())
            hashes.append(row_hashes(chunk)[:, 0].copy())
        order = np.argsort(np.concatenate(keys))
        self._keys, self._hashes = np.concatenate(keys)[order], np.concatenate(hashes)[order]
        self._seen = np.zeros(len(order), bool)

    def changed(self, chunk: RowChunk) -> RowChunk:
        if not len(self._keys):
            return chunk
        at = np.minimum(self._keys.searchsorted(chunk["keys"]), len(self._keys) - 1)
        known = self._keys[at] == chunk["keys"]
        self._seen[at[known]] = True
        return select(chunk, ~known | (self._hashes[at] != row_hashes(chunk)[:, 0]))

    def removed(self) -> U64:
        """Return the keys that `changed` has not seen."""
        return self._keys[~self._seen]


def _rows(checkpoint: Checkpoint, table: str, min_score: float | None) -> Iterator[RowChunk]:
    spec = checkpoint.recipe.tables[table]
    for whole in checkpoint.rows(table):
        chunk = {name: whole[name] for name in _EXPORTED}
        if min_score is not None and spec.has_counters:
            chunk = select(chunk, scores(chunk, spec) >= min_score)
        if len(chunk["keys"]):
            yield chunk


def _columns(chunk: RowChunk, spec: Table) -> list[object]:
    vectors = values(chunk, spec)[:, 1:].ravel()
    offsets = np.arange(len(chunk["keys"]) + 1, dtype=np.int32) * (spec.dim or 0)
    scalars = [chunk[name] for name in ("keys", "show", "click", "embed_w")]
    return [*scalars, pa.ListArray.from_arrays(offsets, vectors)]


def _write_parquet(path: str, schema: pa.Schema, pieces: Iterable[list[object]]) -> int:
    rows = 0
    with (
        files.open_to_write(path) as file,
        pq.ParquetWriter(file, schema, use_dictionary=False, write_page_checksum=True) as writer,
    ):
        for columns in pieces:
            if piece := pa.table(columns, schema=schema):
                writer.write_table(piece)
                rows += len(piece)
    return rows
