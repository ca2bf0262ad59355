"""Writing a checkpoint's shard files. Each is synced before the checkpoint is committed."""

import errno
import hashlib
import json
import struct
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdtrain.checkpoint.manifest import MANIFEST
from pdtrain.core.arrays import F32x2
from pdtrain.core.buckets import BUCKETS, buckets_of
from pdtrain.core.errors import Diverged
from pdtrain.storage import files
from pdtrain.storage.shard_file import ShardFile
from pdtrain.tables.row_chunks import UnchangedRows

Arrays = Mapping[str, NDArray[Any]]

# A shard file is held in memory while it is written or read.
SHARD_BYTES = 8 << 20


def write_shard_files(
    location: str,
    writer: str,
    tables: Mapping[str, Iterable[Arrays]],
    dense: F32x2,
    dense_blocks: range,
) -> list[ShardFile]:
    """Stream one writer's shard of a model into a checkpoint's folder. No file is replaced."""
    if files.exists(files.join(location, MANIFEST)):
        raise FileExistsError(
            errno.EEXIST, "another job has committed a checkpoint there", location
        )
    files.make_folder(location)
    written = []
    if dense_blocks:
        span = (dense_blocks.start, dense_blocks.stop)
        written.append(
            _write_safetensors(location, f"dense-{writer}", None, span, 0, [{"state": dense}])
        )
    for number, (table, chunks) in enumerate(tables.items()):
        for part, group in enumerate(_groups(chunks)):
            lowest, highest, rows = BUCKETS, 0, 0
            for chunk in group:
                buckets = buckets_of(_keys(chunk))
                lowest, highest = min(lowest, buckets.min()), max(highest, buckets.max())
                rows += len(buckets)
            name = f"table{number}-{writer}-{part:05d}"
            span = (int(lowest), int(highest) + 1)
            written.append(_write_safetensors(location, name, table, span, rows, group))
            group.clear()  # or it would stay in memory while the next one is made
    return written


def _keys(chunk: Arrays) -> NDArray[np.uint64]:
    return chunk["keys"] if "keys" in chunk else chunk["evicted"]


def _groups(chunks: Iterable[Arrays]) -> Iterator[list[Arrays]]:
    """Group chunks of one kind and with the same arrays, each group big enough for a file."""
    groups: dict[object, list[Arrays]] = {}
    sizes: Counter[object] = Counter()
    for chunk in chunks:
        if len(_keys(chunk)):
            kind = isinstance(chunk, UnchangedRows), frozenset(chunk)
            groups.setdefault(kind, []).append(chunk)
            sizes[kind] += sum(array.nbytes for array in chunk.values())
            if sizes[kind] >= SHARD_BYTES // 2:
                del sizes[kind]
                yield groups.pop(kind)
    yield from groups.values()


def _write_safetensors(
    location: str,
    stem: str,
    table: str | None,
    span: tuple[int, int],
    rows: int,
    group: list[Arrays],
) -> ShardFile:
    """Write chunks as one safetensors file.

    The library's own writer would copy them, twice, with the GIL held, and so stall training.
    """
    header, pieces, offset = {}, [], 0
    for name in sorted(group[0], key=lambda name: (-group[0][name].itemsize, name)):
        arrays = [np.ascontiguousarray(chunk[name]) for chunk in group]
        dtype, size = arrays[0].dtype, sum(array.nbytes for array in arrays)
        if dtype.kind == "f" and not all(np.isfinite(array).all() for array in arrays):
            what = f"`{name}` of table {table}" if table else "the dense parameters"
            raise Diverged(f"a value in {what} is not finite")
        header[name] = {
            "dtype": "BOOL" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.itemsize}",
            "shape": [sum(map(len, arrays)), *arrays[0].shape[1:]],
            "data_offsets": [offset, offset + size],
        }
        pieces += [array.reshape(-1).view(np.uint8).data for array in arrays]
        offset += size
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    pieces.insert(0, memoryview(struct.pack("<Q", len(text)) + text))
    checksum = hashlib.sha256()
    for piece in pieces:
        checksum.update(piece)
    name = f"{stem}.safetensors"
    files.write(files.join(location, name), pieces, overwrite=False)
    size, unchanged = 8 + len(text) + offset, isinstance(group[0], UnchangedRows)
    return ShardFile(name, table, span, rows, size, checksum.hexdigest(), unchanged)
